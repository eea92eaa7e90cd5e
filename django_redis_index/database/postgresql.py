"""PostgreSQL."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from selectors import EVENT_READ, DefaultSelector
from typing import Any, ClassVar

from django.db.backends.base.base import BaseDatabaseWrapper

from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.database import postgresql_catalogue as catalogue
from django_redis_index.database import postgresql_log as log
from django_redis_index.database import postgresql_triggers as triggers
from django_redis_index.database.connection import (
    Catalogue,
    Database,
    Enclosure,
    Polled,
    T,
    Triggers,
    TriggerState,
    ViewDefinition,
    Watch,
)
from django_redis_index.database.postgresql_session import PostgreSQLSession
from django_redis_index.database.side_effects import Link
from django_redis_index.database.site import Site
from django_redis_index.schema.declaration import Declaration, Source

_IDLE = 0
# Only inside the savepoint: going back to one that is not there would abort the caller's transaction.
_ASIDE = Enclosure(["SET LOCAL lock_timeout = 1"], (), (), ["ROLLBACK TO dri_aside"])
# The user's own limit holds where it is the shorter one.
_AT_MOST = (
    "SELECT set_config('lock_timeout', least(nullif(setting::int, 0), {})::text, true) "
    "FROM pg_settings WHERE name = 'lock_timeout'"
)
_KEPT_CURSORS = 64
_STUCK_SECONDS = 0.5
_REACHED = """
SELECT format('%%I.%%I', nspname, relname) FROM unnest(%s::text[]) name
JOIN pg_class c ON c.oid = to_regclass(name) JOIN pg_namespace n ON n.oid = relnamespace
WHERE has_table_privilege(c.oid, 'SELECT') AND NOT relrowsecurity
"""
_VIEW = """
SELECT pg_get_viewdef(c.oid), concat(c.oid, ' ', r.xmin) FROM pg_class c
JOIN pg_rewrite r ON ev_class = c.oid AND rulename = '_RETURN'
WHERE c.oid = to_regclass(%s) AND relkind = 'v' AND relpersistence = 'p'
    AND has_table_privilege(c.oid, 'SELECT')
"""


class PostgreSQL(Database):
    now_sql = "extract(epoch FROM now())::bigint"
    binary_collation = "C"
    triggers_per_table = 1  # they are counted as a set
    signs_triggers = True
    unsealed = log.UNSEALED
    has_arrays = True

    #: Aliases whose statements outside a transaction are above READ COMMITTED.
    _isolated: ClassVar[set[str]] = owned(set(), lasting=True)

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        super().__init__(connection)
        self._cursors: dict[Hashable, Any] = {}
        self._default_level: str | None = None

    @cached_property
    def session(self) -> PostgreSQLSession:
        return PostgreSQLSession(self)

    def lookup(self, sql: str, params: Sequence[object]) -> list[object]:
        # A psycopg cursor that is given the same string object again keeps its adapters, the time zone's too.
        key = (sql, self.connection.timezone)
        cursor = self._cursors.get(key)
        if cursor is None or cursor.connection is not self.connection.connection:
            if len(self._cursors) >= _KEPT_CURSORS:
                self._cursors.clear()
            cursor = self._cursors[key] = orm.driver_cursor(self.connection)
        return self._execute_on(cursor, sql, params)

    def _execute_on(self, cursor: Any, sql: str, params: Sequence[object]) -> list[object]:
        run = partial(super()._execute_on, cursor, sql, params)
        # A serializable read of the log would make the application's writers conflict with each other.
        isolated = self._asked_for_snapshots or self.connection.alias in self._isolated
        return self.atomically(run) if isolated and not sql.startswith(("BEGIN", "ROLLBACK")) else run()

    def _finish_statement(self) -> None:
        # psycopg 3 waits in Python, and may leave a result unread.
        driver = self.connection.connection
        if not (pgconn := getattr(driver, "pgconn", None)):
            return
        with suppress(self.connection.Database.Error), DefaultSelector() as selector:
            selector.register(pgconn.socket, EVENT_READ)
            while True:
                pgconn.flush()
                pgconn.consume_input()
                if not pgconn.is_busy():
                    if pgconn.get_result() is None:
                        return
                elif not selector.select(_STUCK_SECONDS):  # an earlier cancel could hit the next statement
                    driver.cancel()

    def own_transaction(self, patience: float | None) -> Enclosure:
        begin = ["BEGIN ISOLATION LEVEL READ COMMITTED"]
        if patience is not None:
            begin.append(
                _AT_MOST.format(max(1, int(patience * 1000))) if patience else "SET LOCAL lock_timeout = 1"
            )
        # Together they save a round trip, but they cannot be prepared together.
        apart = self.connection.settings_dict["OPTIONS"].get("prepare_threshold") is not None
        return Enclosure(begin if apart else ["; ".join(begin)])

    def briefly(self, work: Callable[[], T]) -> T:
        if not self.in_transaction():
            return self.atomically(work, patience=0)
        self.execute("SAVEPOINT dri_aside")
        try:
            return self._enclosed(_ASIDE, work)
        finally:
            self._clean_up(["RELEASE dri_aside"])

    def _may_limit_one_select(self) -> bool:
        """The two statements go in one message, which rules out parameters on the server and pipelines."""
        options, pgconn = (
            self.connection.settings_dict["OPTIONS"],
            getattr(self.connection.connection, "pgconn", None),
        )
        is_plain = not options.get("server_side_binding") and options.get("prepare_threshold") is None
        return is_plain and not (pgconn and pgconn.pipeline_status)

    def _run_limited(self, cursor: Any, select: str, params: Sequence[object] | None) -> None:
        cursor.execute(f"SET LOCAL lock_timeout = 1; {select}", params)
        if cursor.description is None:  # psycopg2 gives only the last result
            cursor.nextset()

    def prepare_log(self, site: Site) -> None:
        log.prepare(self, site)

    def poll(
        self, feeds: Mapping[str, tuple[Site, Declaration]], limit: int, on_any_server: bool = False
    ) -> dict[str, Polled]:
        if on_any_server:  # a replica cannot tell its timeline
            feeds = {feed: (replace(site, timeline_sql="''"), own) for feed, (site, own) in feeds.items()}
        return log.poll(self, feeds, limit)

    def view(self, name: str) -> ViewDefinition | None:
        found = self.session.run(_VIEW, [self.quote(name)])
        return ViewDefinition(*found[0]) if found else None

    def is_lock_timeout(self, error: Exception) -> bool:
        # VACUUM locks the log for a moment, to shorten its file. psycopg2 calls the state `pgcode`.
        return "55P03" in (getattr(error.__cause__, name, None) for name in ("sqlstate", "pgcode"))

    def _driver_busy(self) -> bool:
        driver = self.connection.connection
        # psycopg 3's `info` is made anew on each use.
        return bool((getattr(driver, "pgconn", None) or driver.info).transaction_status != _IDLE)

    def keeps_snapshot(self, site: Site | None) -> bool:
        chosen = getattr(self.connection.connection, "isolation_level", None)
        if chosen is None:
            return super().keeps_snapshot(site)
        level = type(self.connection.isolation_level)(chosen)  # psycopg2 has bare numbers
        return self._asked_for_snapshots or level.name in ("REPEATABLE_READ", "SERIALIZABLE")

    def defaults_to_snapshots(self) -> bool:
        if self._default_level is None:
            ((self._default_level,),) = self.execute("SHOW default_transaction_isolation")
        return self._default_level in ("repeatable read", "serializable")

    def connected(self) -> None:
        super().connected()
        self._default_level = None
        self._cursors.clear()

    def scope(self) -> Hashable:
        given = self.connection.settings_dict
        return given["NAME"], given["USER"], given["OPTIONS"].get("options"), self.session.tenant()

    def reaches(self, declaration: Declaration, site: Site) -> bool:
        tables = [each.table for each in declaration.sources]
        found = self.session.run(_REACHED, [list(map(self.quote, tables))])
        return {name for (name,) in found} == {site.tables[table] for table in tables}

    def identity(self) -> str:
        given = self.connection.settings_dict
        return str(given["NAME"] or given["OPTIONS"].get("service"))

    def schema_of(self, table: str) -> str:
        found = self.execute(
            "SELECT nspname FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid "
            "WHERE c.oid = to_regclass(%s)",
            [self.quote(table)],
        )
        return str(found[0][0]) if found else ""

    def has_schema(self, schema: str) -> bool:
        return bool(self.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema]))

    def server(self) -> str:
        ((allowed,),) = self.execute(f"SELECT {catalogue.MAY_NAME_SERVER}")
        return catalogue.server_name(self) if allowed else ""

    def try_log(self, table: str, record: Callable[[], None]) -> bool:
        # Asked first, because an error would end the application's transaction.
        ((allowed,),) = self.execute("SELECT has_table_privilege(to_regclass(%s), 'INSERT')", [table])
        return bool(allowed) and super().try_log(table, record)

    def inspect(self, declarations: Sequence[Declaration]) -> Catalogue:
        found = catalogue.PostgreSQLCatalogue(self.session, declarations)
        if found.server.snapshots:
            self._isolated.add(self.connection.alias)
        return found

    def index_names(self, feed_table: str) -> list[str]:
        listing = (
            "SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = to_regclass(%s)"
        )
        return [name for (name,) in self.execute(listing, [feed_table])]

    def links(self) -> list[Link]:
        return catalogue.links(self)

    def watch(self, site: Site, declaration: Declaration, names: Mapping[str, Source]) -> Watch:
        return triggers.watch(site, declaration, names)

    def trigger_states(self, wanted: Mapping[str, Triggers]) -> dict[str, TriggerState]:
        return triggers.states(self, wanted)

    def create_triggers(self, site: Site, feed: str, source: Source) -> None:
        triggers.create(self, site, feed, source)

    def update_triggers(self, site: Site, feed: str, source: Source) -> bool:
        triggers.update(self, site, feed, source)
        return False

    def drop_triggers(self, prefix: str) -> None:
        triggers.drop(self, prefix)
