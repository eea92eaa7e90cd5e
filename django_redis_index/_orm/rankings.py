"""A queryset's rows, in a form that can be grouped."""

from typing import Any

from django.db.models import QuerySet


def groupable(queryset: Any) -> Any:
    """The same rows, without the order, `distinct()` or aggregates that would change a GROUP BY."""
    query = queryset.query
    if not query.distinct and query.group_by is None:
        return queryset.order_by() if query.standard_ordering else queryset.order_by().reverse()
    keys = queryset if query.distinct_fields else queryset.order_by()
    return QuerySet(queryset.model, using=queryset.db).filter(pk__in=keys.values("pk")).order_by()


def is_unfiltered(queryset: Any) -> bool:
    """True only if it certainly has every row. It does not build the `Query` to find out."""
    short = queryset._shorthand
    return bool(not short.tests if short else queryset._untouched)


def merges_rows(queryset: Any) -> bool:
    """Whether a result may stand for several rows: `values()` with `distinct()` or with an aggregate."""
    if queryset._shorthand or queryset._untouched:
        return False
    query = queryset.query
    return not query.default_cols and (query.distinct or query.group_by is not None)
