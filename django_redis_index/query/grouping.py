"""Counts and sums per value: from a leaderboard, from a SetIndex, or from a few rows."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from django_redis_index._orm.queries import Grouping, Sort
from django_redis_index.exceptions import NotServed, unsupported
from django_redis_index.query import advice, boards, leases, planner, rows
from django_redis_index.query.describing import describe_filter
from django_redis_index.query.driving import Steps
from django_redis_index.query.lookups import add_hint, incomparable
from django_redis_index.query.predicates import TRUE, Leaf, Predicate
from django_redis_index.query.rows import Read
from django_redis_index.query.translation import Translator
from django_redis_index.schema.codecs import value_field
from django_redis_index.schema.columns import MAX_AMOUNT, Board, Column, Facet
from django_redis_index.schema.declaration import scale
from django_redis_index.schema.indexes import Leaderboard
from django_redis_index.store import searching
from django_redis_index.store.keys import Generation
from django_redis_index.store.ranking import group_value
from django_redis_index.store.scripts import Call
from django_redis_index.store.searching import Filter, Lag, Members, SearchCall
from django_redis_index.sync.mirror import Mirror

Group = tuple[Any, int]  # a stored value, and its count or its total in units of the last decimal place
RANKED = (Sort(None, True),)
_FLOAT_DIGITS = 15


def board_for(mirror: Mirror, grouping: Grouping) -> Board:
    """A board that describes the grouping, whether or not one is declared."""
    layout = mirror.layout
    column = Translator(layout, mirror.alias).column(grouping.field, grouping.path)
    summed = layout.column(grouping.summed) if grouping.summed else None
    for each in filter(None, (column, summed)):
        if each.position < 0:
            raise advice.not_stored(layout, each)
    if not column.codec.equal or (column.codec.kind == "address" and not column.codec.ordered):
        raise incomparable(layout, column, "grouping by")
    if column.codec.kind == "decimal" and value_field(column.field).decimal_places is None:
        raise unsupported("grouping by a decimal with no decimal_places, which has many spellings")
    places = scale(summed.field) if summed else 0
    if places is None:
        raise unsupported("a sum that is not of integers or decimals")
    return Board("", column, summed, None, places)


def exact(mirror: Mirror, board: Board, found: list[Group]) -> list[Group]:
    """The groups, unless a total is so large that only the database knows what it makes of it."""
    if board.summed:
        floats = board.summed.codec.kind == "decimal" and mirror.layout.dialect.vendor == "sqlite"
        if any(abs(total) >= (10**_FLOAT_DIGITS if floats else MAX_AMOUNT) for _, total in found):
            size = f"the {_FLOAT_DIGITS} digits that SQLite keeps" if floats else "64 bits"
            raise NotServed("limit", f"A total is beyond {size}.")
    return found


def _scope(predicate: Predicate) -> tuple[Column | None, bytes] | None:
    """The column and key, if the predicate is one equality or none."""
    if predicate is TRUE:
        return None, b""
    if type(predicate) is Leaf and predicate.finite and len(predicate.points) == 1 and not predicate.unsure:
        return predicate.column, next(iter(predicate.points))
    return None


def share_of(read: Read, mirror: Mirror, wanted: Board, predicate: Predicate) -> boards.Share | None:
    """The declared leaderboard that ranks just the predicate's rows."""
    layout = mirror.layout
    if not (scoped := _scope(predicate)):
        return None
    within, scope = scoped
    for board in layout.boards:
        if (board.column, board.summed, board.within) == (wanted.column, wanted.summed, within):
            alone = within is not None and within is layout.partition_by
            read.steps.append(lambda: f"read {board.name} ({layout.declaration.label})")  # noqa: B023
            return boards.Share(
                mirror, board, scope, [layout.partition(scope)] if alone else range(layout.partitions)
            )
    return None


def no_board(mirror: Mirror, wanted: Board, predicate: Predicate) -> NotServed:
    hint = "A leaderboard ranks one column, over all rows or over those with one value of another column."
    scoped = _scope(predicate)
    if scoped and not any(each and (each.many or each.upper) for each in (wanted.column, scoped[0])):
        summed, within = (each.field.name if each else None for each in (wanted.summed, scoped[0]))
        index = Leaderboard(wanted.column.field.name, sum=summed, within=within)
        hint = add_hint(mirror.layout, repr(index))
    return NotServed("no-index", f"{mirror.declaration.label}: no leaderboard ranks these rows.", hint)


def groups(
    read: Read,
    mirror: Mirror,
    wanted: Board,
    predicate: Predicate,
    order: Sequence[Sort],
    start: int,
    stop: int | None,
) -> Steps[list[Group]]:
    """Ties, and groups in no order, go by their value with NULL first."""
    column, layout = wanted.column, mirror.layout
    for term in order:
        if term.field is not None and (column.many or layout.column(term.field) is not column):
            raise unsupported("ordering groups by another field")
        if term.field is not None and not column.codec.ordered:
            raise incomparable(layout, column, "ordering by")
    found: list[Group]
    if share := share_of(read, mirror, wanted, predicate):
        ranked = _is_ranked(mirror, column, order)
        window = (start, stop) if ranked else (0, None)
        entries = [] if read.dry else (yield from boards.top([share], read.insist, *window))
        found = [(group_value(share.board, group), total) for group, total in entries]
        if ranked:
            return exact(mirror, wanted, found)
    else:
        found = yield from _without_board(read, mirror, wanted, predicate)
    found.sort(key=partial(_value_key, column, b""))
    for term in reversed(order):
        if term.field is None:
            found.sort(key=lambda group: group[1], reverse=term.descending)
        else:
            null = b"" if _nulls_first(mirror, term) != term.descending else b"\xff"
            found.sort(key=partial(_value_key, column, null), reverse=term.descending)
    return exact(mirror, wanted, found[start:stop])


def count(read: Read, mirror: Mirror, wanted: Board, predicate: Predicate) -> Steps[int]:
    """The number of groups, which is what a paginator asks first."""
    if share := share_of(read, mirror, wanted, predicate):
        return 0 if read.dry else (yield from boards.size(share, read.insist))
    return len((yield from _without_board(read, mirror, wanted, predicate)))


def _is_ranked(mirror: Mirror, column: Column, order: Sequence[Sort]) -> bool:
    """Whether this is a leaderboard's own order."""
    if not order or order[0].field is not None or not order[0].descending:
        return False
    tie = next((term for term in order if term.field is not None), None)
    return tie is None or (not tie.descending and (_nulls_first(mirror, tie) or not column.nullable))


def _nulls_first(mirror: Mirror, term: Sort) -> bool:
    return (
        mirror.layout.dialect.nulls_last == term.descending if term.nulls_first is None else term.nulls_first
    )


def _value_key(column: Column, null: bytes, group: Group) -> bytes:
    return null if group[0] is None else column.key(group[0])


def _without_board(read: Read, mirror: Mirror, wanted: Board, predicate: Predicate) -> Steps[list[Group]]:
    column, layout = wanted.column, mirror.layout
    facet = next((each for each in layout.facets if each.column is column), None)
    possible, under = planner.tally_filter(layout, predicate)
    if facet and possible and not wanted.summed:
        return (yield from _tally(read, mirror, facet, under))
    if predicate is TRUE:
        raise no_board(mirror, wanted, predicate)
    try:
        matching = yield from rows.find(read, mirror, predicate, None, False, 0, None)
    except NotServed as refusal:
        raise (
            no_board(mirror, wanted, predicate) if refusal.code in ("limit", "no-index") else refusal
        ) from None
    read.steps.append(lambda: "group them in Python")
    totals: Counter[bytes] = Counter()
    values = {}
    for row in matching:
        if (amount := wanted.amount(row)) is None:
            raise NotServed("limit", "A summed value is too large or too precise for an exact total.")
        for key, value in column.facets(row).items():
            values[key] = value
            totals[key] += amount
    return [(value, totals[key]) for key, value in values.items()]


def _tally(read: Read, mirror: Mirror, facet: Facet, under: Filter | None) -> Steps[list[Group]]:
    within = f" among {describe_filter(under)}" if under else ""
    read.steps.append(lambda: f"count each value of {facet.name}{within} ({mirror.declaration.label})")
    if read.dry:
        return []
    # A script must be given its keys, so the values come first.
    partitions = range(mirror.layout.partitions)
    listed = yield from leases.ask(
        mirror, partitions, partial(searching.values_call, facet=facet), read.insist
    )
    labels = [
        {key: label for key, label in zip(flat[::2], flat[1::2], strict=True) if key} for _, _, flat in listed
    ]

    def build(generation: Generation, lag: Lag) -> Call:
        return SearchCall(generation, lag).build(
            None, under, (), Members(facet, tuple(labels[generation.partition]))
        )

    counts: Counter[bytes] = Counter()
    for known, reply in zip(
        labels, (yield from leases.ask(mirror, partitions, build, read.insist)), strict=True
    ):
        counts.update(dict(zip(known, reply[3], strict=True)))
    every = {key: label for known in labels for key, label in known.items()}
    return [(facet.column.from_json(every[key]), total) for key, total in counts.items() if total]
