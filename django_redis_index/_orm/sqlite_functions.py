"""The functions that Django gives each SQLite connection."""

import sqlite3
from contextlib import closing

from django.db.backends.sqlite3._functions import register  # type: ignore[import-untyped]


def stock_functions(listing: str) -> set[tuple[object, ...]]:
    """What `listing` selects on a connection to which no project has added a function."""
    with closing(sqlite3.connect(":memory:")) as connection:
        register(connection)
        return set(connection.execute(listing))
