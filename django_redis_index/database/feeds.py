"""The feeds of a database by name, including those that no declaration in this code claims."""

import json

from django_redis_index.database.base import BATCH, CHANGE, FEED, Database, trigger_prefix

DDL_PATIENCE = 10.0


def tables_by_feed(database: Database) -> dict[str, list[str]]:
    if not database.has_log():
        return {}
    rows = database.execute(f"SELECT name, tables FROM {database.quote(FEED)} ORDER BY name")
    return {name: json.loads(tables) for name, tables in rows}


def pause(database: Database, feed: str) -> None:
    """Drop the feed's triggers, and keep readers from putting them back."""
    with database.patience(DDL_PATIENCE):
        database.execute(f"UPDATE {database.quote(FEED)} SET paused = %s WHERE name = %s", [True, feed])
        database.drop_triggers(trigger_prefix(feed))


def remove(database: Database, feed: str) -> None:
    pause(database, feed)
    with database.transaction():
        for table, column in ((CHANGE, "feed"), (BATCH, "feed"), (FEED, "name")):
            database.execute(f"DELETE FROM {database.quote(table)} WHERE {column} = %s", [feed])
