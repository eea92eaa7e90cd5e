"""Has SQL break the ties of a `redis_filter()` as Redis does, so that pages line up whoever answers."""

from contextlib import suppress
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.db.models import CharField, F, Func, Min, OrderBy
from django.db.models.functions import Cast, Collate
from django.db.models.sql import Query

from django_redis_index import conf
from django_redis_index._orm import orders, sql_queries
from django_redis_index._orm.compilers import Statement
from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.database.vendors import VENDORS, database_of
from django_redis_index.exceptions import AboutTheQuery, NoIndex, NotServed, Unsupported
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import locate, primary


def order(statement: Statement, refusal: NotServed) -> None:
    """Ties go as in Redis wherever the query has an order, or Redis might answer the next time."""
    if not statement.single and (orders.ordering(statement.query) or _may_be_served(statement, refusal)):
        statement.replace(with_ties_broken(statement.query, statement.using))


def _may_be_served(statement: Statement, refusal: NotServed) -> bool:
    if not conf.settings().shadow:
        return not isinstance(refusal, Unsupported | NoIndex)
    # A read that takes no part is never planned, and must get the same rows as one that does.
    try:
        statement.request()
    except AboutTheQuery:
        return False
    return True


def _bytewise(name: str, field: ModelField, using: str) -> Any:
    connection: Any = connections[using]
    if kind_of(field) == "uuid" and connection.vendor == "mysql" and connection.mysql_is_mariadb:
        return Cast(name, CharField())  # its own UUID type sorts by the groups, from the last
    if kind_of(field) != "text" or connection.vendor not in VENDORS or _sorts_by_bytes(field, using):
        return F(name)
    if connection.vendor == "mysql":  # its collations each belong to one character set
        return Func(name, template="CAST(%(expressions)s AS BINARY)")
    return Collate(name, database_of(connection).binary_collation)


def _sorts_by_bytes(field: ModelField, using: str) -> bool:
    """Naming a collation keeps the database from using the column's index, so it is left out if it can be."""
    with suppress(NotServed, SynchronousOnlyOperation):
        if declaration := registry.find(field.model):
            return (
                locate(declaration, database_of(connections[primary(using)]))
                .layout.column(field)
                .codec.ordered
            )
    return False


def by_value(name: str, field: ModelField, using: str) -> OrderBy:
    """The order of tied groups. As an aggregate, a collation cannot split a group."""
    value = _bytewise(name, field, using)
    return OrderBy(value if isinstance(value, F) else Min(value), nulls_first=True)


def with_ties_broken(query: Query, using: str) -> Query:
    query = query.clone()
    if sql_queries.has_one_result_per_row(query):
        descending, fields = sql_queries.ends_descending(query), query.get_meta().pk_fields
        terms = [
            F(each.attname) if query.distinct else _bytewise(each.attname, each, using) for each in fields
        ]
        sql_queries.break_ties(query, [OrderBy(term, descending=descending) for term in terms])
    elif (
        (grouped := sql_queries.grouped_field(query)) and not query.distinct and kind_of(grouped[1]) != "json"
    ):
        term = by_value(*grouped, using)
        sql_queries.break_ties(query, [term if query.standard_ordering else term.reverse_ordering()])
    return query
