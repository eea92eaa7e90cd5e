"""Answers a `redis_filter()` from Redis, or else from SQL."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from django.db.models import Model

from django_redis_index import signals
from django_redis_index._boundary import contained
from django_redis_index._orm import compilers, lazy_query, orders, querysets
from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.querysets import BaseQuerySet
from django_redis_index._orm.shapes import Request
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import NoIndex, NotServed, Unsupported, unsupported
from django_redis_index.query import fallback, reporting
from django_redis_index.query.execution import asking, executor, steps
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.reporting import Read
from django_redis_index.query.scopes import answering, moments
from django_redis_index.query.scopes.scope import current
from django_redis_index.sync.mirror import write_alias

T = TypeVar("T")
M = TypeVar("M", bound=Model)
Offered = BaseQuerySet[Any]
Answer = tuple[Plan, Sequence[Row]]


def mirror_alias(queryset: Offered) -> str:
    return write_alias(queryset.model, *querysets.routing(queryset))


def read_of(queryset: Offered) -> Read:
    return Read(queryset.model, queryset.db, queryset, alias=mirror_alias(queryset))


def from_redis(
    queryset: Offered,
    read: Read,
    request: Request,
    planner: Callable[[Request, str, str], Plan] = asking.readable_plan,
) -> Steps[Answer]:
    read.shape = None if request.is_large else request.shape
    plan, binding = (
        planner(request, read.alias, read.using),
        Binding(request.values, queryset._redis == "required"),
    )
    read.mirror = plan.mirrors[0]
    if (scope := current()) and scope.open and not binding.wait:
        rows, _ = yield from moments.run(scope.versions, plan, binding, request, read.using)
    else:
        rows = yield from executor.run(plan, binding, request, read.using)
    reporting.from_indexes(read, plan, binding)
    return plan, rows


def leave_to_sql(queryset: Offered, refusal: NotServed) -> None:
    if queryset._redis == "required":
        raise refusal
    steps.before_sql()


def offer(
    queryset: Offered,
    run: Callable[[], T],
    single: bool = False,
    refused: tuple[Read, NotServed] | None = None,
) -> T:
    """Let Django `run` the read, and answer its statement. `single`: that is a count or the like."""
    query = None if single else queryset.query
    answer = partial(_by_sql, queryset, *refused) if refused else partial(_answer, queryset)
    return compilers.offering(queryset.model, query, answer, run)


def _answer(queryset: Offered, statement: Statement) -> object:
    read = Read(queryset.model, statement.using, queryset, statement, alias=mirror_alias(queryset))
    try:
        if not statement.needs_no_database():
            if not statement.single and queryset._has_foreign_values():
                raise unsupported("a queryset that builds its values in its own way")
            plan, rows = steps.run(from_redis(queryset, read, statement.request(queryset._any_order)))
            return statement.answer(plan.loaded(rows, statement.using), plan.selection, loaded=True)
        reporting.from_nowhere(read)
    except Exception as error:
        refusal = fallback.refusal_for(error)
    else:
        return statement.by_sql()
    return _by_sql(queryset, read, refusal, statement)


def order_ties(queryset: Offered, refusal: NotServed, statement: Statement) -> None:
    """Ties go as in Redis wherever the query has an order, or Redis might answer the next time."""
    unordered = isinstance(refusal, Unsupported | NoIndex) and not orders.ordering(statement.query)
    if not (statement.single or queryset._any_order or unordered):
        statement.replace(fallback.with_ties_broken(statement.query, statement.using))


def _by_sql(queryset: Offered, read: Read, refusal: NotServed, statement: Statement) -> object:
    leave_to_sql(queryset, refusal)
    read.queryset, read.statement, read.using, read.sql = queryset, statement, statement.using, None
    contained(order_ties, "The ties of a read were left to the database.")(queryset, refusal, statement)
    if scope := current():
        return answering.remembered(scope, statement, read, refusal)
    return reporting.by_sql(read, refusal, statement.by_sql)


def results(queryset: Offered) -> list[Any]:
    if (request := queryset._lazy_request()) is None:
        return offer(queryset, queryset._iterate_all)
    read = read_of(queryset)
    if isinstance(found := _lazy_results(queryset, read, request), NotServed):
        return offer(queryset, queryset._iterate_all, refused=(read, found))
    return found


def only_instance(queryset: BaseQuerySet[M], request: Request, lookups: dict[str, object]) -> M:
    """What `get(**lookups)` does, without its three clones."""
    read = read_of(queryset._for_get(lookups) if signals.read_served.receivers else queryset)
    found: list[M] | NotServed = _lazy_results(queryset, read, request)
    if isinstance(found, NotServed):
        rows = queryset._for_get(lookups).order_by()[: request.stop]
        found = offer(rows, rows._iterate_all, refused=(read, found))
    if len(found) != 1:
        raise querysets.get_error(queryset.model, len(found))
    return found[0]


def _lazy_results(queryset: Offered, read: Read, request: Request) -> list[Any] | NotServed:
    """The way past `Query` and the compiler, for a request that needed neither."""
    try:
        plan, rows = steps.run(from_redis(queryset, read, request))
        assert plan.loader
        rows = plan.loader(rows, read.using)
    except Exception as error:
        return fallback.refusal_for(error)
    return queryset._made_of(rows, plan.names, read.using)


def count(queryset: Offered, by_django: Callable[[], int]) -> int:
    if (request := lazy_query.request_of(queryset.query, "count")) is None:
        return offer(queryset, by_django, single=True)
    read = read_of(queryset)
    read.sql = lambda: compilers.statement_of(queryset._in_mode(""), counting=True).text()
    try:
        return int(steps.run(from_redis(queryset, read, request))[1][0][0])
    except Exception as error:
        refusal = fallback.refusal_for(error)
    return offer(queryset, by_django, single=True, refused=(read, refusal))
