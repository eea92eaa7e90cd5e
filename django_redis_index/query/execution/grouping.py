"""Runs `Groups` and a `Ranking`: from leaderboards, from a facet, or from a few rows."""

from __future__ import annotations  # or those of inner functions are evaluated on each read

from collections import Counter
from decimal import Decimal
from functools import partial
from typing import Any

from django_redis_index._orm.shapes import Comparison, Sort
from django_redis_index.columns.codecs import value_field
from django_redis_index.columns.column import Column, Row
from django_redis_index.exceptions import NoIndex, PastLimit
from django_redis_index.indexes.leaderboards import MAX_AMOUNT
from django_redis_index.indexes.predicates import leaves
from django_redis_index.indexes.structures import Members
from django_redis_index.query.execution import finding, merging
from django_redis_index.query.execution.leased_reads import run_scripts
from django_redis_index.query.execution.limits import LimitMet
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning.lookups import Lookups
from django_redis_index.query.planning.plan import Binding, Find, Groups, Ranking, SetSizes, Share
from django_redis_index.schema.declaration import Addition
from django_redis_index.store import searching
from django_redis_index.store.keys import Generation
from django_redis_index.store.ranking import with_values
from django_redis_index.store.scripts import Call
from django_redis_index.store.searching import LeaseCheck, SearchCall
from django_redis_index.store.writing import group_name
from django_redis_index.sync.mirror import Mirror

Group = tuple[Any, int]  # a stored value, and its count or its total in units of the last decimal place
Way = Share | SetSizes | Find
_FLOAT_DIGITS = 15


def _way(node: Groups, binding: Binding) -> Steps[Way]:
    if node.source.semijoins:
        yield from finding.join_keys(node.source, binding)
    return node.way(binding)


def rows(node: Groups, binding: Binding, start: int, stop: int | None, using: str) -> Steps[list[Row]]:
    return _loaded(
        node, (yield from _page(node, (yield from _way(node, binding)), binding, start, stop)), using
    )


def count(node: Groups, binding: Binding) -> Steps[int]:
    """The number of groups, which is what a paginator asks first."""
    way = yield from _way(node, binding)
    if isinstance(way, Share):
        return (yield from merging.size(way, binding))
    return len((yield from _without_board(node, way, binding)))


def ranking(node: Ranking, binding: Binding, start: int, stop: int | None, using: str) -> Steps[list[Row]]:
    """A page of values and totals; or for `place_of`, one row with that place."""
    first, *further = node.parts
    ways = (
        (yield from together([_way(each, binding) for each in node.parts]))
        if further
        else [(yield from _way(first, binding))]
    )
    shares = [way for way in ways if isinstance(way, Share)]
    if further and len(shares) < len(ways):
        raise first.no_board(binding)
    if node.place_of is None:
        if not shares:
            return _loaded(first, (yield from _page(first, ways[0], binding, start, stop)), using)
        entries = yield from merging.top(shares, binding, start, stop)
        return _loaded(first, with_values(first.board, entries), using)
    column, stored = first.board.column, _stored(first, *node.place_of)
    if shares:
        return [((yield from merging.rank(shares, binding, group_name(first.board, stored))),)]
    found = yield from _page(first, ways[0], binding, 0, None)
    places = {column.key(value): place for place, (value, _) in enumerate(found, 1)}
    return [(places.get(column.key(stored)),)]


def _stored(node: Groups, value: object) -> object:
    """The value as the rows that equal it spell it."""
    if value is None:
        return None
    column, mirror = node.board.column, node.source.mirror
    test = Lookups(mirror.layout, mirror.alias).translate(
        column, Comparison(column.field, "exact", value), False, False
    )
    (stored,) = next(leaves(test)).points.values()
    if isinstance(stored, Decimal):
        rounded = Decimal(f"{stored:z.{value_field(column.field).decimal_places}f}")
        return rounded if rounded == stored else stored
    return stored


def _loaded(node: Groups, found: list[Group], using: str) -> list[Row]:
    board, loader = node.board, node.loader
    if board.summed:  # only the database knows what it makes of a total that is so large
        floats = board.summed.codec.kind == "decimal" and node.source.mirror.layout.dialect.vendor == "sqlite"
        if any(abs(total) >= (10**_FLOAT_DIGITS if floats else MAX_AMOUNT) for _, total in found):
            size = f"the {_FLOAT_DIGITS} digits that SQLite keeps" if floats else "64 bits"
            raise PastLimit(f"A total is beyond {size}.")
    if board.summed or loader.loads or loader.converters:
        values = loader.converted(loader.decoded_values([[value] for value, _ in found]), using)
        found = [(value, board.total(total)) for (value,), (_, total) in zip(values, found, strict=True)]  # type: ignore[misc]
    return (
        list(found)
        if node.totals == (False, True)
        else [tuple([each[at] for at in node.totals]) for each in found]
    )


def _page(node: Groups, way: Way, binding: Binding, start: int, stop: int | None) -> Steps[list[Group]]:
    column, mirror = node.board.column, node.source.mirror
    if isinstance(way, Share):
        ranked = _is_ranked(mirror, column, node.order)
        entries = yield from merging.top([way], binding, *((start, stop) if ranked else (0, None)))
        found = with_values(way.board, entries)
        if ranked:
            return found
    else:
        found = yield from _without_board(node, way, binding)
    found.sort(key=partial(_value_key, column, b""))
    for term in reversed(node.order):
        if term.field is None:
            found.sort(key=lambda group: group[1], reverse=term.descending)
        else:
            null = b"" if _nulls_first(mirror, term) != term.descending else b"\xff"
            found.sort(key=partial(_value_key, column, null), reverse=term.descending)
    return found[start:stop]


def _is_ranked(mirror: Mirror, column: Column, order: tuple[Sort, ...]) -> bool:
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


def _without_board(node: Groups, way: SetSizes | Find, binding: Binding) -> Steps[list[Group]]:
    if isinstance(way, SetSizes):
        try:
            return (yield from _tally(node.source.mirror, way, binding))
        except LimitMet as met:
            raise _uncounted(met, node, binding) from None
    try:
        matching = yield from finding.all_rows(way, binding, "grouped in Python")
    except (PastLimit, NoIndex) as refusal:
        raise node.obstacle(refusal, binding) from None
    totals: Counter[bytes] = Counter()
    values = {}
    for row in matching:
        if (amount := node.board.amount(row)) is None:
            raise PastLimit("A summed value is too large or too precise for an exact total.")
        for key, value in node.board.column.by_key(row).items():
            values[key] = value
            totals[key] += amount
    return [(value, totals[key]) for key, value in values.items()]


def _uncounted(met: LimitMet, node: Groups, binding: Binding) -> PastLimit:
    """A facet has met a limit. A leaderboard has none of them, but cannot rank under every condition."""
    if met.limit == b"changed":
        return met
    hint = node.no_board(binding).hint
    return PastLimit(met.reason, hint if isinstance(hint, Addition) or met.limit == b"values" else met.hint)


def _tally(mirror: Mirror, tally: SetSizes, binding: Binding) -> Steps[list[Group]]:
    facet, under = tally
    # A script must be given its keys, so the values come first.
    partitions = range(mirror.layout.partitions)
    listed = yield from run_scripts(mirror, partitions, partial(searching.values_call, facet=facet), binding)
    labels = [
        {key: label for key, label in zip(flat[::2], flat[1::2], strict=True) if key} for _, _, flat in listed
    ]

    def build(generation: Generation, lease_check: LeaseCheck) -> Call:
        return SearchCall(generation, lease_check).build(
            None, under, (), Members(facet, tuple(labels[generation.partition]))
        )

    counts: Counter[bytes] = Counter()
    for known, reply in zip(
        labels, (yield from run_scripts(mirror, partitions, build, binding)), strict=True
    ):
        counts.update(dict(zip(known, reply[3], strict=True)))
    every = {key: label for known in labels for key, label in known.items()}
    return [(facet.column.from_json(every[key]), total) for key, total in counts.items() if total]
