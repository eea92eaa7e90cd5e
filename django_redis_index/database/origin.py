"""Tells two databases of one name apart, so that they share no keys in Redis.

An address will not do: a pooler, a failover or a new host name changes it. So `migrate` draws a token, and
keeps it as the name of an index on the log. There any role can read it, and `flush` leaves it alone.
"""

from collections.abc import Iterable
from secrets import token_hex

from django_redis_index.database.connection import Database
from django_redis_index.database.site import FEED

_PREFIX = "dri_origin_"


def among(index_names: Iterable[str], server: str) -> str | None:
    """Empty for a log that is older than its mark, and so keeps its keys. None until `migrate` has run."""
    marks = [name for name in index_names if name.startswith(_PREFIX)]
    if not marks:
        return None
    token, _, marked_on = min(marks).removeprefix(_PREFIX).partition("_")
    # A dump takes the mark along to another server.
    return token if marked_on == server else f"{token}_{server}"


def read(database: Database, feed_table: str) -> str | None:
    return among(database.index_names(feed_table), database.server())


def mark(database: Database, *, new_log: bool) -> None:
    table = database.quote(FEED)
    if not any(name.startswith(_PREFIX) for name in database.index_names(table)) and database.has_log():
        name = f"{_PREFIX}{token_hex(8) if new_log else ''}_{database.server()}"
        database.change_schema(lambda: database.execute(f"CREATE INDEX {name} ON {table} (paused)"))
