"""Whether an answer of SQL's outlasts the writes that have moved its tables' versions.

It does if it reads those tables only under some keys, and their journals show no row with such a key,
before or after a write. `docs/architecture.md` has the reasoning.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from time import monotonic
from typing import Any, NamedTuple
from uuid import UUID

from django_redis_index._process import owned
from django_redis_index.columns.column import Column
from django_redis_index.database import parsing
from django_redis_index.database.key_filters import KeyFilter, Place, ResultFilter
from django_redis_index.database.parsing import ParsedSelect
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.store import journal, state
from django_redis_index.store.journal import Entry, Journal
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import Mirror

#: A process polls a table's log at most so often in so many seconds, to settle answers that are still new.
MAX_POLLS, POLL_SECONDS = 8, 4.0
#: In place of a time: the mirror is known to have seen each row as SQL saw it.
SETTLED = 0

#: For each place where the SQL reads a table, its filters, each as the marks of its values.
_Reads = list[list[frozenset[bytes]]]

_journals: dict[Mirror, Journal] = owned(defaultdict(Journal))
_polls: dict[Mirror, deque[float]] = owned(defaultdict(lambda: deque(maxlen=MAX_POLLS)))


class Basis(NamedTuple):
    """What an answer rests on, for each of its tables."""

    versions: list[bytes]
    answered: list[int]  # by this time of Redis's, SQL had given it


class Query(NamedTuple):
    mirrors: Sequence[Mirror]
    sql: str
    params: object
    rows: Sequence[Any]  # its answer

    @property
    def select(self) -> ParsedSelect:
        return parsing.parse(self.mirrors[0].site.dialect.vendor, self.sql)

    def column(self, place: Place) -> Column | None:
        """As the mirror of its table has it."""
        own = (each for each in self.mirrors if each.declaration.model._meta.db_table == place[0])
        return next((each.layout.by_place.get(place) for each in own), None)

    def keys_in_rows(self) -> list[dict[int, object]]:
        """All that `renewed()` needs of its rows."""
        filters = (each for read in self.select.reads for each in read.filters)
        positions = {each.position for each in filters if isinstance(each, ResultFilter)}
        return [{at: row[at] for at in positions} for row in self.rows] if positions else []


def basis_of(query: Query, versions: list[bytes]) -> Basis | None:
    """Call it once SQL has answered. None if the answer cannot outlast these versions."""
    if any(each.filters for each in query.select.reads) and any(map(_keeps_journal, query.mirrors)):
        with suppress(NotServed):
            return Basis(versions, [each.time for each in state.versions([m.store for m in query.mirrors])])
    return None


def renewed(query: Query, basis: Basis, versions: list[bytes]) -> Basis | None:
    """The answer's basis under these later versions. None unless it surely holds under them."""
    if len(basis.answered) != len(versions):
        return None
    moved = [at for at, version in enumerate(versions) if version != basis.versions[at]]
    reads = {at: _reads_of(query, query.mirrors[at]) for at in moved}
    if all(reads.values()) and all(
        _holds(query.mirrors[at], reads[at], basis.versions[at], basis.answered[at], versions[at])
        for at in moved
    ):
        return Basis(versions, [SETTLED if at in moved else each for at, each in enumerate(basis.answered)])
    return None


def _keeps_journal(mirror: Mirror) -> bool:
    return bool(mirror.layout.journaled) and not mirror.store.watches


def _reads_of(query: Query, mirror: Mirror) -> _Reads:
    """Empty unless the query filters the mirror's table by a key wherever it reads it."""
    select, watchers = query.select, registry.watchers()
    if not (_keeps_journal(mirror) and select.tables <= watchers.keys()):  # a view may read any row
        return []
    model, found = mirror.declaration.model, []
    for table, filters in select.reads:
        if watchers[table].model is model:
            marks = (_marks(query, mirror, each) for each in filters if table == model._meta.db_table)
            found.append([each for each in marks if each is not None])
    return found if all(found) else []


def _marks(query: Query, mirror: Mirror, key: KeyFilter | ResultFilter) -> frozenset[bytes] | None:
    """None unless the columns and the values are all of one kind, so that the database converts nothing."""
    column, *others = map(query.column, key.places)
    if column is None or column not in mirror.layout.journaled:
        return None
    if not all(each and not each.foreign_type and each.codec.kind == column.codec.kind for each in others):
        return None
    values: Iterable[object] | None
    if isinstance(key, KeyFilter):
        lists = parsing.parameter_lists(query.sql, query.params, query.select.lists)
        values, marks = lists[key.values] if lists else None, set()
    elif (mirror.layout.pk == (column,) if key.inner else column.unique) and all(
        (each := query.column(place)) and each.unique and not each.foreign_type for place in key.further
    ):
        values = [row[key.position] for row in query.rows if row[key.position] is not None]
        marks = {journal.CAME_OR_WENT} if key.inner else set()
    else:
        return None
    if values is not None:
        with suppress(ValueError):
            return frozenset(marks.union(journal.mark(column, _stored(column, each)) for each in values))
    return None


def _stored(column: Column, value: object) -> int | UUID:
    if column.codec.kind == "integer" and isinstance(value, int):
        return int(value)
    if column.codec.kind == "uuid" and isinstance(value, UUID | str):
        return UUID(str(value))
    raise ValueError


def _holds(mirror: Mirror, reads: _Reads, then: bytes, answered: int, now: bytes) -> bool:
    before, after = then.split(), now.split()  # each a generation, a version and a server
    if len(after) != 3 or before[::2] != after[::2] or int(before[1]) > int(after[1]):
        return False
    for known in _looks(mirror, *after):
        writes = known.since(int(before[1])) if _covers(known, *after) else None
        if writes is None or any(_touches(each, reads) for each in writes):
            return False
        if (is_settled := _is_settled(writes, known.lease, answered)) is not None:
            return is_settled
    return False


def _covers(known: Journal, generation: bytes, version: bytes, server: bytes) -> bool:
    return (known.generation, known.server) == (generation, server) and known.idle[-1] >= int(version)


def _looks(mirror: Mirror, generation: bytes, version: bytes, server: bytes) -> Iterator[Journal]:
    """The journal, ever later: as this process has it, as it is now, and after each of two polls."""
    if _covers(known := _journals[mirror], generation, version, server):
        yield known
    for polls in range(3):
        if polls and not _poll(mirror):
            return
        known = _journals[mirror] = journal.fetch(mirror.store.generation(0, generation), known)
        yield known


def _touches(write: Entry, reads: _Reads) -> bool:
    return any(not any(map(write.keys.isdisjoint, filters)) for filters in reads)


def _is_settled(writes: Sequence[Entry], lease: int, answered: int) -> bool | None:
    """Whether the mirror has seen each row as SQL saw it. None if only later leases can tell.

    It has not if a row got one of the keys and lost it again between two syncs. That takes two changes, of
    which the first was committed before the answer, and the second before the first one's replay.
    """

    def before_a_lease_from(time: int) -> list[Entry] | None:
        found = list(takewhile(lambda each: each.lease < time, writes))
        return found if len(found) < len(writes) or lease >= time else None

    if (early := before_a_lease_from(answered)) is None:
        return None
    if not (replays := [each for each in early if each.replayed]):
        return True
    later = before_a_lease_from(replays[-1].version)
    counts = Counter(row for each in later or writes for row in each.replayed)
    if journal.UNCOUNTED in counts or any(counts[row] > 1 for each in replays for row in each.replayed):
        return False
    return None if later is None else True


def _poll(mirror: Mirror) -> bool:
    polls, now = _polls[mirror], monotonic()
    if not mirror.database.sees_only_commits() or (len(polls) == MAX_POLLS and now - polls[0] < POLL_SECONDS):
        return False
    polls.append(now)
    return bool(upkeep.poll_now([mirror]))
