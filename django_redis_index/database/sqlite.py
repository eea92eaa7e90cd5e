"""SQLite."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from secrets import token_hex

from django.db import Error, OperationalError

from django_redis_index._orm import connections as orm
from django_redis_index.columns.dialect import plain_name
from django_redis_index.database.connection import (
    Catalogue,
    Database,
    Enclosure,
    T,
    Triggers,
    TriggerState,
    ViewDefinition,
    Watch,
    literal,
)
from django_redis_index.database.side_effects import Link
from django_redis_index.database.site import CHANGE, FEED, Site
from django_redis_index.database.sqlite_catalogue import SQLiteCatalogue
from django_redis_index.schema.declaration import Declaration, Source

_THIS_RUN = token_hex(4)
_BEGIN = re.compile(r"\bBEGIN\b", re.IGNORECASE)
_CASCADES = """
SELECT "table", name FROM sqlite_master, pragma_foreign_key_list(name)
WHERE type = 'table' AND on_delete IN ('CASCADE', 'SET NULL', 'SET DEFAULT')
"""

_VIEW = """
SELECT sql, (SELECT schema_version FROM pragma_schema_version) FROM sqlite_master
WHERE type = 'view' AND name = %s
"""
_VIEW_HEAD = re.compile(r"""CREATE VIEW\s+(?:\w+\b|"[^"]+")\s*(?:\(([\w\s,"]+)\))?\s*AS\b""", re.IGNORECASE)


class SQLite(Database):
    begin_sql = "BEGIN IMMEDIATE"
    now_sql = "CAST(strftime('%%s') AS INTEGER)"
    lock_sql = for_update_sql = ""
    binary_collation = "BINARY"
    triggers_per_table = 5
    # Any column may hold anything. Values are compared as they are stored, and loaded leniently.
    well_formed = {
        "boolean": "{0} IN (0, 1)",
        "date": "date({0}) IS {0}",
        "time": "time(substr({0}, 1, 8)) IS substr({0}, 1, 8) AND length({0}) IN (8, 12, 15)",
        "datetime": "datetime(substr({0}, 1, 19)) IS substr({0}, 1, 19) AND length({0}) IN (19, 23, 26)",
        "uuid": "length({0}) = 32 AND {0} NOT GLOB '*[^0-9a-f]*'",
    }
    commits_late = True  # with RETURNING, only once the rows are fetched

    def is_lock_timeout(self, error: Exception) -> bool:
        return "is locked" in str(error)  # any writer has the lock

    def own_transaction(self, patience: float | None) -> Enclosure:
        if patience is None:
            return Enclosure([self.begin_sql])
        ((usual,),) = self.execute("PRAGMA busy_timeout")
        begin = [f"PRAGMA busy_timeout = {min(int(patience * 1000), usual)}", self.begin_sql]
        return Enclosure(begin, always=[f"PRAGMA busy_timeout = {usual}"])

    def _driver_busy(self) -> bool:
        return bool(self.connection.connection.in_transaction)

    def sees_only_commits(self) -> bool:
        if not super().sees_only_commits():
            return False
        # An unfinished statement, such as iterator()'s, pins the connection to an old snapshot. The one
        # sign of it that Python exposes is that SQLite will not redefine a function meanwhile.
        with suppress(sqlite3.OperationalError):
            if (driver := self.connection.connection) is not None:
                driver.create_function("redis_index_idle", 0, int)
            return True
        return False

    def connected(self) -> None:
        super().connected()
        self.sees_only_commits()  # defines the function

    def takes_write_lock(self) -> bool:
        mode = self.connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
        return mode.upper() in ("IMMEDIATE", "EXCLUSIVE")

    def keeps_snapshot(self, site: Site | None) -> bool:
        return not self.takes_write_lock()  # with the lock held, nobody else commits

    def sees_every_commit(self, site: Site) -> bool:
        # Only a transaction that Django began is known to hold the write lock.
        return super().sees_every_commit(site) and orm.in_own_atomic_block(self.connection)

    def catalogue_sql(self, site: Site, declaration: Declaration) -> str:
        return "(SELECT schema_version FROM pragma_schema_version)"

    def view(self, name: str) -> ViewDefinition | None:
        found = self.execute(_VIEW, [name])
        if not (found and (head := _VIEW_HEAD.match(found[0][0]))):
            return None
        columns = tuple([plain_name(each.strip()) for each in head[1].split(",")]) if head[1] else ()
        return ViewDefinition(found[0][0][head.end() :], str(found[0][1]), columns)

    def session_key(self) -> Hashable:
        return super().session_key(), os.getpid()  # a fork has a database in memory for itself

    def session_name(self) -> Hashable:
        return super().session_name(), self.connection.is_in_memory_db() and self.identity()

    def identity(self) -> str:
        name = self.connection.settings_dict["NAME"]
        return (
            f"{name} {_THIS_RUN} {os.getpid()}"
            if self.connection.is_in_memory_db()
            else os.path.realpath(name)
        )

    def inspect(self, declarations: Sequence[Declaration]) -> Catalogue:
        return SQLiteCatalogue(self, declarations)

    def index_names(self, feed_table: str) -> list[str]:
        return [name for (name,) in self.execute("SELECT name FROM pragma_index_list(%s)", [FEED])]

    def links(self) -> list[Link]:
        triggers = "SELECT tbl_name, sql FROM sqlite_master WHERE type = 'trigger' AND name NOT GLOB 'dri_*'"
        found = [Link(table, program=_BEGIN.split(sql, 1)[-1]) for table, sql in self.execute(triggers)]
        return found + [Link(parent, child, on_delete=True) for parent, child in self.execute(_CASCADES)]

    def write(self, run: Callable[[], T]) -> T:
        try:
            return run()
        except OperationalError as error:  # a trigger cannot ask whether the log is there
            if not self._lacks_log(error):
                raise
        self.drop_triggers("dri_")
        return run()

    def _lacks_log(self, error: Error) -> bool:
        return str(error).startswith("no such table") and CHANGE in str(error)

    def watch(self, site: Site, declaration: Declaration, names: Mapping[str, Source]) -> Watch:
        ours = " OR ".join(f"name GLOB '{name}_?'" for name in names) or "0"
        tables = ", ".join(literal(source.table.lower()) for source in declaration.sources)
        # A new unique index is in here because the triggers must learn of it: see create_triggers().
        definitions = f"lower(tbl_name) IN ({tables}) AND (type = 'table' OR sql LIKE 'CREATE UNIQUE%')"
        return Watch(
            f"(SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND ({ours}))",
            f"(SELECT group_concat(sql) FROM "
            f"(SELECT sql FROM sqlite_master WHERE {definitions} ORDER BY name))",
        )

    def trigger_states(self, wanted: Mapping[str, Triggers]) -> dict[str, TriggerState]:
        listed = self.execute("SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB 'dri_*_?'")
        counts = Counter(name[:-2] for (name,) in listed)
        return {name: TriggerState(counts[name] == self.triggers_per_table) for name in wanted}

    def create_triggers(self, site: Site, feed: str, source: Source) -> None:
        name, table = site.trigger(feed, source), site.tables[source.table]

        def key(row: str) -> str:
            return f"json_array({', '.join(f'{row}.{self.quote(column)}' for column in source.key)})"

        def log(row: str, rest: str = "") -> str:
            target = f"{site.tables[CHANGE]} (feed, row_key)"
            return f"INSERT INTO {target} SELECT {literal(feed)}, {key(row)} {rest};"

        def log_displaced(also: str) -> str:
            # OR REPLACE deletes the rows in its way without firing their triggers.
            clashes = [
                " AND ".join(f"{table}.{column} = NEW.{column} COLLATE {rule}" for column, rule in index)
                for index in site.shapes[source.table]
            ]
            return (
                "".join(log(table, f"FROM {table} WHERE {clash}{also}") for clash in clashes) or "SELECT 1;"
            )

        for suffix, event, body in (
            ("i", "AFTER INSERT", log("NEW")),
            ("u", "AFTER UPDATE", log("NEW") + log("OLD", f"WHERE {key('OLD')} <> {key('NEW')}")),
            ("d", "AFTER DELETE", log("OLD")),
            ("r", "BEFORE INSERT", log_displaced("")),
            ("s", "BEFORE UPDATE", log_displaced(f" AND {key(table)} <> {key('OLD')}")),
        ):
            self.execute(f"CREATE TRIGGER {name}_{suffix} {event} ON {table} BEGIN {body} END")

    def drop_triggers(self, prefix: str) -> None:
        for (name,) in self.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB %s", [prefix + "*"]
        ):
            self.execute(f"DROP TRIGGER {name}")
