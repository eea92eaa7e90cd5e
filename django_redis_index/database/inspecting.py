"""Finds a declaration's tables in the catalogue."""

from django_redis_index.database.connection import Database
from django_redis_index.database.site import Site
from django_redis_index.schema.declaration import Declaration


def site_of(database: Database, declaration: Declaration, *, afresh: bool) -> Site | None:
    """None while one of its tables is missing. Without `afresh`, a recent look at the catalogue will do."""
    return database.inspect(declaration)


def forget() -> None:
    """The tables may have changed, as in a migration."""
