"""The tally in Redis: for each hour of the last day, three hashes of reads and three of pages.

This is part of the stored format.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from time import time
from typing import NamedTuple, TypeVar

from msgspec import DecodeError, Struct, json

from django_redis_index import conf
from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

#: The sources that answer without SQL.
SERVING = ("memory", "indexes", "remembered")
HOURS = 24
MAX_SHAPES = 500  # in one hour
_PER_CALL = 100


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


class ListedRoute(Struct, frozen=True, omit_defaults=True):
    """A URL route, and what the page cache did with its requests. It holds no value of any request."""

    route: str
    outcome: str
    code: str = ""
    reason: str = ""
    hint: str = ""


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


def add(
    totals: Mapping[str, int], shapes: Sequence[tuple[L, Mapping[str, int]]], *, of_pages: bool = False
) -> None:
    """The first shapes get what room the hour has left."""
    texts = [(json.encode(listed), _as_text(counts)) for listed, counts in shapes[:MAX_SHAPES]]
    entries = [(blake2b(text, digest_size=8).hexdigest(), text.decode(), counts) for text, counts in texts]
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
    return Counter({name.decode(): int(count) for name, count in totals.items()}), shapes


def erase() -> int:
    now = _this_hour()
    with transport().client() as client:
        return sum(
            client.unlink(*_keys(hour, False), *_keys(hour, True)) for hour in range(now - HOURS - 2, now + 2)
        )
