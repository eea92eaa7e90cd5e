"""Removing keys that no mirror uses any more. It scans, so it is for commands and not for requests."""

import re
from collections import defaultdict
from collections.abc import Container

from django_redis_index.store import scripts
from django_redis_index.store.keys import head_prefix
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

_OF_GENERATION = re.compile(rb"(.*?\}:)([0-9a-f]{8}):", re.DOTALL)


def _pattern(base: str) -> str:
    return re.sub(r"([*?\[\]\\])", r"\\\1", base) + ":*"


def sweep(base: str) -> int:
    """Unlink the keys of generations that their head does not list. Returns how many."""
    removed = 0
    known: dict[bytes, dict[bytes, bool]] = defaultdict(dict)
    with transport().client() as client:
        for key in client.scan_iter(match=_pattern(base), count=1000):
            if match := _OF_GENERATION.match(key):
                prefix, id = match.groups()
                # Asked after the key was seen: a generation is listed in the script that creates it.
                if id not in known[prefix]:
                    known[prefix][id] = client.hexists(prefix + b"head", b"cursor:" + id)
                if not known[prefix][id]:
                    removed += client.unlink(key)
    return removed


def retire(base: str, keep: Container[bytes] = ()) -> int:
    """Remove every fingerprint of a mirror but those in `keep`. Returns the number of keys unlinked."""
    with transport().client() as client:
        heads = set(client.scan_iter(match=_pattern(base) + "}:head", count=1000))
        listed = {head: client.hget(head, "mirrors") or b"" for head in heads}
    # The first partition's list is the one that writers go by, so it goes last.
    for head in sorted(heads, key=lambda head: head.startswith(head_prefix(base, 0))):
        keys = (head, head.removesuffix(b"head") + b"holds")
        fingerprints = [entry.partition(b"/")[0] for entry in listed[head].split()] or [b"-"]
        transport().run([Call(scripts.RETIRE, keys, (each,)) for each in fingerprints if each not in keep])
    return sweep(base)
