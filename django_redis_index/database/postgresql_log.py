"""Reading PostgreSQL's log without walking over rows that are dead or not yet committed.

Each change names the transaction that wrote it, and each feed the one below which all is sealed. That note
counts only while the feed's row is the very one that the sealer wrote, since a restored dump has other ids.
"""

from collections import defaultdict
from collections.abc import Mapping

from django_redis_index.database.connection import Database, Polled, Unsealed
from django_redis_index.database.site import CHANGE, FEED, Site
from django_redis_index.schema.declaration import Declaration

_OLDEST_OPEN = "pg_snapshot_xmin(pg_current_snapshot())::text::bigint"
_SEALED_BELOW = "CASE WHEN xmin = sealer THEN sealed_below ELSE 0 END"
_NOTE = ", sealer = pg_current_xact_id()::xid, sealed_below = "
UNSEALED = Unsealed(
    f"{_SEALED_BELOW}, {_OLDEST_OPEN}", "AND writer >= {0} ORDER BY writer", _NOTE + "{1}", _NOTE + "{0}"
)
_ON_TRUNCATE = 32  # one such trigger stands for all that share its function

# The oldest open transaction, as a long job's is, is stepped over. xmin moves when a catalogue row does.
_POLL = f"""
SELECT name, last_batch, token, paused, ARRAY(
    SELECT concat(id, ' ', row_key)
    FROM (VALUES ({_SEALED_BELOW}, {_OLDEST_OPEN} - 1),
                 ({_OLDEST_OPEN} + 1, {2**63 - 1})) AS span (low, high),
    LATERAL (SELECT id, row_key FROM {{changes}} WHERE feed = name AND writer BETWEEN low AND high
             ORDER BY writer LIMIT {{limit}}) AS first)
FROM {{feeds}} WHERE name = ANY (%s::text[]) AND current_setting('transaction_isolation') = 'read committed'
UNION ALL
SELECT name, NULL, concat({{timeline}}, (SELECT xmin FROM pg_class WHERE oid = relation),
    ARRAY(SELECT concat(t.xmin, CASE WHEN tgtype & {_ON_TRUNCATE} > 0 THEN (
              SELECT concat(p.xmin, has_table_privilege(proowner, (SELECT to_regclass(%s)), 'INSERT'))
              FROM pg_proc p WHERE p.oid = tgfoid) END)
          FROM pg_trigger t WHERE tgrelid = relation),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = relation AND attnum > 0),
    ARRAY(SELECT xmin FROM pg_index WHERE indrelid = relation)), NULL, NULL
FROM {{tables}}
"""
_TABLES = "unnest(%s::text[]) name, to_regclass(name) relation"
# pg_partition_tree() would wait for the partitions' locks.
_WITH_PARTITIONS = f"""(
    WITH RECURSIVE tree AS (
        SELECT name, relation::oid FROM {_TABLES}
        UNION ALL SELECT name, inhrelid FROM tree JOIN pg_inherits ON inhparent = relation)
    TABLE tree) AS tree"""


def poll(database: Database, feeds: Mapping[str, tuple[Site, Declaration]], limit: int) -> dict[str, Polled]:
    first = next(iter(feeds.values()))[0]
    tables = {
        feed: [site.tables[table] for table in (CHANGE, *(each.table for each in declaration.sources))]
        for feed, (site, declaration) in feeds.items()
    }
    partitioned = any("partitioned" in site.shapes.values() for site, _ in feeds.values())
    sql = _POLL.format(
        feeds=first.tables[FEED].replace("%", "%%"),
        changes=first.tables[CHANGE].replace("%", "%%"),
        limit=limit,
        timeline=first.timeline_sql,
        tables=_WITH_PARTITIONS if partitioned else _TABLES,
    )
    named = list({name for names in tables.values() for name in names})
    rows = database.execute(sql, [list(feeds), first.tables[CHANGE], named])
    catalogue = defaultdict(list)
    for name, number, text, _, _ in rows:
        if number is None:
            catalogue[name].append(text)
    return {
        feed: Polled(
            number,
            token,
            paused,
            " ".join([text for name in tables[feed] for text in sorted(catalogue[name])]),
            [(int(id), keys or None) for id, _, keys in (change.partition(" ") for change in changes)],
        )
        for feed, number, token, paused, changes in rows
        if number is not None
    }


def prepare(database: Database, site: Site) -> None:
    """The models lack these columns, because no other database has a use or a type for them."""
    feeds, changes = site.tables[FEED], site.tables[CHANGE]
    listed = "SELECT 1 FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attname = 'writer'"

    def add() -> None:
        database.execute(f"LOCK TABLE {feeds}, {changes}")
        if not database.execute(listed, [changes]):
            database.execute(f"ALTER TABLE {feeds} ADD sealed_below bigint, ADD sealer xid")
            database.execute(f"ALTER TABLE {changes} ADD writer bigint NOT NULL DEFAULT 0")
            database.execute(
                f"ALTER TABLE {changes} ALTER writer SET DEFAULT pg_current_xact_id()::text::bigint"
            )
            database.execute(f"CREATE INDEX ON {changes} (feed, writer)")

    if not database.execute(listed, [changes]):
        database.change_schema(add)
