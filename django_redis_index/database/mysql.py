"""MySQL and MariaDB."""

import re
from math import ceil

from django.conf import settings
from django.db import Error, OperationalError

from django_redis_index.database.base import (
    CHANGE,
    REPLICA,
    Database,
    Enclosure,
    Site,
    literal,
    wanted_tables,
)
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.dialect import Dialect, TextRules

_BEGINS = re.compile(r"\s*(BEGIN\s*(WORK\s*)?;?\s*$|START\s+TRANSACTION)", re.IGNORECASE)
_ENDS = re.compile(r"\s*(COMMIT|ROLLBACK(?!\s+(WORK\s+)?TO))\b", re.IGNORECASE)
_UNTRIGGERED = re.compile(r"\bTRUNCATE\b(?!\s*\()|\b(DROP|EXCHANGE)\s+PARTITION\b", re.IGNORECASE)
_SEVERAL_RESULTS = re.compile(r";\s*\S|^\s*CALL\b", re.IGNORECASE)
_NO_SAVEPOINT = 1305
_BYTEWISE = ("utf8mb4_0900_bin", "utf8mb4_nopad_bin")  # the other _bin collations ignore trailing spaces
_NOT_ALLOWED = (1142, 1227, 1419)


class MySQL(Database):
    now_sql = "UNIX_TIMESTAMP()"
    _begun = False

    @property
    def binary_collation(self) -> str:  # type: ignore[override]
        return _BYTEWISE[self.connection.mysql_is_mariadb]

    def _driver_busy(self) -> bool:
        # The driver does not tell, and `commit()` or a deadlock ends a transaction without a statement.
        if self._begun:
            try:
                self.execute("SAVEPOINT redis_index")
                self.execute("RELEASE SAVEPOINT redis_index")
            except Error as error:
                self._begun = error.args[:1] != (_NO_SAVEPOINT,)
        return self._begun

    def observe(self, sql: str) -> None:
        super().observe(sql)
        self._begun = bool(_BEGINS.match(sql)) or (self._begun and not _ENDS.match(sql))

    def connected(self) -> None:
        super().connected()
        self._begun = False

    def keeps_snapshot(self, site: Site | None) -> bool:
        return self._asked_for_snapshots or self.connection.isolation_level != "read committed"

    def escapes_triggers(self, sql: str) -> bool:
        return bool(_UNTRIGGERED.search(sql))

    def leaves_results(self, sql: str) -> bool:
        return bool(_SEVERAL_RESULTS.search(sql))

    def delete_changes_sql(self, table: str) -> str:
        # A scan would wait for the log rows of open transactions.
        return f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY)"

    def inspect(self, declaration: Declaration) -> Site | None:
        wanted = wanted_tables(declaration)
        names = ", ".join(map(literal, wanted))
        within = f"WHERE table_schema = DATABASE() AND table_name IN ({names})"
        engines = {
            t.lower(): e
            for t, e in self.execute(f"SELECT table_name, engine FROM information_schema.tables {within}")
        }
        if not all(table.lower() in engines for table in wanted):
            return None
        spelled = {table.lower(): table for table in wanted}
        text = {}
        for table, column, collation in self.execute(
            f"SELECT table_name, column_name, collation_name FROM information_schema.columns {within}"
        ):
            bytewise = collation in _BYTEWISE
            text[spelled[table.lower()], column] = TextRules(
                bytewise, bytewise, str(collation).startswith("utf8mb4")
            )
        refusal = ""
        if odd := [table for table, engine in engines.items() if engine != "InnoDB"]:
            refusal = (
                f"{odd[0]} is not an InnoDB table, so its changes and the log would not commit together."
            )
        elif registry.cascades_into(declaration):
            refusal = "MySQL fires no trigger for DB_CASCADE or DB_SET_NULL. Use CASCADE or SET_NULL."
        elif self.connection.isolation_level == "read uncommitted":
            refusal = (
                'The connection sees uncommitted rows. Set OPTIONS["isolation_level"] to a higher level.'
            )
        elif str(self.execute("SELECT @@read_only")[0][0]) not in ("0", "OFF"):
            refusal = REPLICA
        zone = self.connection.timezone if settings.USE_TZ else None
        dialect = Dialect("mysql", zone, self.connection.features.has_native_uuid_field, text=text)
        timeline = "@@server_id" if self.connection.mysql_is_mariadb else "@@server_uuid"
        return Site(
            dialect, "", {table: self.quote(table) for table in wanted}, refusal, timeline_sql=timeline
        )

    def signature_sql(self, site: Site, declaration: Declaration, triggers: list[str]) -> tuple[str, str]:
        tables = ", ".join(literal(source.table) for source in declaration.sources)
        names = ", ".join(f"'{name}_{suffix}'" for name in triggers for suffix in "iud") or "''"
        ours = (
            "FROM information_schema.triggers WHERE event_object_schema = DATABASE() "
            f"AND event_object_table IN ({tables}) AND trigger_name IN ({names})"
        )
        columns = ", ".join(literal(field.column) for field in declaration.stored_fields)
        return (
            f"(SELECT count(*) {ours})",
            f"""concat_ws(' ', {site.timeline_sql}, (SELECT sum(crc32(concat(trigger_name, created))) {ours}),
                (SELECT sum(crc32(concat_ws(' ', column_name, column_type, collation_name)))
                 FROM information_schema.columns
                 WHERE table_schema = DATABASE() AND table_name IN ({tables})
                 AND column_name IN ({columns})))""",
        )

    def own_transaction(self, patience: float | None) -> Enclosure:
        if not patience:  # sealing skips locked rows, and keeps no session state
            return Enclosure(["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", self.begin_sql])
        # Each change of a trigger commits by itself.
        ((usual,),) = self.execute("SELECT @@lock_wait_timeout")
        waiting = "SET lock_wait_timeout = {}".format
        return Enclosure([waiting(ceil(patience))], (), (), [waiting(usual)])

    def create_triggers(self, site: Site, feed: str, source: Source) -> None:
        name, table = site.trigger(feed, source), site.tables[source.table]
        new, old = (
            f"JSON_ARRAY({', '.join(f'{row}.{self.quote(column)}' for column in source.key)})"
            for row in ("NEW", "OLD")
        )
        # In hex, because what a backslash means in a literal depends on sql_mode.
        log = f"INSERT INTO {site.tables[CHANGE]} (feed, row_key) VALUES (_utf8mb4 x'{feed.encode().hex()}'"
        moved = f"IF CAST({old} AS BINARY) <> CAST({new} AS BINARY) THEN {log}, {old}); END IF"
        for suffix, event, body in (
            ("i", "INSERT", f"{log}, {new})"),
            ("u", "UPDATE", f"BEGIN {log}, {new}); {moved}; END"),
            ("d", "DELETE", f"{log}, {old})"),
        ):
            try:
                self.execute(f"CREATE TRIGGER {name}_{suffix} AFTER {event} ON {table} FOR EACH ROW {body}")
            except OperationalError as error:
                if error.args[0] not in _NOT_ALLOWED:
                    raise
                raise RedisIndexError(
                    f"The database user may not create triggers on {table} (error {error.args[0]}). "
                    "Grant it TRIGGER and, where binary logging is on, set "
                    "log_bin_trust_function_creators=1. "
                    'Or do without triggers: REDIS_INDEX = {"CAPTURE": "signals"}.'
                ) from error

    def drop_triggers(self, prefix: str) -> None:
        listing = "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()"
        for (name,) in self.execute(listing):
            if name.startswith(prefix):
                self.execute(f"DROP TRIGGER {name}")
