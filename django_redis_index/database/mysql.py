"""MySQL and MariaDB."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from math import ceil
from typing import Any

from django.db import Error, OperationalError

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
from django_redis_index.database.mysql_catalogue import BYTEWISE, MySQLCatalogue, cascades_into, where_named
from django_redis_index.database.session import MySQLSession
from django_redis_index.database.side_effects import Link
from django_redis_index.database.site import CHANGE, FEED, Site, grouped
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import digest, inputs_of

_BEGINS = re.compile(r"\s*(BEGIN\s*(WORK\s*)?;?\s*$|START\s+TRANSACTION)", re.IGNORECASE)
_ENDS = re.compile(r"\s*(COMMIT|ROLLBACK(?!\s+(WORK\s+)?TO))\b(?!.*AND\s+CHAIN)", re.IGNORECASE)
_UNTRIGGERED = re.compile(r"\bTRUNCATE\b(?!\s*\()|\b(DROP|EXCHANGE)\s+PARTITION\b", re.IGNORECASE)
_SEVERAL_RESULTS = re.compile(r";\s*\S|^\s*CALL\b", re.IGNORECASE)
_USES = re.compile(r"(?:^|;)\s*USE\s*(?:`([^`]+)`|\b(\w+))", re.IGNORECASE)
_LOCKS = re.compile(r"\s*(UN)?LOCK\s+TABLES?\b", re.IGNORECASE)
_NO_SAVEPOINT, _NO_TABLE, _WAITED_TOO_LONG = 1305, 1146, 1205
_NOT_ALLOWED = (1142, 1227, 1419)
# A routine that this user may not read could write anything.
_PROGRAMS = """
SELECT event_object_table, action_statement FROM information_schema.triggers
WHERE trigger_schema = DATABASE() AND left(trigger_name, 4) <> 'dri_'
UNION ALL SELECT routine_name, coalesce(routine_definition, 'EXECUTE') FROM information_schema.routines
WHERE routine_schema = DATABASE()
UNION ALL SELECT table_name, concat('UPDATE ', coalesce(nullif(view_definition, ''), 'EXECUTE'))
FROM information_schema.views WHERE table_schema = DATABASE()
"""


def _triggers(sources: Iterable[Source], names: Iterable[str]) -> str:
    tables = ", ".join(literal(source.table) for source in sources)
    listed = ", ".join(f"'{name}_{suffix}'" for name in names for suffix in "iud") or "''"
    return (
        "FROM information_schema.triggers WHERE event_object_schema = DATABASE() "
        f"AND event_object_table IN ({tables}) AND trigger_name IN ({listed})"
    )


class MySQL(Database):
    now_sql = "UNIX_TIMESTAMP()"
    keep_feed_sql = " ON DUPLICATE KEY UPDATE name = name"
    # MySQL's LOCK TABLES also locks the log, which the triggers write. To MariaDB this is a comment.
    poll_hint = "/*+ SET_VAR(lock_wait_timeout = 1) */ "
    # The driver loads a date that has a zero in it as None.
    well_formed = dict.fromkeys(
        ("date", "datetime"), "locate('-00', CAST({0} AS CHAR)) = 0 AND left(CAST({0} AS CHAR), 4) <> '0000'"
    )
    _begun = _locked = False
    _used = ""  # the database that USE has named

    @cached_property
    def session(self) -> MySQLSession:
        return MySQLSession(self)

    @property
    def binary_collation(self) -> str:  # type: ignore[override]
        return BYTEWISE[self.connection.mysql_is_mariadb]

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
        if locks := _LOCKS.match(sql):
            self._locked = not locks[1]
        for quoted, bare in _USES.findall(sql):
            self._used = quoted or bare
            self.session.changed_aliases.add(self.connection.alias)

    def sees_only_commits(self) -> bool:
        return not self._locked and super().sees_only_commits()  # a transaction of ours would unlock them

    def sees_every_commit(self, site: Site) -> bool:
        return not self._locked and super().sees_every_commit(site)

    def briefly(self, work: Callable[[], T]) -> T:
        patient = self.own_transaction(1)  # the server counts in seconds
        if self.in_transaction():  # going back to a savepoint releases the locks on tables
            back = ["ROLLBACK TO dri_aside", "RELEASE SAVEPOINT dri_aside", *patient.always]
            patient = Enclosure(["SAVEPOINT dri_aside", *patient.begin], (), (), back)
        return self._enclosed(patient, work)

    def _may_limit_one_select(self) -> bool:
        return True

    def _run_limited(self, cursor: Any, select: str, params: Sequence[object] | None) -> None:
        if self.connection.mysql_is_mariadb:
            cursor.execute(f"SET STATEMENT lock_wait_timeout = 1 FOR {select}", params)
        else:
            cursor.execute(select.replace("SELECT ", f"SELECT {self.poll_hint}", 1), params)

    def is_lock_timeout(self, error: Exception) -> bool:
        return error.args[:1] == (_WAITED_TOO_LONG,)

    def catalogue_sql(self, site: Site, declaration: Declaration) -> str:
        tables = [source.table for source in declaration.sources]
        # The server looks a single name up, and scans the schema for a list.
        parts = [
            "(SELECT sum(crc32(concat(trigger_name, created))) FROM information_schema.triggers "
            f"WHERE event_object_schema = DATABASE() AND event_object_table = {literal(table)})"
            for table in tables
        ]
        # ALTER TABLE sets `create_time`, which counts in seconds. So a recent one does not rule out another.
        recent = "IF(create_time BETWEEN now() - INTERVAL 1 SECOND AND now(), now(6), NULL)"
        created = f"SELECT concat_ws(' ', create_time, {recent}) FROM information_schema.tables"
        parts += (f"({created} {where_named([table])})" for table in tables)
        parts.append(f"(SELECT create_time FROM information_schema.tables {where_named([CHANGE])})")
        return f"concat_ws(' ', {site.timeline_sql}, {', '.join(parts)})".replace("%", "%%")

    def replicated_catalogue_sql(self, site: Site, declaration: Declaration) -> str:
        column = "concat_ws(' ', ordinal_position, column_name, column_type, collation_name)"
        parts = (
            f"(SELECT sum(crc32({column})) FROM information_schema.columns {where_named([each.table])})"
            for each in declaration.sources
        )
        return f"concat_ws(' ', {', '.join(parts)})".replace("%", "%%")

    def view(self, name: str) -> ViewDefinition | None:
        listing = f"SELECT view_definition, DATABASE() FROM information_schema.views {where_named([name])}"
        found = self.execute(listing)
        # Without the privilege SHOW VIEW, the definition is empty. The server names the database in it.
        select, schema = found[0] if len(found) == 1 else ("", "")
        return ViewDefinition(select.replace(f"`{schema}`.", ""), digest(select)) if select else None

    def why_other_tables(self) -> str:
        if self._used not in ("", self.connection.settings_dict["NAME"]):
            return f"This connection has moved to the database {self._used!r} with USE."
        return super().why_other_tables()

    def connected(self) -> None:
        super().connected()
        self._begun, self._locked, self._used = False, False, ""

    def keeps_snapshot(self, site: Site | None) -> bool:
        return self._asked_for_snapshots or self.connection.isolation_level != "read committed"

    def escapes_triggers(self, sql: str) -> bool:
        return bool(_UNTRIGGERED.search(sql))

    def leaves_results(self, sql: str) -> bool:
        return bool(_SEVERAL_RESULTS.search(sql))

    def delete_changes_sql(self, table: str) -> str:
        # A scan would wait for the log rows of open transactions.
        return f"DELETE {table} FROM {table} FORCE INDEX (PRIMARY)"

    def inspect(self, declarations: Sequence[Declaration]) -> Catalogue:
        return MySQLCatalogue(self, declarations, waits=True)

    def glance(self, declarations: Sequence[Declaration]) -> Catalogue:
        return MySQLCatalogue(self, declarations, waits=False)

    def index_names(self, feed_table: str) -> list[str]:
        listing = f"SELECT index_name FROM information_schema.statistics {where_named([FEED])}"
        return [name for (name,) in self.execute(listing)]

    def links(self) -> list[Link]:
        return (
            []
            if self.why_other_tables()
            else [Link(name, program=text) for name, text in self.execute(_PROGRAMS)]
        )

    def watch(self, site: Site, declaration: Declaration, names: Mapping[str, Source]) -> Watch:
        tables = [source.table for source in declaration.sources]
        ours, within = _triggers(declaration.sources, names), where_named(tables)
        columns = ", ".join(literal(field.column) for field in inputs_of(declaration))
        stored = f"FROM information_schema.columns {within} AND column_name IN ({columns})"
        return Watch(
            f"(SELECT count(*) {ours})",
            f"""concat_ws(' ', {site.timeline_sql}, (SELECT sum(crc32(concat(trigger_name, created))) {ours}),
                (SELECT sum(crc32(concat_ws(' ', column_name, column_type, collation_name))) {stored}),
                (SELECT count(*) {cascades_into(tables)}),
                (SELECT sum(crc32(concat(column_name, is_nullable))) {stored}),
                (SELECT sum(crc32(column_name)) FROM information_schema.statistics {within}
                 AND NOT non_unique),
                (SELECT sum(crc32(engine)) FROM information_schema.tables {within}),
                (SELECT create_time FROM information_schema.tables {where_named([CHANGE])}))""",
        )

    def trigger_states(self, wanted: Mapping[str, Triggers]) -> dict[str, TriggerState]:
        ours = _triggers((each.source for each in wanted.values()), wanted)
        listed = self.execute(
            "SELECT left(trigger_name, length(trigger_name) - 2), definer, definer <> CURRENT_USER(), "
            f"locate('HANDLER', action_statement) {ours}"
        )
        found = dict.fromkeys(wanted, TriggerState())
        for name, rows in grouped(listed).items():
            others = tuple(dict.fromkeys(definer for definer, is_other, _ in rows if is_other))
            current = not others and all(has_handler for _, _, has_handler in rows)
            found[name] = TriggerState(len(rows) == self.triggers_per_table, current, others)
        return found

    def update_triggers(self, site: Site, feed: str, source: Source) -> bool:
        name = site.trigger(feed, source)
        if outdated := not self.trigger_states({name: Triggers(site, feed, source)})[name].current:
            self.drop_triggers(name)
            self.create_triggers(site, feed, source)
        return outdated

    def _lacks_log(self, error: Error) -> bool:
        return error.args[0] in (_NO_TABLE, *_NOT_ALLOWED)

    def own_transaction(self, patience: float | None) -> Enclosure:
        if not patience:  # sealing skips locked rows, and keeps no session state
            return Enclosure(["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", self.begin_sql])
        # Each change of a trigger commits by itself.
        ((usual,),) = self.execute("SELECT @@lock_wait_timeout")
        waiting = "SET lock_wait_timeout = {}".format
        return Enclosure([waiting(min(ceil(patience), usual))], (), (), [waiting(usual)])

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
            ("u", "UPDATE", f"{log}, {new}); {moved}"),
            ("d", "DELETE", f"{log}, {old})"),
        ):
            program = f"BEGIN DECLARE CONTINUE HANDLER FOR {_NO_TABLE} BEGIN END; {body}; END"
            try:
                self.execute(
                    f"CREATE TRIGGER {name}_{suffix} AFTER {event} ON {table} FOR EACH ROW {program}"
                )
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
