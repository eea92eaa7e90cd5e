"""Runs a `Joined`: fetches tier by tier, and joins, tests and sorts in Python."""

from __future__ import annotations  # or those of inner functions are evaluated on each read

from collections.abc import Iterable, Sequence
from decimal import MAX_PREC, localcontext
from functools import partial
from itertools import compress, pairwise
from operator import not_
from typing import Any

from django_redis_index._orm.shapes import filled
from django_redis_index.columns.column import Column, Row
from django_redis_index.columns.earth import kilometres
from django_redis_index.exceptions import PastLimit, Unsupported
from django_redis_index.indexes.leaderboards import MAX_AMOUNT
from django_redis_index.indexes.predicates import Leaf, select
from django_redis_index.indexes.ranges import MAX_RANGES
from django_redis_index.query.execution import finding, nearest
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.lookups import Lookups
from django_redis_index.query.planning.plan import (
    Binding,
    Cell,
    DistanceCell,
    Existence,
    Find,
    Join,
    Joined,
    Raw,
    Result,
    Test,
    Tests,
    Totals,
)

MAX_COMBINED = 5000
_JOINED = "joined in Python"
#: One stored row per table. Where a LEFT JOIN found none, or none is fetched yet, a row of NULLs.
JoinedRow = list[Row]
Found = dict[Existence, set[bytes]]


def rows(node: Joined, binding: Binding, start: int = 0, stop: int | None = None) -> Steps[list[Row]]:
    if node.seed:
        _give(node.source, [row[0] for row in (yield from rows(node.seed, binding))], binding)
    sliced = node.order is None
    if node.nearest:
        first = yield from nearest.rows(node.nearest, binding, start, stop)
    elif sliced:
        first = yield from finding.rows(node.source, binding, start, stop)
    else:
        first = yield from finding.all_rows(node.source, binding, _purpose(node))
    nulls: JoinedRow = [(None,) * len(each.layout.columns) for each in node.mirrors]
    lines = [[*nulls[: node.first], row, *nulls[node.first + 1 :]] for row in first]
    lines = yield from _tiers(node.tiers, lines, binding)
    if node.where.children and lines:
        found = yield from _subqueries(node.where, lines, binding)
        lines = list(compress(lines, _holds(node.where, False, lines, found, binding)))
    if node.distinct:
        keys = zip(*(column.keys(_of(table, lines)) for table, column in node.distinct), strict=True)
        lines = list(dict(zip(keys, lines, strict=True)).values())
    if not sliced:
        lines = _sorted(node, lines)[start:stop]
    lines = yield from _tiers(node.later, lines, binding)
    asked = Tests(tuple(each for each in node.outputs if type(each) is Tests))
    found = yield from _subqueries(asked, lines, binding)
    columns = [_output(each, lines, found, binding) for each in node.outputs]
    return list(zip(*columns, strict=True)) if columns else [()] * len(lines)


def _purpose(node: Joined) -> str:
    """Why Python needs every row of the first table."""
    if node.tiers or node.seed or node.source.keyed or node.where.children:
        return _JOINED
    return "sorted in Python" if node.order else "added up in Python"


def _of(table: int, lines: Iterable[JoinedRow]) -> list[Row]:
    return [line[table] for line in lines]


def _values(cell: Cell, lines: Iterable[JoinedRow]) -> list[Any]:
    table, position = cell.table, cell.column.position
    return [line[table][position] for line in lines]


def _give(source: Find, values: Iterable[Any], binding: Binding) -> None:
    assert source.keyed
    column = source.keyed.column
    points = {column.key(each): each for each in values if each is not None}
    if len(points) > MAX_RANGES:
        raise PastLimit(f"A join has more than {MAX_RANGES:,} values of {column.field.name!r}.")
    binding.keys[source.keyed] = Leaf(column, points)


def _tiers(
    tiers: Sequence[Sequence[Join]], lines: list[JoinedRow], binding: Binding
) -> Steps[list[JoinedRow]]:
    for tier in tiers:
        for join in tier:
            _give(join.source, _values(join.by, lines), binding)
        fetched = yield from together([finding.all_rows(join.source, binding, _JOINED) for join in tier])
        for join, theirs in zip(tier, fetched, strict=True):
            lines = _join(join, lines, theirs)
    return lines


def _join(join: Join, lines: list[JoinedRow], theirs: list[Row]) -> list[JoinedRow]:
    assert join.source.keyed
    by_key: dict[bytes, list[Row]] = {}
    for key, row in zip(join.source.keyed.column.keys(theirs), theirs, strict=True):
        by_key.setdefault(key, []).append(row)
    joined, at, column = [], join.table, join.by.column
    for line, key in zip(lines, column.keys(_of(join.by.table, lines)), strict=True):
        if matches := by_key.get(key):
            joined += [[*line[:at], row, *line[at + 1 :]] for row in matches]
        elif join.certain and key != column.null:
            raise Unsupported(f"A related row of {join.source.mirror.declaration.label} is not mirrored.")
        elif join.optional:
            joined.append(line)
        if len(joined) > MAX_COMBINED:
            raise PastLimit(f"A join makes more than {MAX_COMBINED:,} rows.")
    return joined


def _subqueries(tests: Tests, lines: list[JoinedRow], binding: Binding) -> Steps[Found]:
    asked = list(tests.subqueries())
    for each in asked:
        _give(each.source.source, _values(each.by, lines), binding)
    found = yield from together([rows(each.source, binding) for each in asked])
    return {each: {each.by.column.key(row[0]) for row in own} for each, own in zip(asked, found, strict=True)}


def _holds(
    node: Test | Tests | Existence, negated: bool, lines: list[JoinedRow], found: Found, binding: Binding
) -> list[bool]:
    """Per line, whether the condition, or with `negated` its negation, is true. Unknown is not."""
    if isinstance(node, Existence):
        present = [key in found[node] for key in node.by.column.keys(_of(node.by.table, lines))]
        return list(map(not_, present)) if negated else present
    if isinstance(node, Test):
        lookups, own = Lookups(node.mirror.layout, node.mirror.alias), _of(node.cell.table, lines)
        predicate = lookups.translate(
            node.cell.column, filled(node.comparison, binding.values), negated, False
        )
        chosen = set(map(id, select(predicate, own)))
        return [id(row) in chosen for row in own]
    negated ^= node.negated
    combine = any if node.any != negated else all
    parts = [_holds(child, negated, lines, found, binding) for child in node.children]
    return list(map(combine, zip(*parts, strict=True))) if parts else [combine(())] * len(lines)


def _sorted(node: Joined, lines: list[JoinedRow]) -> list[JoinedRow]:
    order = node.order or ()
    if len(lines) < 2 or not order:
        return lines
    keys, places = [term.keys(_of(table, lines)) for table, term in order], list(range(len(lines)))
    for own, (_, term) in zip(reversed(keys), reversed(order), strict=True):
        places.sort(key=own.__getitem__, reverse=term.descending)
    for this, following in (
        pairwise(places) if not all(term.column.codec.ordered for _, term in order) else ()
    ):
        deciding = (each for own, each in zip(keys, order, strict=True) if own[this] != own[following])
        table, term = next(deciding, order[-1])
        if not term.column.codec.ordered:
            raise advice.incomparable(node.mirrors[table].layout, term.column, "ordering by")
    return [lines[at] for at in places]


def _output(output: Result, lines: list[JoinedRow], found: Found, binding: Binding) -> Sequence[Any]:
    if isinstance(output, Tests):
        return _holds(output, False, lines, found, binding)
    if isinstance(output, DistanceCell):
        places = _values(output.latitude, lines), _values(output.longitude, lines)
        return list(map(partial(kilometres, binding.values[output.centre]), *places))
    if isinstance(output, Raw):
        as_given = output.cell.column.codec.param
        return [each if each is None else as_given(each) for each in _values(output.cell, lines)]
    values = _values(output, lines)
    # Results that come from one stored row must not share a list or a dict.
    return (
        [each and each.copy() for each in values]
        if output.column.codec.kind in ("array", "hstore")
        else values
    )


def totals(node: Totals, binding: Binding, using: str) -> Steps[Sequence[Row]]:
    found, result, at = (yield from rows(node.source, binding)), [], 0
    for function, column in node.functions:
        result.append(_total(function, column, [row[at] for row in found]) if column else len(found))
        at += column is not None
    return node.loader([result], using)


def _total(function: str, column: Column, values: list[Any]) -> Any:
    values = [each for each in values if each is not None]
    if function == "Count":
        return len(values)
    if function != "Sum" or not values:
        return (min if function == "Min" else max)(values, key=column.key, default=None)
    if column.codec.kind == "decimal" and not all(each.is_finite() for each in values):
        raise PastLimit("A summed value is not a finite number.")
    with localcontext(prec=MAX_PREC):
        if sum(map(abs, values)) >= MAX_AMOUNT:
            raise PastLimit("The summed values are so large that their total may pass 64 bits.")
        return sum(values)
