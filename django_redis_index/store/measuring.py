"""What Redis says about itself, and about the memory that a mirror takes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis import exceptions

from django_redis_index import conf
from django_redis_index.exceptions import Disabled, NotServed
from django_redis_index.store import auditing, clients, housekeeping
from django_redis_index.store.free_memory import reserve
from django_redis_index.store.keys import Generation
from django_redis_index.store.transport import transport

ROWS = "rows"
_SAMPLES = 200  # entries that Redis weighs per key
_FACET_VALUES = 1000  # weighed per facet; the rest are taken to be like them


def _usage(client: Any, keys: Sequence[bytes]) -> int:
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.memory_usage(key, samples=_SAMPLES)
    return sum(size or 0 for size in pipeline.execute())


def _usage_of_values(client: Any, index: bytes) -> int:
    """Of the keys that a set index has for its values."""
    listed = islice(auditing.fields(index), _FACET_VALUES)
    keys = [b"%b:%b" % (index, value.hex().encode()) for value, _ in listed]
    weighed = sum(_usage(client, chunk) for chunk in auditing.chunks(keys, 50))
    return weighed and int(weighed * (client.hlen(index) - 1) // len(keys))


def memory(generations: Iterable[Generation]) -> dict[str, int]:
    """Bytes for the rows and per index. Empty where the server forbids MEMORY."""
    used: Counter[str] = Counter()
    with transport().client() as client:
        try:
            for each in generations:
                used[ROWS] += _usage(client, (each.rows, each.tombstones, each.used, each.numbers, each.cuts))
                for index, key in (*each.index.items(), *each.totals.items()):
                    used[index.name] += _usage(client, [key])
                for facet in each.layout.facets:
                    used[facet.name] += _usage_of_values(client, each.index[facet])
        except exceptions.ResponseError:
            return {}
    return dict(used)


def memory_of_other(base: str, fingerprint: bytes, partitions: int) -> int:
    """The bytes of another declaration's copy, whatever its layout. 0 where the server forbids MEMORY."""
    used = 0
    with transport().client() as client, suppress(exceptions.ResponseError):
        for partition in range(partitions):
            for prefix in housekeeping.generation_prefixes(base, fingerprint, partition):
                used += _usage(client, [prefix + name for name in housekeeping.ROW_KEYS])
                for kind, index in housekeeping.index_keys(prefix):
                    used += _usage(client, [index, index + b":totals"])
                    used += _usage_of_values(client, index) if kind == b"set" else 0
    return used


class WriteRefusal(NamedTuple):
    error: str
    is_full: bool


def write_refusal(generations: Iterable[Generation]) -> WriteRefusal | None:
    """What Redis would say to a write beside these. It is asked with one that changes nothing."""
    with transport().client() as client:
        try:
            for each in generations:
                client.set(each.head + b":absent", b"", xx=True)
        except exceptions.ResponseError as error:
            return WriteRefusal(str(error), isinstance(error, exceptions.OutOfMemoryError))
    return None


def check_address() -> None:
    """Raises NotServed if the settings name no Redis that a client could be made for. Does not connect."""
    where = clients.address()
    pool = clients.build(replace(where, cluster=False, sentinels=())).connection_pool
    url = urlsplit(where.url)
    if url.scheme != "unix" and "@" in url.path + url.fragment:  # a part of the password would be the host
        raise Disabled("The Redis URL is not valid.", "Percent-encode its password.")
    if not (where.cluster or where.sentinels):
        try:
            pool.make_connection()
        except TypeError as error:
            reason = f"redis-py does not take one of the connection's options: {error}."
            raise Disabled(reason, "Remove it from the URL or from OPTIONS.") from None


def servers() -> list[dict[str, Any]]:
    """INFO of each primary; none if Redis is away or forbids it. INFO works where CONFIG does not.

    It has a client of its own, so that a system check neither logs an outage nor starts a cool-down.
    """
    try:
        check_address()
        where = clients.address()
        with closing(clients.build(where)) as client:
            if where.cluster:
                return [client.get_redis_connection(node).info() for node in client.get_primaries()]
            return [client.info()]
    except (NotServed, exceptions.RedisError, exceptions.RedisClusterException, OSError):
        return []


class Limit(NamedTuple):
    free: int  # the bytes that Redis has left below `maxmemory`
    spare: int  # the part of those that a wildcard's copies may take
    total: int  # `maxmemory` itself


def limit() -> Limit | None:
    """Of all primaries together. None if Redis has no limit, or does not say."""
    found = servers() if conf.settings().enabled else []
    if not found or not all(each.get("maxmemory") for each in found):
        return None
    free = sum(max(0, each["maxmemory"] - each["used_memory"]) for each in found)
    limits = [each["maxmemory"] for each in found]
    return Limit(free, free - sum(map(reserve, limits)), sum(limits))
