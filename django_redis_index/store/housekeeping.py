"""Finding and removing a mirror's keys. Most of it scans, and so is for commands and not for requests."""

import re
from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import count, takewhile

from django_redis_index.store import scripts
from django_redis_index.store.auditing import chunks
from django_redis_index.store.keys import head_prefix
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

#: The keys that every generation has besides its indexes.
ROW_KEYS = (b"rows", b"tombstones", b"used", b"numbers", b"cuts")
_OF_GENERATION = re.compile(rb"(:\d+\}:)(w?[0-9a-f]{8}):")


def keys(base: str, rest: str = "*") -> Iterator[bytes]:
    """The mirror's keys whose part after the hash tag matches the pattern `rest`."""
    pattern = re.sub(r"([*?\[\]\\])", r"\\\1", base) + ":[0-9]*}:" + rest
    with transport().client() as client:
        yield from client.scan_iter(match=pattern, count=1000)


def sweep(base: str) -> int:
    """Unlink the keys of generations that their head does not list. Returns how many."""
    removed = 0
    known: dict[bytes, dict[bytes, bool]] = defaultdict(dict)
    with transport().client() as client:
        for key in keys(base):
            if match := _OF_GENERATION.match(key, len(base.encode())):
                head, id = key[: match.end(1)] + b"head", match[2]
                # Asked after the key was seen: a generation is listed in the script that creates it.
                if id not in known[head]:
                    known[head][id] = client.hexists(head, b"cursor:" + id)
                if not known[head][id]:
                    removed += client.unlink(key)
    return removed


def homes(prefix: str) -> dict[str, str]:
    """Per mirror under this KEY_PREFIX, by what its keys start with, the home that it has noted."""
    with transport().client() as client:
        heads = client.scan_iter(match=f"{prefix}:{{*:0}}:head", count=1000)
        found = {head.decode().removesuffix(":0}:head"): client.hget(head, "home") for head in heads}
    return {base: home.decode() for base, home in found.items() if home}


def fingerprints(base: str) -> dict[bytes, list[bytes]]:
    """Per head, the fingerprints that it lists."""
    with transport().client() as client:
        listed = {head: client.hget(head, "mirrors") or b"" for head in keys(base, "head")}
    return {head: [entry.partition(b"/")[0] for entry in text.split()] for head, text in listed.items()}


def retire(base: str, keep: Container[bytes] = ()) -> int:
    """Remove every fingerprint of a mirror but those in `keep`. Returns the number of keys unlinked."""
    listed = fingerprints(base)
    # The first partition's list is the one that writers go by, so it goes last.
    for head in sorted(listed, key=lambda head: head.startswith(head_prefix(base, 0))):
        for fingerprint in listed[head] or [b"-"]:
            if fingerprint not in keep:
                _forget(head.removesuffix(b"head"), fingerprint)
    with transport().client() as client:
        for key in keys(base, "checked:*"):
            if key.rpartition(b":")[2] not in keep:
                client.unlink(key)
    return sweep(base)


def head_fields(base: str) -> dict[bytes, bytes]:
    with transport().client() as client:
        return dict(client.hgetall(head_prefix(base, 0) + b"head"))


def generation_prefixes(base: str, fingerprint: bytes, partition: int) -> list[bytes]:
    """What the keys of its live and of its unfinished generation start with."""
    prefix = head_prefix(base, partition)
    with transport().client() as client:
        ids = client.hmget(prefix + b"head", [role + fingerprint for role in (b"live:", b"next:")])
    return [prefix + id + b":" for id in ids if id]


def index_keys(prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The kind and the key of each index of a generation whose layout we do not know."""
    with transport().client() as client:
        for kind in (b"sorted", b"set", b"board"):
            for index in takewhile(client.exists, (b"%b%b:%d" % (prefix, kind, at) for at in count())):
                yield kind, index


def retire_one(base: str, fingerprint: bytes, partitions: int) -> None:
    """Remove one fingerprint, whatever its layout. It finds the keys by their names, and so does not scan."""
    for partition in reversed(range(partitions)):
        generations = generation_prefixes(base, fingerprint, partition)
        _forget(head_prefix(base, partition), fingerprint)
        for each in generations:
            _unlink_generation(each)
    forget_check(base, fingerprint)


def _forget(prefix: bytes, fingerprint: bytes) -> None:
    shared = tuple(prefix + name for name in (b"head", b"holds", b"journal"))
    transport().run([Call(scripts.RETIRE, shared, (fingerprint,))])


def _unlink_generation(prefix: bytes) -> None:
    with transport().client() as client:
        client.unlink(*(prefix + name for name in ROW_KEYS))
        for kind, index in index_keys(prefix):
            values = client.hscan_iter(index, count=500) if kind == b"set" else ()
            for chunk in chunks((b"%b:%b" % (index, value.hex().encode()) for value, _ in values), 500):
                client.unlink(*chunk)
            client.unlink(index, index + b":totals")


def erase(base: str) -> int:
    """Remove every key of a mirror. Returns how many, not counting its heads."""
    removed = retire(base)
    with transport().client() as client:
        return removed + sum(map(client.unlink, keys(base)))


def _check_key(base: str, fingerprint: bytes) -> bytes:
    return head_prefix(base, 0) + b"checked:" + fingerprint


def save_check(base: str, fingerprint: bytes, record: bytes) -> None:
    with transport().client() as client:
        client.set(_check_key(base, fingerprint), record)


def forget_check(base: str, fingerprint: bytes) -> None:
    with transport().client() as client:
        client.unlink(_check_key(base, fingerprint))


def last_check(base: str, fingerprint: bytes) -> bytes | None:
    with transport().client() as client:
        record: bytes | None = client.get(_check_key(base, fingerprint))
        return record
