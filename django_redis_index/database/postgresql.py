"""PostgreSQL."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from django.db.backends.base.base import BaseDatabaseWrapper

from django_redis_index._orm import connections as orm
from django_redis_index.database import postgresql_catalogue as catalogue
from django_redis_index.database import postgresql_log as log
from django_redis_index.database import postgresql_triggers as triggers
from django_redis_index.database.connection import Database, Enclosure, Polled, T, Watch
from django_redis_index.database.side_effects import Link
from django_redis_index.database.site import Site, wanted_tables
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import digest

_MOVES_PATH = re.compile(
    r"search_path|\bSET\s+(?:\w+\s+)?(?:SCHEMA|ROLE|SESSION\s+AUTH)"
    r"|set_config\s*\(\s*(?:[^'\s]|'role|'session_a)",
    re.IGNORECASE,
)
_RESETS = re.compile(r"\s*(RESET|DISCARD)\b", re.IGNORECASE)
_IDLE = 0
# Only inside the savepoint: going back to one that is not there would abort the caller's transaction.
_ASIDE = Enclosure(["SET LOCAL lock_timeout = 1"], (), (), ["ROLLBACK TO dri_aside"])
# The user's own limit holds where it is the shorter one.
_AT_MOST = (
    "SELECT set_config('lock_timeout', least(nullif(setting::int, 0), {})::text, true) "
    "FROM pg_settings WHERE name = 'lock_timeout'"
)
_KEPT_CURSORS = 64
_PATH = "SELECT concat(current_schemas(false), current_user)"

#: Per kind of execute wrapper, whether it sets the search path, as django-pgtrigger's does.
_movers: dict[object, bool] = {}


def _kind(wrapper: Any) -> object:
    return getattr(wrapper, "__code__", None) or getattr(wrapper.__call__, "__code__", type(wrapper))


def _moves_path(wrapper: object) -> bool:
    """Until we have seen it at work, the SQL in its code is all that there is to go by."""
    kind = _kind(wrapper)
    if kind not in _movers:
        _movers[kind] = bool(_MOVES_PATH.search(str(getattr(kind, "co_consts", ""))))
    return _movers[kind]


class PostgreSQL(Database):
    now_sql = "extract(epoch FROM now())::bigint"
    binary_collation = "C"
    triggers_per_table = 1  # they are counted as a set
    signs_triggers = True
    unsealed = log.UNSEALED
    has_arrays = True

    #: Aliases whose statements outside a transaction are above READ COMMITTED.
    _isolated: ClassVar[set[str]] = set()
    _path: str | None = None

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        super().__init__(connection)
        self._cursors: dict[Hashable, Any] = {}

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
        # psycopg 3 waits in Python, and may leave a result unread. A cancel could hit the next statement.
        if pgconn := getattr(self.connection.connection, "pgconn", None):
            while pgconn.get_result() is not None:
                pass

    def own_transaction(self, patience: float | None) -> Enclosure:
        limit = "" if patience is None else "; SET LOCAL lock_timeout = 1"
        if patience:
            limit = f"; {_AT_MOST.format(max(1, int(patience * 1000)))}"
        return Enclosure([f"BEGIN ISOLATION LEVEL READ COMMITTED{limit}"])

    def briefly(self, work: Callable[[], T]) -> T:
        if not self.in_transaction():
            return self.atomically(work, patience=0)
        self.execute("SAVEPOINT dri_aside")
        try:
            return self._enclosed(_ASIDE, work)
        finally:
            self._clean_up(["RELEASE dri_aside"])

    def prepare_log(self, site: Site) -> None:
        log.prepare(self, site)

    def poll(self, feeds: Mapping[str, tuple[Site, Declaration]], limit: int) -> dict[str, Polled]:
        return log.poll(self, feeds, limit)

    def held_up(self, error: Exception) -> bool:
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

    def observe(self, sql: str) -> None:
        super().observe(sql)
        if _MOVES_PATH.search(sql):
            self._roaming.add(self.connection.alias)
            self._path = None
        elif _RESETS.match(sql):
            self._path = None

    def observe_rewritten(self, given: str, sent: str) -> None:
        super().observe_rewritten(given, sent)
        if _MOVES_PATH.search(sent) and not _MOVES_PATH.search(given):
            _movers.update(dict.fromkeys(map(_kind, orm.other_wrappers(self.connection)), True))

    def _is_path_wrapped(self) -> bool:
        return any(map(_moves_path, orm.other_wrappers(self.connection)))

    def _on_the_path(self, sql: str, params: Sequence[object] = ()) -> list[Any]:
        """Run a query under the search path that the application's own would have."""
        if not self._is_path_wrapped():
            return self.execute(sql, params)
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def connected(self) -> None:
        super().connected()
        self._cursors.clear()
        self._path = None

    def scope_is_per_thread(self) -> bool:
        return super().scope_is_per_thread() or hasattr(self.connection, "schema_name")

    def scope(self) -> Hashable:
        connection = self.connection
        given = connection.settings_dict
        tenant = getattr(connection, "schema_name", None)  # django-tenants and its kin
        if self._is_path_wrapped():
            ((tenant,),) = self._on_the_path(_PATH)
        elif tenant is None and connection.alias in self._roaming:
            tenant = self._path if connection.connection is not None else None
            if tenant is None:
                ((tenant,),) = self.execute(_PATH)
                # The end of a transaction can undo SET without a statement that we see.
                self._path = None if self.in_transaction() else tenant
        return given["NAME"], given["USER"], given["OPTIONS"].get("options"), tenant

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
        ((allowed,),) = self.execute("SELECT has_function_privilege('pg_control_system()', 'EXECUTE')")
        return digest(self.execute("SELECT system_identifier FROM pg_control_system()")) if allowed else ""

    def try_log(self, table: str, record: Callable[[], None]) -> bool:
        # Asked first, because an error would end the application's transaction.
        ((allowed,),) = self.execute("SELECT has_table_privilege(to_regclass(%s), 'INSERT')", [table])
        return bool(allowed) and super().try_log(table, record)

    def inspect(self, declaration: Declaration) -> Site | None:
        names = [self.quote(table) for table in wanted_tables(declaration)]
        found = self._on_the_path(catalogue.FIND_TABLES, [len(declaration.sources), names[0], names])
        site = catalogue.site_of(self, declaration, [oid or 0 for (oid,) in found])
        if site and site.snapshots:
            self._isolated.add(self.connection.alias)
        return site

    def index_names(self, feed_table: str) -> list[str]:
        listing = (
            "SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = to_regclass(%s)"
        )
        return [name for (name,) in self.execute(listing, [feed_table])]

    def links(self) -> list[Link]:
        return catalogue.links(self)

    def watch(self, site: Site, declaration: Declaration, names: Mapping[str, Source]) -> Watch:
        return triggers.watch(site, declaration, names)

    def create_triggers(self, site: Site, feed: str, source: Source) -> None:
        triggers.create(self, site, feed, source)

    def update_triggers(self, site: Site, feed: str, source: Source) -> bool:
        triggers.update(self, site, feed, source)
        return False

    def drop_triggers(self, prefix: str) -> None:
        triggers.drop(self, prefix)
