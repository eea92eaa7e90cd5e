"""Querysets on their way to SQL: the order of their ties, their grouping, and their text."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import QuerySet
from django.db.models.expressions import Col
from django.db.models.sql import Query
from django.db.models.sql.where import AND, NothingNode, WhereNode

from django_redis_index._orm.orders import ordering
from django_redis_index.columns.codecs import ModelField


def break_ties(query: Query, terms: Sequence[Any]) -> None:
    """Order by `terms` after the query's own terms, in the direction of the last. Slices stay."""
    own = ordering(query)
    if "?" not in own and not (query.combinator or query.extra_order_by or query.distinct_fields):
        query.order_by = (*own, *terms)


def ends_descending(query: Query) -> bool:
    last = (ordering(query) or ("",))[-1]
    return last.startswith("-") if isinstance(last, str) else getattr(last, "descending", False)


def has_one_result_per_row(query: Query) -> bool:
    """Whether ordering by the pk leaves the results themselves unchanged."""
    return query.group_by is None and (query.default_cols or not query.distinct)


def select_sql(
    queryset: "QuerySet[Any, Any]", connection: BaseDatabaseWrapper
) -> tuple[str, tuple[Any, ...]]:
    sql, params = queryset.query.get_compiler(connection=connection).as_sql()
    return sql, tuple(params)


def grouped_field(query: Query) -> tuple[str, ModelField] | None:
    """The name and field of `values(name).annotate(...)`."""
    if isinstance(query.group_by, tuple) and len(query.values_select) == len(query.select) == 1:
        return (query.values_select[0], query.select[0].target) if type(query.select[0]) is Col else None
    return None


def groupable(queryset: "QuerySet[Any, Any]") -> "QuerySet[Any, Any]":
    """The same rows, without the order, `distinct()` or aggregates that would change a GROUP BY."""
    query = queryset.query
    if not query.distinct and query.group_by is None:
        return queryset.order_by() if query.standard_ordering else queryset.order_by().reverse()
    keys = queryset if query.distinct_fields else queryset.order_by()
    return QuerySet(queryset.model, using=queryset.db).filter(pk__in=keys.values("pk")).order_by()


def merges_rows(query: Query) -> bool:
    """Whether a result may stand for several rows: `values()` with `distinct()` or with an aggregate."""
    return not query.default_cols and (query.distinct or query.group_by is not None)


def all_of(node: object) -> Iterator[Any]:
    """The parts of a condition that must all hold."""
    waiting = [node]
    while waiting:
        part = waiting.pop()
        if type(part) is WhereNode and part.connector == AND and not part.negated:
            waiting += reversed(part.children)
        else:
            yield part


def may_be_empty(node: object) -> bool:
    """Whether a condition has a part that Django may find to match no row, without asking the database."""
    waiting: list[Any] = [node]
    while waiting:
        part = waiting.pop()
        if children := getattr(part, "children", None):
            waiting += children
        elif getattr(part, "lookup_name", "") != "in":
            if type(part) is NothingNode:
                return True
        elif isinstance(part.rhs, Query):
            waiting.append(part.rhs.where)
        elif isinstance(part.rhs, list | tuple) and all(each is None for each in part.rhs):
            return True
    return False
