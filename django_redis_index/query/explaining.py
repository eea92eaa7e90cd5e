"""Who would answer a query, and by which plan."""

from collections.abc import Sequence

from django.db import connections

from django_redis_index._orm import compilers
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import AboutTheQuery, NotServed
from django_redis_index.query import serving
from django_redis_index.query.execution import executor, steps
from django_redis_index.query.execution.asking import readable_plan
from django_redis_index.query.planning.plan import Binding
from django_redis_index.query.planning.planner import declaration_of, plan_for
from django_redis_index.query.scopes import answering
from django_redis_index.query.scopes.scope import current
from django_redis_index.query.serving import Offered, mirror_alias
from django_redis_index.sync.mirror import locate
from django_redis_index.sync.rebuild import refuse_unfit


def request_of(queryset: Offered, counting: bool) -> Request:
    plain = not queryset._redis and current() is not None
    return compilers.statement_of(queryset._in_mode(""), counting).request(plain=plain)


def explain_plan(queryset: Offered, request: Request, small: bool = False) -> str:
    """The plan, given a healthy mirror and few enough rows. Raises NotServed if there is none."""
    mirror = locate(declaration_of(queryset.model), database_of(connections[mirror_alias(queryset)]))
    refuse_unfit(mirror)
    return plan_for(mirror, request.shape).explain(Binding(request.values, small=small))


def run_unannounced(queryset: Offered, request: Request) -> tuple[str, Sequence[Row]]:
    """The plan and its rows, from Redis only, and unheard by signals."""
    plan = readable_plan(request, mirror_alias(queryset), queryset.db)
    binding = Binding(request.values, wait=True)
    rows = steps.drive(executor.run(plan, binding, request, queryset.db))
    return plan.explain(binding), rows


def explain(queryset: Offered) -> str:
    refusal = None
    try:
        request = request_of(queryset, counting=False)
        explain_plan(queryset, request, small=True)  # first, because a fault of the query outlasts any other
        found = f"Redis: {run_unannounced(queryset, request)[0]}."
    except NotServed as error:
        found, refusal = f"SQL: {error}", error
    if not (scope := current()) or not isinstance(refusal, AboutTheQuery | None):
        return found
    try:
        statement = compilers.statement_of(queryset._in_mode(""), counting=False)
        if queryset._redis and refusal:
            serving.order_ties(queryset, refusal, statement)
        source = answering.source_of(scope, statement, plain=not queryset._redis, indexed=not refusal)
    except NotServed as further:
        return f"{found}\n{further.reason}" if refusal else f"SQL: {further}"
    return {
        "memory": f"Memory: this process has the answer already. Otherwise {found}",
        "remembered": f"Remembered: Redis has the answer that SQL gave before. Otherwise {found}",
        "sql": f"{found}\nIts answer is then remembered."
        if refusal
        else "SQL: a column is kept out of Redis.",
    }.get(source, found)
