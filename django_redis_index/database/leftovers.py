"""Lets the log's migration run again after a failure that left its tables behind, but no record of it."""

import re
from contextlib import closing

from django_redis_index._orm import connections as orm
from django_redis_index.database.connection import Database
from django_redis_index.database.site import BATCH, CHANGE, FEED

_LOG = f'["`](?P<table>{FEED}|{CHANGE}|{BATCH})["`]'
_NAME = '["`](?P<name>\\w+)["`]'
_TABLE = re.compile(f"CREATE TABLE {_LOG}")
_PARTS = [
    re.compile(f"CREATE INDEX {_NAME} ON {_LOG}"),
    re.compile(f"ALTER TABLE {_LOG} ADD CONSTRAINT {_NAME}"),
]


def still_to_run(database: Database, sql: str) -> str | None:
    """The statement, changed so that it accepts what is there. None if its work has been done."""
    if _TABLE.match(sql):
        return sql.replace("TABLE", "TABLE IF NOT EXISTS", 1)
    for match in filter(None, (each.match(sql) for each in _PARTS)):
        with closing(orm.driver_cursor(database.connection)) as cursor:
            if match["name"] in database.connection.introspection.get_constraints(cursor, match["table"]):
                return None
    return sql
