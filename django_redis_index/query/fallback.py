"""The same query for SQL, with ties in the order that Redis gives them, so that pages line up."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.db.models import CharField, F, Func, Min, OrderBy
from django.db.models.functions import Cast, Collate

from django_redis_index._orm import queries
from django_redis_index.database.vendors import VENDORS, database_of
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.codecs import kind_of
from django_redis_index.sync.mirror import locate, primary


def as_sql(queryset: Any) -> Any:
    return queryset._copy(_redis="")


def is_sliced(queryset: Any) -> bool:
    short = queryset._shorthand
    return short.stop is not None if short else not queryset._untouched and queryset.query.is_sliced


def _bytewise(name: str, field: Any, using: str) -> Any:
    connection: Any = connections[using]
    if kind_of(field) == "uuid" and connection.vendor == "mysql" and connection.mysql_is_mariadb:
        return Cast(name, CharField())  # its own UUID type sorts by the groups, from the last
    if kind_of(field) != "text" or connection.vendor not in VENDORS or _sorts_by_bytes(field, using):
        return F(name)
    if connection.vendor == "mysql":  # its collations each belong to one character set
        return Func(name, template="CAST(%(expressions)s AS BINARY)")
    return Collate(name, database_of(connection).binary_collation)


def _sorts_by_bytes(field: Any, using: str) -> bool:
    """Naming a collation keeps the database from using the column's index, so it is left out if it can be."""
    with suppress(NotServed, SynchronousOnlyOperation):
        if declaration := registry.find(field.model):
            return (
                locate(declaration, database_of(connections[primary(using)]))
                .layout.column(field)
                .codec.ordered
            )
    return False


def by_value(name: str, field: Any, using: str) -> OrderBy:
    """The order of tied groups. As an aggregate, a collation cannot split a group."""
    value = _bytewise(name, field, using)
    return OrderBy(value if isinstance(value, F) else Min(value), nulls_first=True)


def with_ties_broken(queryset: Any) -> Any:
    plain = as_sql(queryset)
    query, using = plain.query, plain.db
    if queryset._any_order:
        return plain
    if queries.has_one_result_per_row(query):
        descending, fields = queries.ends_descending(query), queryset.model._meta.pk_fields
        terms = [
            F(each.attname) if query.distinct else _bytewise(each.attname, each, using) for each in fields
        ]
        queries.break_ties(query, [OrderBy(term, descending=descending) for term in terms])
    elif (grouped := queries.grouped_field(query)) and not query.distinct and kind_of(grouped[1]) != "json":
        term = by_value(*grouped, using)
        queries.break_ties(query, [term if query.standard_ordering else term.reverse_ordering()])
    return plain
