"""Reading PostgreSQL's log without walking over rows that are dead or not yet committed.

Each change names the transaction that wrote it, and each feed the one below which all is sealed. That note
counts only while the feed's row is the very one that the sealer wrote, since a restored dump has other ids.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial

from django_redis_index._process import owned
from django_redis_index.database.connection import Database, Polled, Unsealed
from django_redis_index.database.site import CHANGE, FEED, Site
from django_redis_index.schema.declaration import Declaration

_OLDEST_OPEN = "(SELECT pg_snapshot_xmin(pg_current_snapshot())::text::bigint)"
_SEALED_BELOW = "CASE WHEN xmin = sealer THEN sealed_below ELSE 0 END"
_NOTE = ", sealer = pg_current_xact_id()::xid, sealed_below = "
UNSEALED = Unsealed(
    f"{_SEALED_BELOW}, {_OLDEST_OPEN}", "AND writer >= {0} ORDER BY writer", _NOTE + "{1}", _NOTE + "{0}"
)
_ON_TRUNCATE = 32  # one such trigger stands for all that share its function

#: From so many feeds on, a poll first asks what has changed at all.
MANY_FEEDS = 64
#: Reading so much of `pg_attribute`, and the rest of the catalogue with it, costs what one table's rows do.
_BYTES_PER_FEED = 16_000

_FIRST = """ARRAY(SELECT concat(id, ' ', row_key) FROM {{changes}}
    WHERE feed = name AND writer BETWEEN {} AND {} ORDER BY writer LIMIT {{limit}})"""
_EARLIER = _FIRST.format("floor", f"{_OLDEST_OPEN} - 1")
_LATER = _FIRST.format(f"{_OLDEST_OPEN} + 1", 2**63 - 1)
_ANY_LATER = "(SELECT pg_snapshot_xmin(s) < pg_snapshot_xmax(s) FROM pg_current_snapshot() s)"
# The oldest open transaction, as a long job's is, is stepped over.
_FEEDS = f"""
SELECT name, last_batch, token, paused, {_EARLIER} || CASE WHEN {_ANY_LATER} THEN {_LATER} END
FROM (SELECT *, {_SEALED_BELOW} AS floor FROM {{feeds}}) AS polled
WHERE name = ANY (%s::text[]) AND current_setting('transaction_isolation') = 'read committed'
"""
# xmin moves when a catalogue row does.
_CATALOGUE = f"""
SELECT name, NULL, concat({{timeline}}, (SELECT xmin FROM pg_class WHERE oid = relation),
    ARRAY(SELECT concat(t.xmin, CASE WHEN tgtype & {_ON_TRUNCATE} > 0 THEN (
              SELECT concat(p.xmin, has_table_privilege(proowner, (SELECT to_regclass(%s)), 'INSERT'))
              FROM pg_proc p WHERE p.oid = tgfoid) END)
          FROM pg_trigger t WHERE tgrelid = relation),
    ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = relation AND attnum > 0),
    ARRAY(SELECT xmin FROM pg_index WHERE indrelid = relation)), NULL, NULL
FROM {{tables}}
"""
# The difference of two ages stays the same, and is far cheaper to get than xmin as a number.
_ROWS = "concat(count(*), ' ', sum(hashint8(age(xmin)::bigint - (SELECT age('3'::xid)))), ' ')"
# Objects that came with the server have oids below 16384. The cast keeps a scan from walking an index.
_WHOLE_CATALOGUE = f"""
SELECT NULL, NULL, concat({{timeline}},
    ARRAY(SELECT xmin FROM pg_namespace),
    (SELECT {_ROWS} FROM pg_class WHERE oid::bigint >= 16384),
    (SELECT {_ROWS} FROM pg_attribute WHERE attnum > 0 AND attrelid::bigint >= 16384),
    (SELECT {_ROWS} FROM pg_index WHERE indrelid::bigint >= 16384),
    (SELECT {_ROWS} FROM pg_trigger),
    ARRAY(SELECT concat({_ROWS}, has_table_privilege(proowner, to_regclass(%s), 'INSERT'))
          FROM pg_proc WHERE oid >= 16384 GROUP BY proowner ORDER BY proowner)), NULL, NULL
"""
# It is the same until some transaction ends. After a crash ids can be given twice, but the WAL has moved.
_WAL = "pg_current_wal_lsn()"
_MOMENT = """
SELECT concat_ws(' ', pg_current_snapshot(), pg_current_xact_id_if_assigned(),
    current_setting('transaction_isolation'), {}, {}), pg_relation_size('pg_attribute')
"""
_TABLES = "unnest(%s::text[]) name, to_regclass(name) relation"
# pg_partition_tree() would wait for the partitions' locks.
_WITH_PARTITIONS = f"""(
    WITH RECURSIVE tree AS (
        SELECT name, relation::oid FROM {_TABLES}
        UNION ALL SELECT name, inhrelid FROM tree JOIN pg_inherits ON inhparent = relation)
    TABLE tree) AS tree"""


@dataclass
class _Look:
    """What a poll has found. For many feeds it is kept, since the next can tell cheaply what still holds."""

    #: By feed: its last batch, token, whether it is paused, and its changes.
    feeds: dict[str, tuple[int, str, bool, list[tuple[int, str | None]]]] = field(default_factory=dict)
    #: By table, a text that changes with its rows in the catalogue. `whole` does with any table's.
    tables: dict[str, str] = field(default_factory=dict)
    whole: str = ""
    #: Whether `whole` was as it had been the time before. It seldom is where temporary tables come and go.
    steady: bool = True
    moment: object = None


_looks: dict[Hashable, _Look] = owned({})


def poll(database: Database, feeds: Mapping[str, tuple[Site, Declaration]], limit: int) -> dict[str, Polled]:
    first = next(iter(feeds.values()))[0]
    tables = {feed: site.polled_tables for feed, (site, _) in feeds.items()}
    named = set[str]().union(*tables.values())
    partitioned = any(site.is_partitioned for site, _ in feeds.values())
    ask = partial(_ask, database, first, list(feeds), limit, _WITH_PARTITIONS if partitioned else _TABLES)
    look = ask(named, False) if len(feeds) < MANY_FEEDS else _look_at_many(database, first, feeds, named, ask)
    return {
        feed: Polled(*row[:3], " ".join([look.tables[name] for name in names]), row[3])
        for feed, names in tables.items()
        if (row := look.feeds.get(feed))
    }


def _look_at_many(
    database: Database,
    site: Site,
    feeds: Collection[str],
    named: set[str],
    ask: Callable[[set[str], bool], _Look],
) -> _Look:
    """Asks nothing more if no transaction has ended, and no table's catalogue rows if none have changed."""
    key = (database.connection.alias, database.session_key(), site.tables[FEED])
    last, has_wal = _looks.get(key) or _Look(), _WAL in site.timeline_sql
    ((moment, size),) = database.execute(_MOMENT.format(site.timeline_sql, _WAL if has_wal else "NULL"))
    is_known, scans = named <= last.tables.keys(), size < _BYTES_PER_FEED * len(feeds)
    if has_wal and moment == last.moment and is_known and last.feeds.keys() >= set(feeds):
        return last
    look = ask(set(), True) if scans and is_known and last.steady and last.whole else None
    if look is None or look.whole != last.whole:
        look = ask(named, scans)
    if look.whole and look.whole == last.whole:
        look.tables = last.tables | look.tables
    look.moment, look.steady = moment, last.whole in ("", look.whole)
    _looks[key] = look
    return look


def _ask(
    database: Database, site: Site, feeds: list[str], limit: int, tables: str, named: set[str], whole: bool
) -> _Look:
    """One statement, and so one snapshot."""
    parts: list[tuple[str, list[object]]] = [(_FEEDS, [feeds])]
    if named:
        parts.append((_CATALOGUE, [site.tables[CHANGE], list(named)]))
    if whole:
        parts.append((_WHOLE_CATALOGUE, [site.tables[CHANGE]]))
    sql = "UNION ALL".join(text for text, _ in parts).format(
        feeds=site.tables[FEED].replace("%", "%%"),
        changes=site.tables[CHANGE].replace("%", "%%"),
        limit=limit,
        timeline=site.timeline_sql,
        tables=tables,
    )
    look, texts = _Look(), defaultdict(list)
    for name, number, text, paused, changes in database.execute(sql, [p for _, own in parts for p in own]):
        if number is not None:
            split = (change.partition(" ") for change in changes)
            look.feeds[name] = number, text, paused, [(int(id), keys or None) for id, _, keys in split]
        elif name is None:
            look.whole = text
        else:
            texts[name].append(text)
    look.tables = {name: " ".join(sorted(own)) for name, own in texts.items()}
    return look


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
