"""The answers that this process keeps, each with the versions under which it was given.

Signals and the manual call this source "memory".
"""

import pickle
from collections.abc import Hashable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from sys import getsizeof
from threading import RLock
from typing import Any, NamedTuple
from uuid import UUID

from cachetools import LRUCache

from django_redis_index import conf
from django_redis_index._process import one_per_process
from django_redis_index.columns.column import Row
from django_redis_index.query import admission, cache_keys, guard, surviving
from django_redis_index.query.admission import SQLStats
from django_redis_index.query.planning.plan import Plan
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.surviving import Basis
from django_redis_index.sync.mirror import Mirror

MAX_ROWS = 5000
_IMMUTABLE = {type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta}
OVERHEAD = 800  # bytes of an entry besides its rows and its key's text
_LARGEST_SHARE = 16  # one answer may take a sixteenth


class Entry(NamedTuple):
    mirrors: Sequence[Mirror]
    versions: list[bytes]
    origin: Plan | SQLStats  # the indexes' plan, or the SQL whose rows these are
    rows: tuple[Row, ...] | bytes  # pickled if a caller could change a value
    size: int
    answered: list[int] | None
    #: The reason why the indexes did not give it, and the hint.
    refused: tuple[str, ...] = ()

    def unpacked(self) -> Sequence[Row]:
        return pickle.loads(self.rows) if isinstance(self.rows, bytes) else self.rows


class LocalCache:
    """It also takes what pages and followed values keep in the process. Each item has a `size`."""

    def __init__(self) -> None:
        self.limit, self.hits, self.lookups = conf.settings().memory_bytes, 0, 0
        self._lock = RLock()
        self.clear()

    def clear(self) -> None:
        self._entries: LRUCache[Hashable, Any] = LRUCache(self.limit, lambda entry: entry.size)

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

    def peek(self, key: Hashable) -> Any:
        """It does not count towards the hit rate."""
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Hashable, entry: Any) -> None:
        if entry.size * _LARGEST_SHARE <= self.limit:
            with self._lock:
                try:
                    self._entries[key] = entry
                except BaseException:  # a time limit has struck between its steps
                    self.clear()
                    raise


cache = one_per_process(LocalCache)


def get(read: Read) -> Answer | None:
    """Only for plain querysets: a `redis_filter()` shows each write at once, so it always asks Redis."""
    if not (read.plain and read.scope):
        return None
    kept = cache()
    if read.shape:  # which spares us compiling the SQL
        read.stats = admission.of_shape(read.mirrors[0], read.shape)
    read.local_key = key = _key_of(read) if kept.limit else None
    if key is None or (entry := kept.get(key)) is None:
        return None
    guard.check_tables(read, entry.mirrors)
    versions = read.scope.versions.of(entry.mirrors)
    if entry.versions != versions and (entry := _renewed(read, entry, versions)) is None:
        if read.stats:
            read.stats.note_outdated(versions)
        return None
    kept.hits += 1
    if read.stats:
        read.stats.outdated = 0
    rows = entry.unpacked()
    if isinstance(entry.origin, Plan):
        return Answer("memory", rows, entry.mirrors, versions, entry.origin)
    entry.origin.unused = 0
    read.scope.versions.note_sql(entry.mirrors, just_now=False)
    return Answer("memory", rows, entry.mirrors, versions, answered=entry.answered, refused=entry.refused)


def _renewed(read: Read, entry: Entry, versions: list[bytes]) -> Entry | None:
    """The entry, if the writes since its versions were to other rows than those that it is about."""
    if not entry.answered or read.cacheable.mirrors != entry.mirrors:
        return None
    query = read.cacheable.answered_with(entry.unpacked())
    if basis := surviving.renewed(query, Basis(entry.versions, entry.answered), versions):
        cache().put(read.local_key, entry := entry._replace(versions=versions, answered=basis.answered))
    return entry if basis else None


def _key_of(read: Read) -> tuple[Hashable, ...] | None:
    if read.request is None:
        return (read.sql_key,)
    key = cache_keys.of_request(read.stats, read.request) if read.stats and read.stats.admits() else None
    return key and (*key, read.statement().form)


def keep(read: Read, found: Answer) -> None:
    if found.versions and found.source != "memory" and (entry := entry_for(read, found)):
        cache().put(read.local_key, entry)


def entry_for(read: Read, found: Answer) -> Entry | None:
    """It has the rows in a form that nobody can change. None if they are not to be kept."""
    rows, key = found.rows, read.local_key
    if key is None or found.versions is None or len(rows) > MAX_ROWS:
        return None
    origin = found.plan or admission.of_sql(hash(read.cacheable.sql))
    size, values = OVERHEAD + sum(map(getsizeof, key)), list(chain.from_iterable(rows))
    rest = found.answered, read.refusal.args[1:] if read.refusal else ()
    if _IMMUTABLE.issuperset(map(type, values)):
        size += sum(map(getsizeof, values)) + 8 * len(values) + 56 * len(rows)
        return Entry(found.mirrors, found.versions, origin, tuple(map(tuple, rows)), size, *rest)
    try:
        pickled = pickle.dumps(rows)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
    return Entry(found.mirrors, found.versions, origin, pickled, size + len(pickled), *rest)
