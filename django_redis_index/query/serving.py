"""Answers a read from Redis or else from SQL, and tells whoever listens."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from django.db.models import Model

from django_redis_index import signals
from django_redis_index._logging import report
from django_redis_index._orm import compilers, lazy_query, querysets, shapes
from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.querysets import BaseQuerySet
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import AboutTheQuery, NoIndex, NotServed, Unsupported, unsupported
from django_redis_index.query import fallback
from django_redis_index.query.execution import asking, executor, steps
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning.plan import Binding, Plan, Project
from django_redis_index.query.planning.planner import declaration_of, plan_for
from django_redis_index.schema import registry
from django_redis_index.sync import trimming
from django_redis_index.sync.mirror import write_alias

T = TypeVar("T")
M = TypeVar("M", bound=Model)
Offered = BaseQuerySet[Any]
Answer = tuple[Plan, Sequence[Row]]


def readable_plan(request: Request, alias: str) -> Plan:
    """The plan, if this connection may read every mirror in it."""
    shape = request.shape
    plan = plan_for(asking.readable(declaration_of(shape.model), alias), shape)
    for other in plan.others:
        if asking.readable(declaration_of(other.declaration.model), alias) is not other:
            plan_for.cache_clear()  # a related table has changed, or this is another tenant's
            return readable_plan(request, alias)
    return plan


def from_redis(
    queryset: Offered, request: Request, using: str, planner: Callable[[Request, str], Plan] = readable_plan
) -> Steps[Answer]:
    started, alias = perf_counter(), mirror_alias(queryset)
    plan, binding = planner(request, alias), Binding(request.values, queryset._redis == "required")
    rows = yield from executor.run(plan, binding, request, using)
    if signals.read_served.receivers:
        _announce(queryset, alias, started, partial(plan.explain, binding))
    return plan, rows


def _announce(queryset: Offered, alias: str, started: float, explain: Callable[[], str]) -> None:
    details = {"duration": perf_counter() - started, "plan": explain()}
    signals.read_served.send_robust(queryset.model, queryset=queryset, using=alias, **details)


def mirror_alias(queryset: Offered) -> str:
    return write_alias(queryset.model, *querysets.routing(queryset))


def from_sql(queryset: Offered, refusal: NotServed, started: float, by_sql: Callable[[], T]) -> T:
    if queryset._redis == "required":
        raise refusal
    steps.before_sql()
    result, model, (code, reason, hint) = by_sql(), queryset.model, refusal.args
    if declaration := registry.find(model):
        trimming.after_fallback(declaration, mirror_alias(queryset), refusal)
    level = logging.INFO if isinstance(refusal, AboutTheQuery) else logging.DEBUG
    report((model, reason), "SQL answered a read of %s. %s %s", model._meta.label, reason, hint, level=level)
    if signals.read_fell_back.receivers:
        details = {"code": code, "reason": reason, "hint": hint, "duration": perf_counter() - started}
        signals.read_fell_back.send_robust(model, queryset=queryset, using=queryset.db, **details)
    return result


def offer(queryset: Offered, read: Callable[[], T], single: bool = False) -> T:
    """Let Django run `read`, and answer its statement. `single`: that is a count or the like."""
    query = None if single else queryset.query
    return compilers.offering(queryset.model, query, partial(_answer, queryset, None, perf_counter()), read)


def _answer(queryset: Offered, refusal: NotServed | None, started: float, statement: Statement) -> object:
    if refusal is None:
        if statement.needs_no_database():
            _announce(queryset, mirror_alias(queryset), started, lambda: "no row can match")
            return statement.by_sql()
        try:
            if not statement.single and queryset._has_foreign_values():
                raise unsupported("a queryset that builds its values in its own way")
            request = statement.request(queryset._any_order)
            plan, rows = steps.run(from_redis(queryset, request, statement.using))
        except NotServed as error:
            refusal = error
        else:
            if type(plan.root) is Project and request.shape.question == "values":
                rows = [row[: len(plan.root.loader.columns)] for row in rows]
            return statement.answer(rows, plan.selection)
    return from_sql(queryset, refusal, started, partial(_by_sql, queryset, refusal, statement))


def _by_sql(queryset: Offered, refusal: NotServed, statement: Statement) -> object:
    """Ties go as in Redis wherever the query has an order, or Redis might answer the next time."""
    never_served = isinstance(refusal, Unsupported | NoIndex)
    if statement.single or queryset._any_order or (never_served and not shapes.ordering(statement.query)):
        return statement.by_sql()
    return statement.by_sql(fallback.with_ties_broken(statement.query, statement.using))


def results(queryset: Offered) -> list[Any]:
    started, request = perf_counter(), queryset._lazy_request()
    if request is None:
        return offer(queryset, queryset._iterate_all)
    try:
        return _lazy_results(queryset, request)
    except NotServed as refusal:
        return _refused(queryset, refusal, started)


def only_instance(queryset: BaseQuerySet[M], request: Request, lookups: dict[str, object]) -> M:
    """What `get(**lookups)` does, without its three clones."""
    started = perf_counter()

    try:
        heard = queryset._for_get(lookups) if signals.read_served.receivers else queryset
        found: list[M] = _lazy_results(heard, request)
    except NotServed as refusal:
        found = _refused(queryset._for_get(lookups).order_by()[: request.stop], refusal, started)
    if len(found) != 1:
        raise querysets.get_error(queryset.model, len(found))
    return found[0]


def _refused(queryset: Offered, refusal: NotServed, started: float) -> list[Any]:
    answer = partial(_answer, queryset, refusal, started)
    return compilers.offering(queryset.model, queryset.query, answer, queryset._iterate_all)


def _lazy_results(queryset: Offered, request: Request) -> list[Any]:
    """The way past `Query` and the compiler, for a request that needed neither."""
    using = queryset.db
    plan, rows = steps.run(from_redis(queryset, request, using))
    assert type(plan.root) is Project
    return queryset._made_of(rows, plan.root.loader.names, using)


def count(queryset: Offered, by_django: Callable[[], int]) -> int:
    request = lazy_query.request_of(queryset.query, "count")
    if request is None:
        return offer(queryset, by_django, single=True)
    started = perf_counter()
    try:
        return int(steps.run(from_redis(queryset, request, queryset.db))[1][0][0])
    except NotServed as refusal:
        return from_sql(queryset, refusal, started, by_django)
