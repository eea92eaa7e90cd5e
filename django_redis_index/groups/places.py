"""Which databases a cached value belongs to, and whether their transactions allow caching it."""

from functools import lru_cache
from typing import Any

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.capture.writes import writes_of
from django_redis_index.database.connection import Database
from django_redis_index.database.vendors import VENDORS, database_of
from django_redis_index.exceptions import DatabaseUnfit, InTransaction, NotServed
from django_redis_index.following.tenants import home
from django_redis_index.models import Feed
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.transport import transport
from django_redis_index.sync.mirror import key_base, locate

#: Never mirrored. Locating any table tells the server's default isolation.
_ANY_TABLE = Declaration(Feed, {}, group="probe")


def base_of(name: str) -> str:
    transport()  # raises if the package is switched off
    alias = home()
    return _base(name, alias, connections.settings[alias]["NAME"])


@owned
@lru_cache(maxsize=1024)
def _base(name: str, alias: str, database: object) -> str:
    # With no schema: tenants have their own entries, but a shared table must expire those of them all.
    return key_base(f"@{name}", database_of(connections[alias]), "", None)


def origin_of(database: Database) -> list[str]:
    """What keeps the entries of two sites apart. They share expiries, which is safe and needs no query."""
    try:
        origin = locate(_ANY_TABLE, database).site.origin
    except (NotServed, AssertionError):  # it is not migrated, or a SimpleTestCase forbids queries
        origin = None
    except Error as error:
        raise DatabaseUnfit(f"The database failed: {error}") from error
    return [origin] if origin else []


def open_transactions() -> list[Any]:
    """This thread's connections that are inside one."""
    return [
        each
        for each in connections.all(initialized_only=True)
        if each.vendor in VENDORS and writes_of(each).database.in_transaction()
    ]


def require_no_open_cursor() -> None:
    """On SQLite, an unfinished `iterator()` keeps its connection on the snapshot that it began with."""
    for connection in connections.all(initialized_only=True):
        if connection.vendor in VENDORS and connection.connection is not None:
            database = writes_of(connection).database
            if not (database.in_transaction() or database.sees_only_commits()):
                raise InTransaction("An open iterator() keeps this connection on a snapshot.")


def require_commits_only(connection: BaseDatabaseWrapper) -> None:
    """Refuse a transaction in which a computation would see something else than what is committed now."""
    writes = writes_of(connection)
    if orm.in_test_case(connection) or connection.needs_rollback:
        raise InTransaction("This transaction will never commit.")
    if writes.wrote:
        writes.settle()  # forgets the writes of an earlier transaction that was rolled back
    if writes.wrote:
        raise InTransaction("This transaction has written rows that others cannot see yet.")
    if writes.database.keeps_snapshot(locate(_ANY_TABLE, writes.database).site):
        raise InTransaction("This transaction reads from a snapshot.")
