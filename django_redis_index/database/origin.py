"""Tells two databases of one name apart, so that they share no keys in Redis.

An address will not do: a pooler, a failover or a new host name changes it. So `migrate` draws a token, and
keeps it as the name of an index on the log. There any role can read it, and `flush` leaves it alone.
"""

from secrets import token_hex

from django_redis_index.database.connection import Database
from django_redis_index.database.site import FEED

_PREFIX = "dri_origin_"


def read(database: Database, feed_table: str) -> str | None:
    """Empty for a log that is older than its mark, and so keeps its keys. None until `migrate` has run."""
    marks = [name for name in database.index_names(feed_table) if name.startswith(_PREFIX)]
    if not marks:
        return None
    token, _, server = min(marks).removeprefix(_PREFIX).partition("_")
    # A dump takes the mark along to another server.
    return token if server == (current := database.server()) else f"{token}_{current}"


def mark(database: Database, *, new_log: bool) -> None:
    table = database.quote(FEED)
    if database.has_log() and read(database, table) is None:
        name = f"{_PREFIX}{token_hex(8) if new_log else ''}_{database.server()}"
        database.change_schema(lambda: database.execute(f"CREATE INDEX {name} ON {table} (paused)"))
