"""Runs a plan in a scope, so that its tables and those that were read before it are of one moment."""

from collections.abc import Sequence
from functools import partial

from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import NoLease
from django_redis_index.query.execution import executor
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.scopes.versions import Versions


def run(
    versions: Versions, plan: Plan, binding: Binding, request: Request, using: str
) -> Steps[tuple[Sequence[Row], bool]]:
    """The rows, and whether they are those of the versions that the scope held before."""
    mirrors = plan.mirrors
    if versions.would_ask(mirrors):
        yield partial(versions.of, mirrors)
    notes, binding.stamps = versions.notes(mirrors) if plan.others else [], []
    rows = yield from executor.run(plan, binding, request, using)
    if (unchanged := versions.confirm(binding)) or not plan.others:
        return rows, unchanged
    # A join reads its tables one after another. A write to just one of them cannot have torn a transaction.
    yield partial(versions.of, mirrors)
    if versions.notes(mirrors) != notes:
        raise NoLease("A transaction reached the tables of this join while they were read.")
    return rows, False
