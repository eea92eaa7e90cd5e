"""The answers that this process keeps, each with the versions under which it was given."""

import pickle
from collections.abc import Hashable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from sys import getsizeof
from threading import RLock
from typing import NamedTuple
from uuid import UUID

from cachetools import LRUCache

from django_redis_index import conf
from django_redis_index._process import one_per_process
from django_redis_index.columns.column import Row
from django_redis_index.query.planning.plan import Plan
from django_redis_index.query.scopes.remembering import MAX_ROWS, Record
from django_redis_index.sync.mirror import Mirror

_FROZEN = {type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta}
_OVERHEAD = 800  # bytes of an entry besides its rows and its key's text
_LARGEST_SHARE = 16  # one answer may take a sixteenth


class Entry(NamedTuple):
    mirrors: Sequence[Mirror]
    versions: list[bytes]
    origin: Plan | Record  # the indexes' plan, or the SQL whose rows these are
    frozen: tuple[Row, ...] | bytes  # pickled if a caller could change a value
    size: int

    def rows(self) -> Sequence[Row]:
        rows: Sequence[Row] = pickle.loads(self.frozen) if isinstance(self.frozen, bytes) else self.frozen
        return rows


class Memory:
    def __init__(self, limit: int) -> None:
        self.limit, self.hits, self.lookups = limit, 0, 0
        self._lock = RLock()
        self._entries = self._empty()

    def clear(self) -> None:
        self._entries = self._empty()

    def _empty(self) -> LRUCache[Hashable, Entry]:
        return LRUCache(self.limit, lambda entry: entry.size)

    @property
    def size(self) -> int:
        return int(self._entries.currsize)

    @property
    def hit_rate(self) -> float:
        return self.hits / max(1, self.lookups)

    def get(self, key: Hashable) -> Entry | None:
        self.lookups += 1
        with self._lock:
            return self._entries.get(key)

    def keep(self, key: tuple[object, ...], entry: Entry) -> None:
        entry = entry._replace(size=entry.size + _OVERHEAD + sum(map(getsizeof, key)))
        if entry.size * _LARGEST_SHARE <= self.limit:
            with self._lock:
                try:
                    self._entries[key] = entry
                except BaseException:  # a time limit has struck between its steps
                    self._entries = self._empty()
                    raise


def freeze(rows: Sequence[Row]) -> tuple[tuple[Row, ...] | bytes, int] | None:
    """The rows in a form that nobody can change, and its size."""
    if len(rows) > MAX_ROWS:
        return None
    values = list(chain.from_iterable(rows))
    if _FROZEN.issuperset(map(type, values)):
        return tuple(map(tuple, rows)), sum(map(getsizeof, values)) + 8 * len(values) + 56 * len(rows)
    try:
        pickled = pickle.dumps(rows)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
    return pickled, len(pickled)


@one_per_process
def _memory() -> Memory:
    return Memory(conf.settings().memory_bytes)


def memory() -> Memory | None:
    return found if (found := _memory()).limit else None
