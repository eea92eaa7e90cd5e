"""Finds the stored rows that a query asks for, or counts them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from django.db import connections

from django_redis_index._orm.queries import Junction, Sort
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed, unsupported
from django_redis_index.query import advice, leases, planner
from django_redis_index.query.describing import describe
from django_redis_index.query.driving import Steps, together
from django_redis_index.query.planner import Plan
from django_redis_index.query.predicates import Leaf, Predicate, combine, select
from django_redis_index.query.translation import Translator, sort, split_joins
from django_redis_index.schema.columns import Row
from django_redis_index.store import searching
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call
from django_redis_index.store.searching import MAX_ROWS, Lag, SearchCall
from django_redis_index.sync.mirror import Mirror, locate

MAX_JOINED = 100
MAX_OFFSET = 2**31


@dataclass(slots=True)
class Read:
    """One read, which may span several mirrors of one database."""

    alias: str
    insist: bool = False  # wait for the lease rather than leave the read to SQL
    dry: bool = False  # only plan: Redis is not asked, and finds nothing
    steps: list[Callable[[], str]] = field(default_factory=list)

    def mirror(self, model: Any) -> Mirror:
        declaration = leases.declaration_of(model)
        if self.dry:
            return locate(declaration, database_of(connections[self.alias]))
        return leases.readable(declaration, self.alias)

    def describe(self) -> str:
        return "; then ".join(step() for step in self.steps)


def predicate_of(
    read: Read, mirror: Mirror, where: Junction, distinct: bool, assume_condition: bool = False
) -> Steps[Predicate]:
    """The query's condition. One on a related model is first turned into the keys that meet it."""
    own, joined = split_joins(where)
    predicate = Translator(mirror.layout, read.alias).predicate(own, distinct, assume_condition)
    if not joined:
        return predicate
    tests = yield from together(
        [_keys_of(read, mirror, hop.field, tests, distinct) for hop, tests in joined.items()]
    )
    return combine([predicate, *tests])


def _keys_of(read: Read, mirror: Mirror, link: Any, where: Junction, distinct: bool) -> Steps[Leaf]:
    other, column = read.mirror(link.related_model), mirror.layout.column(link)
    target = other.layout.column(link.target_field)
    if target.position < 0 or not column.codec.equal:
        raise unsupported(f"a join through {link.name!r}")
    predicate = yield from predicate_of(read, other, where, distinct)
    rows = yield from find(read, other, predicate, None, False, 0, MAX_JOINED + 1)
    if len(rows) > MAX_JOINED:
        raise NotServed("limit", f"More than {MAX_JOINED} rows of {other.declaration.label} match.")
    if read.dry:  # only Redis could supply the keys, so one stands in for them
        return Leaf(column, {b"\x80": None})
    values = [row[target.position] for row in rows if row[target.position] is not None]
    return Leaf(column, {column.key(value): value for value in values})


def find(
    read: Read,
    mirror: Mirror,
    predicate: Predicate,
    order: Sequence[Sort] | None,
    backwards: bool,
    start: int,
    stop: int | None,
) -> Steps[list[Row]]:
    """The rows from `start` to `stop`. With no `order`, any of the matching rows."""
    layout = mirror.layout
    terms = () if order is None else Translator(layout, read.alias).terms(order, backwards, predicate)
    return execute(read, mirror, planner.plan(layout, predicate, terms, is_page(start, stop)), start, stop)


def is_page(start: int, stop: int | None) -> bool:
    return bool(start) or (stop is not None and stop <= MAX_ROWS)


def _describe(mirror: Mirror, plan: Plan, counting: bool) -> str:
    spread = f" in {len(plan.partitions)} of {mirror.layout.partitions} partitions" * (
        mirror.layout.partitions > 1
    )
    return f"{describe(plan, counting)} ({mirror.declaration.label}{spread})"


def execute(read: Read, mirror: Mirror, plan: Plan, start: int, stop: int | None) -> Steps[list[Row]]:
    read.steps.append(partial(_describe, mirror, plan, False))
    if plan.names is not None or plan.probes:
        rows = yield from _all_tested(read, mirror, plan)
        return sort(rows, plan.terms)[start:stop]
    # Each partition gives its best rows up to the end of the page, and the page is cut from them all.
    offset = start if len(plan.partitions) == 1 else 0
    unbounded = stop is None or stop - offset > MAX_ROWS
    if start >= MAX_OFFSET or (unbounded and offset < start and start >= MAX_ROWS):
        raise NotServed("limit", "The page is too far from the start.", "Page by a key instead of an offset.")
    if read.dry:
        return []
    limit = MAX_ROWS if stop is None or unbounded else stop - offset
    found, skipped, in_order = [], offset, plan.in_order and len(plan.partitions) == 1
    for kind, before, text in (yield from _ask(read, mirror, plan, offset, limit, unbounded)):
        rows = mirror.layout.decode(text)
        if kind == b"candidates":
            rows, skipped, in_order = select(plan.predicate, rows), 0, False
        elif kind == b"ties":
            skipped, in_order = before, False
        found += rows
    if unbounded and len(found) > MAX_ROWS:
        raise NotServed("limit", f"The query returns more than {MAX_ROWS} rows.", "Slice it.")
    if in_order:
        return found
    return sort(found, plan.terms)[start - skipped : None if stop is None else stop - skipped]


def count(read: Read, mirror: Mirror, predicate: Predicate) -> Steps[int]:
    return execute_count(read, mirror, planner.plan(mirror.layout, predicate, (), paged=False))


def execute_count(read: Read, mirror: Mirror, plan: Plan) -> Steps[int]:
    read.steps.append(partial(_describe, mirror, plan, True))
    if plan.names is not None or plan.probes:
        return len((yield from _all_tested(read, mirror, plan)))
    if read.dry:
        return 0
    if plan.scan and plan.scan.whole and (values := searching.single_values(plan.filter)):
        counting = partial(searching.overlap_call, values)
        replies = yield from leases.ask(mirror, plan.partitions, counting, read.insist)
        return sum([reply[2] for reply in replies])
    total = 0
    for kind, number, text in (yield from _ask(read, mirror, plan, 0, 0, False)):
        total += number if kind == b"count" else len(select(plan.predicate, mirror.layout.decode(text)))
    return total


def _ask(
    read: Read, mirror: Mirror, plan: Plan, offset: int, limit: int, unbounded: bool
) -> Steps[list[tuple[bytes, int, bytes]]]:
    scan = plan.scan
    if scan and len(scan.ranges) == 1 and scan.mode == "plain" and not plan.filter:
        page = partial(searching.page_call, scan, offset, limit, unbounded)
        try:
            replies = yield from leases.ask(mirror, plan.partitions, page, read.insist)
        except NotServed as refusal:
            raise _with_hint(refusal, "Slice it.") from None
        return [(b"page", 0, reply[2]) if limit else (b"count", reply[2], b"") for reply in replies]

    def search(generation: Generation, lag: Lag) -> Call:
        builder = SearchCall(generation, lag)
        return builder.build(
            scan, plan.filter, plan.sources, offset=offset, limit=limit + unbounded, unbounded=unbounded
        )

    try:
        replies = yield from leases.ask(mirror, plan.partitions, search, read.insist)
    except NotServed as refusal:
        hint = (
            "Slice it."
            if unbounded and scan
            else advice.suggestion(mirror.layout, plan.predicate, plan.terms)
        )
        raise _with_hint(refusal, hint) from None
    return [(reply[2], reply[3], reply[-1]) for reply in replies]


def _with_hint(refusal: NotServed, hint: str) -> NotServed:
    return NotServed("limit", refusal.reason, hint) if refusal.code == "limit" else refusal


def fetch(read: Read, mirror: Mirror, names: list[bytes], partitions: Sequence[int]) -> Steps[list[Row]]:
    """The rows with these names, in any order."""
    layout = mirror.layout
    if read.dry or not names:
        return []
    shares: dict[int, list[bytes]] = dict.fromkeys(partitions, names)
    if layout.partitions > 1 and layout.partition_by is None:
        shares = {}
        for name in names:
            shares.setdefault(layout.partition(name), []).append(name)

    def build(generation: Generation, lag: Lag) -> Call:
        return searching.fetch_call(generation, lag, shares[generation.partition])

    replies = yield from leases.ask(mirror, list(shares), build, read.insist)
    return [row for reply in replies for row in layout.decode(reply[2])]


def _all_tested(read: Read, mirror: Mirror, plan: Plan) -> Steps[list[Row]]:
    if plan.names is not None:
        rows = yield from fetch(read, mirror, plan.names, plan.partitions)
        only_by_pk = type(plan.predicate) is Leaf
        return rows if only_by_pk else select(plan.predicate, rows)
    replies = [] if read.dry else (yield from _ask(read, mirror, plan, 0, MAX_ROWS, True))
    rows = [row for _, _, text in replies for row in mirror.layout.decode(text)]
    if len(rows) != plan.probes and not read.dry:
        raise NotServed(
            "unsupported", "No row is spelled exactly so, and the database's collation may match others."
        )
    return select(plan.predicate, rows)
