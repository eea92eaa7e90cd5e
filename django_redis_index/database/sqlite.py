"""SQLite."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from secrets import token_hex

from django.conf import settings

from django_redis_index._orm import connections as orm
from django_redis_index.database.base import CHANGE, Database, Enclosure, Site, literal, wanted_tables
from django_redis_index.schema.declaration import Declaration, Source, through_keys
from django_redis_index.schema.dialect import Dialect, TextRules

_THIS_RUN = token_hex(4)


class SQLite(Database):
    begin_sql = "BEGIN IMMEDIATE"
    now_sql = "CAST(strftime('%%s') AS INTEGER)"
    lock_sql = for_update_sql = ""
    binary_collation = "BINARY"
    triggers_per_table = 5
    commits_late = True  # with RETURNING, only once the rows are fetched

    def held_up(self, error: Exception) -> bool:
        return "is locked" in str(error)  # any writer has the lock

    def own_transaction(self, patience: float | None) -> Enclosure:
        if patience is None:
            return Enclosure([self.begin_sql])
        ((usual,),) = self.execute("PRAGMA busy_timeout")
        begin = [f"PRAGMA busy_timeout = {int(patience * 1000)}", self.begin_sql]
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
        self.sees_only_commits()  # defines the function

    def takes_write_lock(self) -> bool:
        mode = self.connection.settings_dict["OPTIONS"].get("transaction_mode") or ""
        return mode.upper() in ("IMMEDIATE", "EXCLUSIVE")

    def keeps_snapshot(self, site: Site | None) -> bool:
        return not self.takes_write_lock()  # with the lock held, nobody else commits

    def identity(self) -> str:
        name = self.connection.settings_dict["NAME"]
        return (
            f"{name} {_THIS_RUN} {os.getpid()}"
            if self.connection.is_in_memory_db()
            else os.path.realpath(name)
        )

    def inspect(self, declaration: Declaration) -> Site | None:
        catalogue = self.execute(
            "SELECT lower(name), type, upper(sql) FROM sqlite_master WHERE type <> 'trigger'"
        )
        found = {name: (kind, sql) for name, kind, sql in catalogue}
        tables = wanted_tables(declaration)
        if not all(table.lower() in found for table in tables):
            return None
        # The ICU extension and a pragma each change what LIKE does.
        ((plain_like,),) = self.execute("SELECT 'a' LIKE 'A' AND NOT 'é' LIKE 'É' AND upper('é') = 'é'")
        text = {}
        targets = [through_keys(field)[1] for field in declaration.many_fields]
        for field in [*declaration.model._meta.concrete_fields, *targets]:
            table = field.model._meta.db_table
            collation = (
                self._collation(table, field.column) if "COLLATE" in found[table.lower()][1] else "BINARY"
            )
            binary = collation.upper() == "BINARY"
            text[table, field.column] = TextRules(binary, binary, upper=bool(plain_like))
        views = [table for table in tables if not found[table.lower()][1].startswith("CREATE TABLE")]
        return Site(
            Dialect("sqlite", self.connection.timezone if settings.USE_TZ else None, text=text),
            "",
            {table: self.quote(table) for table in tables},
            f"{views[0]} is not a plain table, so triggers cannot see its changes." if views else "",
            shapes={each.table: sorted(self._unique_indexes(each.table)) for each in declaration.sources},
        )

    def _collation(self, table: str, column: str) -> str:
        with closing(orm.driver_cursor(self.connection)) as cursor:
            columns = self.connection.introspection.get_table_description(cursor, table)
        return next((each.collation or "BINARY" for each in columns if each.name == column), "unknown")

    def signature_sql(self, site: Site, declaration: Declaration, triggers: list[str]) -> tuple[str, str]:
        names = " OR ".join(f"name GLOB '{name}_?'" for name in triggers) or "0"
        tables = ", ".join(literal(source.table.lower()) for source in declaration.sources)
        # A new unique index is in here because the triggers must learn of it: see create_triggers().
        definitions = f"lower(tbl_name) IN ({tables}) AND (type = 'table' OR sql LIKE 'CREATE UNIQUE%')"
        return (
            f"(SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND ({names}))",
            f"(SELECT group_concat(sql) FROM "
            f"(SELECT sql FROM sqlite_master WHERE {definitions} ORDER BY name))",
        )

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

    def _unique_indexes(self, table: str) -> Iterator[list[tuple[str, str]]]:
        for (index,) in self.execute(
            'SELECT name FROM pragma_index_list(%s) WHERE "unique" AND NOT partial', [table]
        ):
            columns = self.execute("SELECT name, coll FROM pragma_index_xinfo(%s) WHERE key", [index])
            if all(column for column, _ in columns):
                yield [(self.quote(column), self.quote(collation)) for column, collation in columns]

    def drop_triggers(self, prefix: str) -> None:
        for (name,) in self.execute(
            "SELECT name FROM sqlite_master WHERE type = 'trigger' AND name GLOB %s", [prefix + "*"]
        ):
            self.execute(f"DROP TRIGGER {name}")
