"""The feeds of a database by name, including those that no declaration in this code claims."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from secrets import token_hex
from typing import NamedTuple

from django_redis_index.database.connection import DDL_PATIENCE, Database, Triggers, TriggerState
from django_redis_index.database.ddl import Loss
from django_redis_index.database.log import Cursor, Log
from django_redis_index.database.site import BATCH, CHANGE, FEED, trigger_prefix
from django_redis_index.schema.declaration import Source

_NAME = re.compile(r"(?:(.+?)\.)??(\w+\.\w+(?::.*)?)", re.DOTALL)
_TRIGGERS = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
    "postgresql": "SELECT tgname FROM pg_trigger WHERE starts_with(tgname, 'dri_')",
    "mysql": "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
}
_PROGRAMS = {
    "sqlite": "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND lower(tbl_name) = lower(%s)",
    "postgresql": "SELECT tgname, prosrc FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid "
    "WHERE tgrelid = to_regclass(%s)",
    "mysql": "SELECT trigger_name, action_statement FROM information_schema.triggers "
    "WHERE event_object_schema = DATABASE() AND event_object_table = %s",
}


class Backlog(NamedTuple):
    changes: int
    replayable: bool  # false if only a rebuild can bring the cursor up to date


class FeedState(NamedTuple):
    exists: bool
    paused: bool
    triggers: dict[Source, TriggerState]

    @property
    def working(self) -> bool:
        """Whether its triggers are all there, and may be relied on."""
        return not self.paused and all(each.working for each in self.triggers.values())

    @property
    def current(self) -> bool:
        return all(each.current for each in self.triggers.values())


def split_name(feed: str) -> tuple[str, str]:
    """The schema, if any, and the declaration's label."""
    match = _NAME.fullmatch(feed)
    return (match[1] or "", match[2]) if match else ("", feed)


def backlog(database: Database, log: Log, cursor: Cursor) -> Backlog:
    """What the log holds after `cursor`, in one snapshot. It only reads."""
    keys = "coalesce(sum(1 + coalesce(length({0}) - length(replace({0}, '],[', '][')), 0)), 0)".format
    batches = f"FROM {log.batches} WHERE feed = %s AND number > {cursor.number}"
    changes = f"FROM {log.changes} WHERE feed = %s"
    ((sealed, unsealed, wholesale, token),) = database.execute(
        f"SELECT (SELECT {keys('row_keys')} {batches}), (SELECT {keys('row_key')} {changes}), "
        f"EXISTS (SELECT 1 {batches} AND row_keys IS NULL) "
        f"OR EXISTS (SELECT 1 {changes} AND row_key IS NULL), "
        f"coalesce((SELECT previous {batches} AND number = {cursor.number + 1}), "
        f"(SELECT token FROM {log.feeds} WHERE name = %s))",
        [log.feed] * 6,
    )
    return Backlog(int(sealed + unsealed), not wholesale and token == cursor.token)


def tables_by_feed(database: Database) -> dict[str, list[str]]:
    if not database.has_log():
        return {}
    rows = database.execute(f"SELECT name, tables FROM {database.quote(FEED)} ORDER BY name")
    return {name: json.loads(tables) for name, tables in rows}


def orphaned(database: Database) -> list[str]:
    """The feeds whose schema has been dropped or renamed."""
    feeds = {feed: split_name(feed)[0] for feed in tables_by_feed(database)}
    gone = {schema for schema in set(feeds.values()) if schema and not database.has_schema(schema)}
    return [feed for feed, schema in feeds.items() if schema in gone]


def stop_orphaned(database: Database) -> None:
    """Nobody follows these any more, so their triggers would only fill the log."""
    for feed in orphaned(database):
        pause(database, feed)
        empty(database, feed)


def blocking(database: Database, among: Iterable[str], loss: Loss) -> set[str]:
    """The feeds with a trigger that names what is about to go. Tenants that share the log are told apart."""
    vendor = database.connection.vendor
    found = database.execute(_PROGRAMS[vendor], [loss.spelled if vendor == "postgresql" else loss.table])
    spellings = [""] if loss.columns is None else [f".{database.quote(each)}" for each in loss.columns]
    names = [name for name, program in found if any(each in program.lower() for each in spellings)]
    return {feed for feed in among if any(name.startswith(trigger_prefix(feed)) for name in names)}


def _marks(count: int) -> str:
    return ", ".join(["%s"] * count)


def _by_table_of_feeds(logs: Iterable[Log]) -> dict[str, list[Log]]:
    """A tenant may have a log of its own for some models, and use a shared one for the rest."""
    found = defaultdict(list)
    for log in logs:
        found[log.feeds].append(log)
    return found


def states(database: Database, logs: Sequence[Log]) -> dict[str, FeedState]:
    """By feed. The number of statements does not grow with the feeds."""
    paused: dict[str, bool] = {}
    for table, group in _by_table_of_feeds(logs).items():
        listing = f"SELECT name, paused FROM {table} WHERE name IN ({_marks(len(group))})"
        paused.update(database.execute(listing, [log.feed for log in group]))
    wanted = {name: Triggers(log.site, log.feed, each) for log in logs for name, each in log.triggers.items()}
    triggers = database.trigger_states(wanted) if wanted else {}
    return {
        log.feed: FeedState(
            log.feed in paused,
            bool(paused.get(log.feed)),
            {source: triggers[name] for name, source in log.triggers.items()},
        )
        for log in logs
    }


def prepare(database: Database, logs: Iterable[Log]) -> None:
    for first, *_ in _by_table_of_feeds(logs).values():
        database.prepare_log(first.site)


def add(database: Database, logs: Iterable[Log], patience: float) -> None:
    """Give each a row, unless it has one. Nobody reads a mirror whose triggers are missing all the same."""
    for table, group in _by_table_of_feeds(logs).items():
        rows = ", ".join(["(%s, %s, 0, %s, FALSE, FALSE)"] * len(group))
        insert = f"INSERT INTO {table} (name, tables, last_batch, token, wanted, paused) VALUES {rows}"
        params: list[str] = []
        for log in group:
            tables = sorted({source.table for source in log.declaration.sources})
            params += log.feed, json.dumps(tables), token_hex(8)
        database.change_schema(partial(database.execute, insert + database.keep_feed_sql, params), patience)


def beside(database: Database, log: Log) -> dict[str, bool]:
    """The feeds of the same log and schema, and whether each is wanted."""
    schema = log.site.schema
    listed = database.execute(
        f"SELECT name, wanted FROM {log.feeds} WHERE substr(name, 1, {len(schema)}) = %s", [schema]
    )
    return {name: bool(wanted) for name, wanted in listed if split_name(name)[0] == schema}


def want(database: Database, logs: Iterable[Log], patience: float) -> None:
    """Allow rebuilds unasked, for feeds that are too new to have a backlog."""
    for table, group in _by_table_of_feeds(logs).items():
        update = f"UPDATE {table} SET wanted = TRUE WHERE name IN ({_marks(len(group))})"
        database.change_schema(partial(database.execute, update, [log.feed for log in group]), patience)


def pause(
    database: Database, feed: str, *, keep_triggers: bool = False, patience: float = DDL_PATIENCE
) -> None:
    """Keep readers from using the feed or putting its triggers back. Resuming it forces a rebuild."""

    def work() -> None:
        database.execute(f"UPDATE {database.quote(FEED)} SET paused = %s WHERE name = %s", [True, feed])
        if not keep_triggers:
            database.drop_triggers(trigger_prefix(feed))

    database.change_schema(work, patience)


def empty(database: Database, feed: str) -> None:
    """Forget the feed's changes, and that anyone ran `reindex`."""

    def work() -> None:
        database.execute(f"UPDATE {database.quote(FEED)} SET wanted = %s WHERE name = %s", [False, feed])
        for table in (CHANGE, BATCH):
            database.execute(f"DELETE FROM {database.quote(table)} WHERE feed = %s", [feed])

    database.atomically(work)


def remove(database: Database, feed: str) -> None:
    pause(database, feed)
    empty(database, feed)
    database.execute(f"DELETE FROM {database.quote(FEED)} WHERE name = %s", [feed])


def spare_triggers(database: Database, log: Log) -> set[str]:
    """What the names of those triggers start with that the feed has, and this declaration does not use."""
    ours = re.compile(trigger_prefix(log.feed) + "[0-9a-f]+")
    names = (ours.match(name) for (name,) in database.execute(_TRIGGERS[database.connection.vendor]))
    return {name[0] for name in names if name} - log.triggers.keys()


def drop_spare_triggers(database: Database, log: Log) -> None:
    for name in spare_triggers(database, log):
        database.change_schema(partial(database.drop_triggers, name))
