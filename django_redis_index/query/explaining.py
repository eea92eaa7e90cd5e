"""Who would answer a query, and by which plan."""

from collections.abc import Sequence

from django.db import connections

from django_redis_index._orm import compilers
from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed, unsupported
from django_redis_index.query.execution import executor, steps
from django_redis_index.query.planning.plan import Binding
from django_redis_index.query.planning.planner import declaration_of, plan_for
from django_redis_index.query.serving import Offered, mirror_alias, readable_plan
from django_redis_index.sync.mirror import locate
from django_redis_index.sync.rebuild import refuse_unfit


class _Captured(BaseException):
    def __init__(self, statement: Statement) -> None:
        self.statement = statement


def _capture(statement: Statement) -> None:
    raise _Captured(statement)


def request_of(queryset: Offered, counting: bool) -> Request:
    """What the queryset's rows or its count come to, without running them."""
    plain = queryset._in_mode("")
    try:
        compilers.offering(
            plain.model,
            None if counting else plain.query,
            _capture,
            plain.count if counting else plain._iterate_all,
        )
    except _Captured as captured:
        return captured.statement.request(any_order=False)
    raise unsupported("a queryset that reads in its own way")


def explain_plan(queryset: Offered, request: Request) -> str:
    """The plan, given a healthy mirror and few enough rows. Raises NotServed if there is none."""
    mirror = locate(declaration_of(queryset.model), database_of(connections[mirror_alias(queryset)]))
    refuse_unfit(mirror)
    return plan_for(mirror, request.shape).explain(Binding(request.values))


def run_unannounced(queryset: Offered, request: Request) -> tuple[str, Sequence[Row]]:
    """The plan and its rows, from Redis only, and unheard by signals."""
    plan, binding = readable_plan(request, mirror_alias(queryset)), Binding(request.values, wait=True)
    rows = steps.drive(executor.run(plan, binding, request, queryset.db))
    return plan.explain(binding), rows


def explain(queryset: Offered) -> str:
    try:
        request = request_of(queryset, counting=False)
        explain_plan(queryset, request)  # first, because a fault of the query outlasts any other
        return f"Redis: {run_unannounced(queryset, request)[0]}."
    except NotServed as refusal:
        return f"SQL: {refusal}"
