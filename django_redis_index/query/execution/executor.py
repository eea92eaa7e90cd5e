"""Runs a plan, for sync and async callers alike. The plan's loader makes results of its rows."""

from collections.abc import Sequence
from functools import partial
from time import monotonic

from msgspec import DecodeError

from django_redis_index._logging import report
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import AboutTheQuery, NotBuilt
from django_redis_index.query.execution import finding, grouping, joining, leased_reads, ties
from django_redis_index.query.execution.limits import TooManyRows
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning.plan import (
    Aggregates,
    Binding,
    Count,
    Either,
    First,
    Groups,
    Joined,
    Node,
    Plan,
    Project,
    Totals,
    most_useful,
)
from django_redis_index.schema.stored_rows import too_large


def run(plan: Plan, binding: Binding, request: Request, using: str) -> Steps[Sequence[Row]]:
    retried, window = False, (request.start, request.stop)
    while True:
        try:
            rows = yield from _rows(
                plan.root, binding, *(ties.widened(*window) if plan.ties else window), using
            )
            break
        except finding.Repeated as repeated:
            if retried or (yield partial(leased_reads.renew, repeated.mirror, binding.wait, monotonic())):
                raise
            retried = True
        except DecodeError as error:
            hint = "Run `manage.py redis_index_check_drift --repair`."
            report("damaged", "A stored row is damaged. %s", hint)
            raise NotBuilt("A stored row is damaged.", hint) from error
    for column in binding.lacking:
        if column.field in plan.compared:
            raise too_large("", column)
    return ties.narrowed(rows, *window, plan.ties) if plan.ties else rows


def _rows(node: Node, binding: Binding, start: int, stop: int | None, using: str) -> Steps[Sequence[Row]]:
    if isinstance(node, Project):
        return finding.rows(node.source, binding, start, stop)
    if isinstance(node, Joined):
        return joining.rows(node, binding, start, stop)
    if isinstance(node, Either):
        return _either(node, binding, start, stop, using)
    if isinstance(node, Count):
        return _count(node, binding, start, stop)
    if isinstance(node, Aggregates):
        return _aggregates(node, binding, using)
    if isinstance(node, Totals):
        return joining.totals(node, binding, using)
    if isinstance(node, Groups):
        return grouping.rows(node, binding, start, stop, using)
    return grouping.ranking(node, binding, start, stop, using)


def _either(node: Either, binding: Binding, start: int, stop: int | None, using: str) -> Steps[Sequence[Row]]:
    refusals: list[AboutTheQuery] = []
    for way in node.ways:
        binding.took[node] = way
        try:
            return (yield from _rows(way, binding, start, stop, using))
        except AboutTheQuery as refusal:
            refusals.append(refusal)
    # Too long a result is too long by every way.
    raise refusals[0] if isinstance(refusals[0], TooManyRows) else most_useful(refusals)


def _count(node: Count, binding: Binding, start: int, stop: int | None) -> Steps[Sequence[Row]]:
    if isinstance(node.source, Groups):
        total = yield from grouping.count(node.source, binding)
    elif isinstance(node.source, Joined):
        total = len((yield from joining.rows(node.source, binding)))
    elif node.source.paged:
        total = len((yield from finding.rows(node.source, binding, 0, 1)))
    else:
        total = yield from finding.count(node.source, binding)
    number = max(0, (total if stop is None else min(total, stop)) - start)
    return [(number,)] if number or not node.any else []


def _aggregates(node: Aggregates, binding: Binding, using: str) -> Steps[Sequence[Row]]:
    found = yield from together(
        [_rows(each, binding, 0, 1 if type(each) is First else None, using) for each in node.parts]
    )
    loaded = (
        each.loader(rows, using) if isinstance(each, First) else rows
        for each, rows in zip(node.parts, found, strict=True)
    )
    return [tuple(rows[0][0] if rows else None for rows in loaded)]
