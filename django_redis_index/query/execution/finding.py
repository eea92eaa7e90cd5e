"""Runs a `Find`: its stored rows, or their number."""

from __future__ import annotations  # or those of inner functions are evaluated on each read

from collections.abc import Sequence
from functools import partial
from time import monotonic

from django_redis_index.columns.column import Row
from django_redis_index.exceptions import AboutTheQuery, NoLease, PastLimit, Unsupported
from django_redis_index.indexes.predicates import Leaf, select, sort
from django_redis_index.indexes.ranges import EVERYTHING
from django_redis_index.indexes.structures import Scan, single_values
from django_redis_index.query.execution.leased_reads import run_scripts
from django_redis_index.query.execution.limits import BY_KEY, LimitMet, TooManyRows, explained
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning.access import Access
from django_redis_index.query.planning.plan import Binding, Find, Semijoin
from django_redis_index.store import searching
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call, Reply
from django_redis_index.store.searching import MAX_ROWS, LeaseCheck, SearchCall
from django_redis_index.sync.mirror import Mirror

MAX_JOINED = 100
#: A table, or a partition, of up to so many rows needs no index.
SMALL_ROWS = 200
_STAYS_LARGE = 60.0
MAX_OFFSET = 2**31


class Repeated(NoLease):
    """A new row has reached Redis before the removal of the one whose unique value it took."""

    mirror: Mirror


def _repeated(mirror: Mirror) -> Repeated:
    refusal = Repeated("Two rows have one unique value until the mirror has caught up.")
    refusal.mirror = mirror
    return refusal


def join_keys(find: Find, binding: Binding) -> Steps[None]:
    yield from together([_keys(each, binding) for each in find.semijoins if each not in binding.keys])


def _keys(semijoin: Semijoin, binding: Binding) -> Steps[None]:
    found, at = (yield from rows(semijoin.source, binding, 0, MAX_JOINED + 1)), semijoin.target.position
    if len(found) > MAX_JOINED:
        label = semijoin.source.mirror.declaration.label
        raise PastLimit(
            f"More than {MAX_JOINED} rows of {label} meet the conditions on that model.",
            f"Narrow the conditions on {label}, or leave the query to SQL.",
        )
    values = [row[at] for row in found if row[at] is not None]
    binding.keys[semijoin] = Leaf(semijoin.column, {semijoin.column.key(value): value for value in values})


def rows(find: Find, binding: Binding, start: int, stop: int | None) -> Steps[list[Row]]:
    if find.semijoins:
        yield from join_keys(find, binding)
    access, mirror = find.access(binding), find.mirror
    if access.names is not None or access.probes or access.lacking:
        return sort((yield from _few_rows(find, binding, access)), access.terms)[start:stop]
    # Each partition gives its best rows up to the end of the page, and the page is cut from them all.
    alone = len(access.partitions) == 1
    offset = start if alone else 0
    unbounded = stop is None or stop - offset > MAX_ROWS
    if unbounded and offset < start and start >= MAX_ROWS:
        raise _past_partitions()
    if start >= MAX_OFFSET:
        raise PastLimit(f"The page starts past row {MAX_OFFSET:,}.", BY_KEY)
    limit = MAX_ROWS if stop is None or unbounded else stop - offset
    try:
        replies = yield from _ask(mirror, access, offset, limit, unbounded, binding)
    except LimitMet as met:
        if met.limit == b"rows" and offset < start:
            raise _past_partitions() from None
        raise explained(met, find, binding, offset, limit) from None
    found, skipped, in_order = [], offset, access.in_order and alone
    for reply in replies:
        part = mirror.layout.rows.decode(reply[-1])
        if len(reply) > 3 and reply[2] == b"candidates":
            part, skipped, in_order = select(find.predicate(binding), part), 0, False
        elif len(reply) > 3 and reply[2] == b"ties":
            skipped, in_order = reply[3], False
        found += part
    if unbounded and len(found) > MAX_ROWS:
        raise _past_partitions() if offset < start else explained(LimitMet(b"rows"), find, binding)
    if access.unique and len(found) > 1:
        values = set(zip(*(column.keys(found) for column in access.unique[0]), strict=True))
        if len(values) < len(found):
            raise _repeated(mirror)
    if in_order:
        return found
    return sort(found, access.terms)[start - skipped : None if stop is None else stop - skipped]


def _past_partitions() -> PastLimit:
    return PastLimit(f"A page over several partitions must end by row {MAX_ROWS:,}.", BY_KEY)


def all_rows(find: Find, binding: Binding, purpose: str) -> Steps[list[Row]]:
    """Every row, for Python to work on. `purpose` ends the reason if they are too many: no slice helps."""
    try:
        return (yield from rows(find, binding, 0, None))
    except TooManyRows:
        label = find.mirror.declaration.label
        raise PastLimit(f"More than {MAX_ROWS:,} rows of {label} would have to be {purpose}.") from None


def count(find: Find, binding: Binding) -> Steps[int]:
    if find.semijoins:
        yield from join_keys(find, binding)
    access, mirror = find.access(binding), find.mirror
    if access.names is not None or access.probes or access.lacking:
        return len((yield from _few_rows(find, binding, access)))
    try:
        if access.scan and access.scan.whole and (values := single_values(access.filter)):
            replies = yield from run_scripts(
                mirror, access.partitions, partial(searching.overlap_call, values), binding
            )
        else:
            replies = yield from _ask(mirror, access, 0, 0, False, binding)
    except LimitMet as met:
        raise explained(met, find, binding) from None
    total = 0
    for reply in replies:
        if reply[2] == b"candidates":
            total += len(select(find.predicate(binding), mirror.layout.rows.decode(reply[-1])))
        else:
            total += reply[-1]
    if access.unique and total > access.unique[1]:
        raise _repeated(mirror)
    return total


def _ask(
    mirror: Mirror, access: Access, offset: int, limit: int, unbounded: bool, binding: Binding
) -> Steps[list[Reply]]:
    """Each reply ends with its rows, or with a `limit` of 0 with their number."""
    scan = access.scan
    if scan and not access.filter and scan.mode == "plain" and len(scan.ranges) == 1:
        return run_scripts(
            mirror, access.partitions, partial(searching.page_call, scan, offset, limit, unbounded), binding
        )

    def search(generation: Generation, lease_check: LeaseCheck) -> Call:
        page = {"offset": offset, "limit": limit + unbounded, "unbounded": unbounded}
        return SearchCall(generation, lease_check).build(scan, access.filter, access.sources, None, **page)

    return run_scripts(mirror, access.partitions, search, binding)


def fetch(
    mirror: Mirror, names: list[bytes], partitions: Sequence[int], binding: Binding
) -> Steps[list[Row]]:
    """The rows with these names, in any order."""
    layout = mirror.layout
    if not names:
        return []
    shares: dict[int, list[bytes]] = dict.fromkeys(partitions, names)
    if layout.partitions > 1 and layout.partition_by is None:
        shares = {}
        for name in names:
            shares.setdefault(layout.partition(name), []).append(name)

    def build(generation: Generation, lease_check: LeaseCheck) -> Call:
        return searching.fetch_call(generation, lease_check, shares[generation.partition])

    replies = yield from run_scripts(mirror, list(shares), build, binding)
    return [row for reply in replies for row in layout.rows.decode(reply[2])]


def _few_rows(find: Find, binding: Binding, access: Access) -> Steps[list[Row]]:
    mirror = find.mirror
    if access.lacking:
        return select(
            find.predicate(binding), (yield from _small_table(mirror, access, access.lacking, binding))
        )
    if access.names is not None:
        found = yield from fetch(mirror, access.names, access.partitions, binding)
    else:
        replies = yield from _ask(mirror, access, 0, MAX_ROWS, True, binding)
        found = [row for reply in replies for row in mirror.layout.rows.decode(reply[-1])]
        spellings = {key for each in filter(None, [access.scan]) for key in each.index.columns[0].keys(found)}
        if not len(found) == len(spellings) == access.probes:
            raise Unsupported("No row is spelled exactly so, and the database's collation may match others.")
    return select(find.predicate(binding), found) if access.tested else found


def _small_table(
    mirror: Mirror, access: Access, lacking: AboutTheQuery, binding: Binding
) -> Steps[list[Row]]:
    if not SMALL_ROWS or monotonic() < mirror.large_until:
        raise lacking
    whole = partial(searching.page_call, Scan(mirror.layout.sorted[0], [EVERYTHING]), 0, SMALL_ROWS, True)
    try:
        replies = yield from run_scripts(mirror, access.partitions, whole, binding)
    except PastLimit:
        mirror.large_until = monotonic() + _STAYS_LARGE
        raise lacking from None
    binding.small = True
    return [row for reply in replies for row in mirror.layout.rows.decode(reply[-1])]
