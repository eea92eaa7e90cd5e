"""Finds the `Database` of a Django connection."""

from typing import Any

from django.utils.connection import ConnectionProxy

from django_redis_index._orm import connections as orm
from django_redis_index.database.connection import Database
from django_redis_index.database.mysql import MySQL
from django_redis_index.database.postgresql import PostgreSQL
from django_redis_index.database.sqlite import SQLite
from django_redis_index.exceptions import DatabaseUnfit

# By vendor, not by engine, so that backends which wrap Django's work too.
VENDORS: dict[str, type[Database]] = {"sqlite": SQLite, "postgresql": PostgreSQL, "mysql": MySQL}


def database_of(connection: Any) -> Database:
    database: Database | None = getattr(connection, "_redis_index_database", None)
    if database is None or database.connection is not connection:
        if isinstance(connection, ConnectionProxy):  # a site may compile a query with one
            return database_of(orm.behind(connection))
        if connection.vendor not in VENDORS:
            raise DatabaseUnfit(f"The database {connection.alias!r} is not SQLite, PostgreSQL or MySQL.")
        database = connection._redis_index_database = VENDORS[connection.vendor](connection)
    return database
