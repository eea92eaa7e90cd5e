"""The shared cache in Redis: plain values, within a budget. Part of the stored format."""

from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from msgspec import msgpack

from django_redis_index import conf
from django_redis_index.columns.codecs import has_plain_zone
from django_redis_index.columns.column import Row
from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

MAX_BYTES = 256 * 1024  # of one answer
_SHARDS, _SECONDS = 16, 24 * 3600
#: In place of the versions' digest, and as long. To an earlier release, such an answer is a miss.
_WITH_BASIS = b"names its versions: "
_with_basis = msgpack.Decoder(tuple[bytes, tuple[list[bytes], list[int]]])
_PLAIN = {type(None), bool, int, float, str, bytes}


def _zone(value: datetime) -> str | None:
    if value.tzinfo is None or value.tzinfo is UTC:
        return value.tzinfo and ""
    if type(value.tzinfo) is not ZoneInfo or not value.tzinfo.key:
        raise TypeError(value.tzinfo)
    return value.tzinfo.key


def _time(value: time) -> tuple[str]:
    if not has_plain_zone(value):
        raise TypeError(value.tzinfo)
    return (value.isoformat(),)


def _datetime(text: str, zone: str | None, fold: int) -> datetime:
    return datetime.fromisoformat(text).replace(
        tzinfo=ZoneInfo(zone) if zone else None if zone is None else UTC, fold=fold
    )


#: Any other value is a list: its type's place here, then what the first function gives and the second takes.
_TYPES: dict[type, tuple[Callable[[Any], Sequence[object]], Callable[..., object]]] = {
    datetime: (lambda each: (each.replace(tzinfo=None).isoformat(), _zone(each), each.fold), _datetime),
    Decimal: (lambda each: (str(each),), Decimal),
    UUID: (lambda each: (each.hex,), UUID),
    date: (lambda each: (each.isoformat(),), date.fromisoformat),
    time: (_time, time.fromisoformat),
    timedelta: (lambda each: (each.days, each.seconds, each.microseconds), timedelta),
    list: (lambda each: _packed(each), lambda *items: _unpacked(items)),
}
_PLACES, _MAKERS = {kind: at for at, kind in enumerate(_TYPES)}, [make for _, make in _TYPES.values()]


def _packed(row: Row) -> list[object]:
    return [
        each if type(each) in _PLAIN else [_PLACES[type(each)], *_TYPES[type(each)][0](each)] for each in row
    ]


def _unpacked(row: Row) -> list[object]:
    return [_MAKERS[each[0]](*each[1:]) if type(each) is list else each for each in row]


def _keys(query: bytes) -> tuple[bytes, bytes]:
    shard = f"{conf.settings().key_prefix}:{{answers:{query[0] % _SHARDS}}}:".encode()
    return shard + b"newer", shard + b"older"


class Stored(NamedTuple):
    rows: list[Row]
    #: For an answer that may outlast its versions: those, and when SQL gave it. It may be outdated.
    basis: tuple[list[bytes], list[int]] | None = None


def get(query: bytes, versions: bytes) -> Stored | None:
    (found,) = transport().run([Call(scripts.ANSWER_GET, _keys(query), (query, versions, _WITH_BASIS))])
    try:
        rows, basis = found, None
        if found.startswith(_WITH_BASIS):
            rows, basis = _with_basis.decode(found[len(_WITH_BASIS) :])
        return Stored([tuple(_unpacked(row)) for row in msgpack.decode(rows)], basis) if found else None
    except (ValueError, TypeError, LookupError, ArithmeticError):  # damaged, so SQL replaces it
        return None


def set_call(
    query: bytes, versions: bytes, rows: Sequence[Row], basis: tuple[list[bytes], list[int]] | None = None
) -> Call | None:
    """None if the answer is too large, or holds a value that would not come back just as it is."""
    share = conf.settings().remembered_bytes // (2 * _SHARDS)
    try:
        packed = msgpack.encode(list(map(_packed, rows)))
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    if len(packed) > min(MAX_BYTES, share // 2):
        return None
    value = _WITH_BASIS + msgpack.encode([packed, basis]) if basis else versions + packed
    return Call(scripts.ANSWER_SET, _keys(query), (query, value, share, _SECONDS))


def _all_keys() -> list[bytes]:
    return [key for shard in range(_SHARDS) for key in _keys(bytes([shard]))]


def usage() -> tuple[int, int]:
    """How many answers Redis has, of any version, and about how many bytes they take."""
    with transport().client() as client:
        pipeline = client.pipeline(transaction=False)
        for key in _all_keys():
            pipeline.hlen(key).hget(key, "")
        found = pipeline.execute()
    return sum(max(0, each - 1) for each in found[::2]), sum(int(each or 0) for each in found[1::2])


def erase() -> int:
    with transport().client() as client:
        return sum(map(client.unlink, _all_keys()))
