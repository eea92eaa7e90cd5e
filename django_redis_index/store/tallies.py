"""The tally in Redis: for each hour of the last day, three hashes of reads and three of pages.
For each day of the last five weeks, one more hash tells which mirrors and indexes were used.

This is part of the stored format.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from time import time
from typing import NamedTuple, TypeVar

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from django_redis_index import conf
from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

#: The sources that answer without SQL.
SERVING = ("memory", "indexes", "remembered")
HOURS, DAYS = 24, 35
MAX_SHAPES = 500  # in one hour
_PER_CALL = 100


class Example(Struct, frozen=True, omit_defaults=True):
    """What it takes to plan a query again. It holds none of the query's values."""

    #: As `stand_ins.without_values()` gives it, in JSON. Empty for a query that has no shape.
    shape: str = ""
    plain: bool = False  # it is no `redis_filter()`
    meets_condition: bool = True  # that of its model's declaration
    #: What its SQL reads and calls, and a clause if its answer could not be cached whatever those are.
    tables: tuple[str, ...] = ()
    calls: tuple[str, ...] = ()
    uncacheable: str = ""


class Listed(Struct, frozen=True, omit_defaults=True):
    """A shape, and what became of it. It holds no value of any query."""

    model: str
    query: str
    code: str = ""  # why the indexes did not answer
    reason: str = ""
    hint: str = ""
    #: The model that the hint would mirror, or give these indexes.
    adds_to: str = ""
    indexes: tuple[str, ...] = ()
    #: The fields of a B-tree that would serve it in SQL, and how many of them, from the first, it tests.
    btree: tuple[str, ...] = ()
    tested: int = 0
    #: A place in the site's code that makes the query. Without a `model`, the place that has caused its
    #: reason.
    where: str = ""
    example: Example | None = None


class ListedRoute(Struct, frozen=True, omit_defaults=True):
    """A URL route, and what the page cache did with its requests. It holds no value of any request."""

    route: str
    outcome: str
    code: str = ""
    reason: str = ""
    hint: str = ""
    #: The model that the hint would mirror.
    adds_to: str = ""


L = TypeVar("L", Listed, ListedRoute)


class Hour(NamedTuple):
    start: int  # in seconds since 1970
    totals: Counter[str]
    shapes: dict[Listed, Counter[str]]
    pages: Counter[str]  # by outcome
    routes: dict[ListedRoute, Counter[str]]


def _this_hour() -> int:
    return int(time()) // 3600


def _keys(hour: int, of_pages: bool) -> tuple[bytes, ...]:
    prefix = f"{conf.settings().key_prefix}:{{tally}}:{hour}:" + "pages:" * of_pages
    return tuple((prefix + name).encode() for name in ("totals", "shapes", "counts"))


def _as_text(counts: Mapping[str, int]) -> dict[str, str]:
    return {name: str(count) for name, count in counts.items() if count}  # Lua would round a large number


def _id(listed: Listed | ListedRoute) -> str:
    """One query has one entry, from however many places it is made."""
    same = replace(listed, where="") if isinstance(listed, Listed) and listed.model else listed
    return blake2b(json.encode(same), digest_size=8).hexdigest()


def add(
    totals: Mapping[str, int], shapes: Sequence[tuple[L, Mapping[str, int]]], *, of_pages: bool = False
) -> None:
    """The first shapes get what room the hour has left."""
    entries = [(_id(each), json.encode(each).decode(), _as_text(own)) for each, own in shapes[:MAX_SHAPES]]
    totals = {**totals, "unlisted": len(shapes) - len(entries)}
    parts = [entries[at : at + _PER_CALL] for at in range(0, len(entries) or 1, _PER_CALL)]
    keys = _keys(_this_hour(), of_pages)
    limits: tuple[int, int] = (HOURS + 1) * 3600, MAX_SHAPES
    transport().run(
        [
            Call(
                scripts.TALLY, keys, (*limits, json.encode({} if at else _as_text(totals)), json.encode(part))
            )
            for at, part in enumerate(parts)
        ]
    )


def last_day() -> list[Hour]:
    """The oldest first."""
    hours = range((now := _this_hour()) - HOURS + 1, now + 1)
    with transport().client() as client:
        return [
            Hour(
                hour * 3600,
                *_counted(Listed, *map(client.hgetall, _keys(hour, False))),
                *_counted(ListedRoute, *map(client.hgetall, _keys(hour, True))),
            )
            for hour in hours
        ]


def today() -> int:
    return _this_hour() // 24


def _day_key(day: int) -> bytes:
    return f"{conf.settings().key_prefix}:{{tally}}:day:{day}".encode()


def add_to_today(counts: Mapping[str, int]) -> None:
    """A day lists no shapes, so its one key stands for all three of the script's."""
    args = ((DAYS + 1) * 24 * 3600, 0, json.encode(_as_text(counts)), "[]")
    transport().run([Call(scripts.TALLY, (_day_key(today()),) * 3, args)])


def last_weeks() -> list[Counter[str]]:
    """The counts of each day that has any."""
    with transport().client() as client:
        days = map(client.hgetall, map(_day_key, range(today() - DAYS, today() + 1)))
        return [_as_counts(each) for each in days if each]


def _as_counts(fields: dict[bytes, bytes]) -> Counter[str]:
    return Counter({name.decode(): int(count) for name, count in fields.items()})


def _counted(kind: type[L], *hashes: dict[bytes, bytes]) -> tuple[Counter[str], dict[L, Counter[str]]]:
    totals, texts, counts = hashes
    by_id: dict[bytes, Counter[str]] = defaultdict(Counter)
    for field, count in counts.items():
        id, _, name = field.partition(b" ")
        by_id[id][name.decode()] = int(count)
    shapes: dict[L, Counter[str]] = {}
    for id, own in by_id.items():
        with suppress(DecodeError):  # evicted, or listed since we read
            shapes.setdefault(json.decode(texts.get(id, b""), type=kind), Counter()).update(own)
    return _as_counts(totals), shapes


def erase() -> int:
    now = _this_hour()
    with transport().client() as client:
        days: int = client.unlink(*map(_day_key, range(today() - 2 * DAYS - 2, today() + 2)))
        return days + sum(
            client.unlink(*_keys(hour, False), *_keys(hour, True)) for hour in range(now - HOURS - 2, now + 2)
        )
