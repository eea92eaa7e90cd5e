"""Who would answer a query, and by which plan."""

from collections.abc import Sequence
from contextlib import suppress

from django.core.exceptions import EmptyResultSet
from django.db import connections

from django_redis_index import conf
from django_redis_index._orm import compilers
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import AboutTheQuery, NotServed
from django_redis_index.query import guard, local_cache, shared_cache
from django_redis_index.query.execution import executor, steps
from django_redis_index.query.planning.plan import Binding
from django_redis_index.query.planning.planner import plan_for
from django_redis_index.query.reads import CompiledRead, Marked, PlainRead, mirror_alias
from django_redis_index.query.scope import Scope, current_scope
from django_redis_index.query.verifying import quarantine
from django_redis_index.query.visibility import readable_plan
from django_redis_index.schema.registry import declaration_of
from django_redis_index.sync.mirror import locate
from django_redis_index.sync.rebuild import refuse_unfit


def request_of(queryset: Marked, counting: bool) -> Request:
    plain = not queryset._redis and current_scope() is not None
    return compilers.statement_of(queryset._in_mode(""), counting).request(plain=plain)


def explain_plan(queryset: Marked, request: Request, small: bool = False) -> str:
    """The plan, given a healthy mirror and few enough rows. Raises NotServed if there is none."""
    mirror = locate(declaration_of(queryset.model), database_of(connections[mirror_alias(queryset)]))
    refuse_unfit(mirror)
    return plan_for(mirror, request.shape).explain(Binding(request.values, small=small))


def run_unannounced(queryset: Marked, request: Request) -> tuple[str, Sequence[Row]]:
    """The plan and its rows, from Redis only, and unheard by signals."""
    plan = readable_plan(request, mirror_alias(queryset), queryset.db)
    binding = Binding(request.values, wait=True)
    rows = steps.drive(executor.run(plan, binding, request, queryset.db))
    return plan.explain(binding), rows


def explain(queryset: Marked) -> str:
    found = _explain(queryset)
    return f"{found}\nWhile SHADOW is on, SQL answers all the same." if conf.in_shadow() else found


def _require_trusted(queryset: Marked) -> None:
    """Raises NotServed if its shape has differed from SQL."""
    read = CompiledRead(queryset, compilers.statement_of(queryset._in_mode(""), counting=False))
    with suppress(AboutTheQuery, EmptyResultSet):
        guard.check(read)
        if read.mirrors:
            steps.drive(quarantine.refresh())
            quarantine.check(read)


def _explain(queryset: Marked) -> str:
    refusal = None
    try:
        request = request_of(queryset, counting=False)
        explain_plan(queryset, request, small=True)  # first, because a fault of the query outlasts any other
        _require_trusted(queryset)
        found = f"Redis: {run_unannounced(queryset, request)[0]}."
    except NotServed as error:
        found, refusal = f"SQL: {error}", error
    if not (scope := current_scope()) or not isinstance(refusal, AboutTheQuery | None):
        return found
    try:
        source = _source_in(scope, queryset, refusal)
    except EmptyResultSet:
        return found
    except NotServed as further:
        return f"{found}\n{further.reason}" if refusal else f"SQL: {further}"
    return {
        "memory": f"Memory: this process has the answer already. Otherwise {found}",
        "remembered": f"Remembered: Redis has the answer that SQL gave before. Otherwise {found}",
        "sql": f"{found}\nIts answer is then cached." if refusal else "SQL: a column is kept out of Redis.",
    }.get(source, found)


def _source_in(scope: Scope, queryset: Marked, refusal: NotServed | None) -> str:
    """Who would answer now. Raises NotServed if SQL would, and its answer would not be cached."""
    if queryset._redis and not refusal:
        return "indexes"
    statement = compilers.statement_of(queryset._in_mode(""), counting=False)
    read = (
        CompiledRead(queryset, statement) if queryset._redis else PlainRead(scope, queryset.model, statement)
    )
    guard.check(read)
    quarantine.check(read)
    if local_cache.get(read):
        return "memory"
    if not refusal and read.request and not read.plan(read.request).defers:
        return "indexes"
    read.scope, read.refusal = scope, refusal
    return "remembered" if steps.drive(shared_cache.get(read)) else "sql"
