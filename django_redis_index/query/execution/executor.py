"""Runs a plan, for sync and async callers alike. It gives rows as a cursor would, but already loaded."""

from collections.abc import Sequence
from functools import partial
from time import monotonic

from msgspec import DecodeError

from django_redis_index._logging import report
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import NotBuilt, Unsupported
from django_redis_index.query.execution import asking, finding, grouping
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning.plan import (
    Aggregates,
    Binding,
    Count,
    Groups,
    Join,
    Node,
    Plan,
    Project,
)
from django_redis_index.schema.stored_rows import too_large


def run(plan: Plan, binding: Binding, request: Request, using: str) -> Steps[Sequence[Row]]:
    rows = yield from _execute(plan.root, binding, request.start, request.stop, using)
    for column in binding.lacking:
        if column.field in plan.compared:
            raise too_large("", column)
    return rows


def _execute(node: Node, binding: Binding, start: int, stop: int | None, using: str) -> Steps[Sequence[Row]]:
    """A row of a `Project` with no joins may go on after its columns."""
    retried = False
    while True:
        try:
            if type(node) is Project:
                stored = yield from finding.rows(node.source, binding, start, stop)
                if not node.joins:
                    return node.loader(stored, using)
                return (yield from _joined(node, stored, binding, using))
            return (yield from _summary(node, binding, start, stop, using))
        except finding.Repeated as repeated:
            if retried or (yield partial(asking.renew, repeated.mirror, binding.wait, monotonic())):
                raise
            retried = True
        except DecodeError as error:
            hint = "Run `manage.py check_drift --repair`."
            report("damaged", "A stored row is damaged. %s", hint)
            raise NotBuilt("A stored row is damaged.", hint) from error


def _summary(node: Node, binding: Binding, start: int, stop: int | None, using: str) -> Steps[Sequence[Row]]:
    if isinstance(node, Count):
        number = yield from _count(node, binding, start, stop)
        return [(number,)] if number or not node.any else []
    if isinstance(node, Aggregates):
        parts = yield from together(
            [_execute(each, binding, 0, None if type(each) is Count else 1, using) for each in node.parts]
        )
        return [tuple(rows[0][0] if rows else None for rows in parts)]
    if isinstance(node, Groups):
        return (yield from grouping.rows(node, binding, start, stop, using))
    assert not isinstance(node, Project)
    return (yield from grouping.ranking(node, binding, start, stop, using))


def _count(node: Count, binding: Binding, start: int, stop: int | None) -> Steps[int]:
    if isinstance(node.source, Groups):
        total = yield from grouping.count(node.source, binding)
    elif node.source.paged:
        return len((yield from finding.rows(node.source, binding, 0, 1)))
    else:
        total = yield from finding.count(node.source, binding)
    return max(0, (total if stop is None else min(total, stop)) - start)


def _joined(node: Project | Join, stored: Sequence[Row], binding: Binding, using: str) -> Steps[list[Row]]:
    """Each tier of joins takes one round trip."""
    theirs = yield from together([_follow(each, stored, binding, using) for each in node.joins])
    parts = zip(node.loader.exactly(stored, using), *theirs, strict=True)
    return [[value for part in row for value in part] for row in parts]


def _follow(join: Join, stored: Sequence[Row], binding: Binding, using: str) -> Steps[list[Row]]:
    layout, at = join.mirror.layout, join.link.position
    names = [layout.name((row[at],)) for row in stored if row[at] is not None]
    found = yield from finding.fetch(join.mirror, list(set(names)), range(layout.partitions), binding)
    by_name = dict(zip(layout.names(found), found, strict=True))
    if not by_name.keys() >= set(names):
        raise Unsupported(f"A related row of {join.mirror.declaration.label} is not mirrored.")
    # Loaded once per owner, as in a join: owners must not share a mutable value.
    loaded = iter((yield from _joined(join, [by_name[name] for name in names], binding, using)))
    absent = (None,) * join.width
    return [absent if row[at] is None else next(loaded) for row in stored]
