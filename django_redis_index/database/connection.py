"""One Django connection, as this package uses it. Subclasses hold what differs per database."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from time import monotonic
from typing import Any, ClassVar, NamedTuple, TypeVar

from django.db import Error

from django_redis_index import _context, conf
from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.columns.dialect import plain_name
from django_redis_index.database import backends, wrappers
from django_redis_index.database.session import Session
from django_redis_index.database.side_effects import Link, SideEffects
from django_redis_index.database.site import CHANGE, FEED, Site
from django_redis_index.exceptions import DatabaseUnfit
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration, Source

T = TypeVar("T")
DDL_PATIENCE = 10.0
_ADDRESS = itemgetter("HOST", "PORT", "NAME", "USER")
_OPTIONS = ("host", "port", "service", "options", "assume_role", "init_command", "read_default_file")
_DEFINES = re.compile(r"\b(?:CREATE|ALTER|DROP)\b", re.IGNORECASE)
_TEMPORARY = re.compile(
    r"\b(?:(?:CREATE|INTO)\s+(?:\w+\s+)?TEMP(?:ORARY)?\s+|OR\s+REPLACE\s+TEMP(?:ORARY)?\s+)"
    r"(?:RECURSIVE\s+)?(?:TABLE\s+|VIEW\s+)?(?:IF\s+NOT\s+EXISTS\s+)?([^\s(]+)"
    r"|\b(?:pg_)?temp\W?\.([^\s(]+)",
    re.IGNORECASE,
)
_ISOLATES = re.compile(
    r"(?:\b(?:SET|BEGIN|START)\b[^;]*|set_config\W*\w*)ISOLATION(?!\W*(?:LEVEL\W*|TO\W*)?READ.COMMITTED)",
    re.IGNORECASE,
)


class Enclosure(NamedTuple):
    """The statements around a piece of work. Those of `undo` and `always` must be safe to repeat."""

    begin: Sequence[str]
    end: Sequence[str] = ("COMMIT",)
    undo: Sequence[str] = ("ROLLBACK",)
    always: Sequence[str] = ()


class Watch(NamedTuple):
    """Expressions in SQL: how many triggers work, and a text that changes with whatever they cannot see."""

    working: str
    signature: str


class Triggers(NamedTuple):
    """Those that one feed should have on one table."""

    site: Site
    feed: str
    source: Source


class TriggerState(NamedTuple):
    working: bool = False  # as `Watch.working` counts them
    current: bool = True  # `update_triggers()` would leave them as they are
    other_definers: tuple[str, ...] = ()  # on MySQL, the other users whose rights they run with


class Polled(NamedTuple):
    """What one statement has found out about a feed."""

    last_batch: int
    token: str
    paused: bool
    catalogue: str  # cheaper than the signature. It changes whenever that does, and at other times too.
    changes: list[tuple[int, str | None]]  # the first unsealed ones, as id and row keys


class ViewDefinition(NamedTuple):
    select: str
    stamp: str = ""  # where the catalogue has one, it changes even if the view is changed back
    columns: tuple[str, ...] = ()  # if the view names them apart from its SELECT


class Unsealed(NamedTuple):
    """SQL for sealing: two values from the feed's row, and templates that take them as {0} and {1}."""

    values: str = "0, 0"
    among: str = "ORDER BY id"
    all_sealed: str = ""
    some_sealed: str = ""


class Catalogue(ABC):
    """One look at the tables of some declarations. It holds no connection, so threads can share it."""

    @abstractmethod
    def site_of(self, database: "Database", declaration: Declaration) -> Site | None:
        """None if one of its tables was missing. Whatever may fail for one model only is done here."""


def _ddl_committed() -> None:
    """A commit hook that marks a transaction as having run DDL. Django drops it when that ends."""


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Database(ABC):
    begin_sql = "BEGIN"
    now_sql: str
    poll_hint = ""
    lock_sql = " FOR UPDATE SKIP LOCKED"
    for_update_sql = " FOR UPDATE"
    keep_feed_sql = " ON CONFLICT DO NOTHING"
    binary_collation: str
    triggers_per_table = 3
    has_arrays = False
    #: A write can still be uncommitted when its `execute()` returns.
    commits_late = False
    #: The signature changes if a trigger is dropped and created again.
    signs_triggers = False
    unsealed = Unsealed()
    #: Per kind of column, the SQL that tells whether the driver loads a value as the database compares it.
    well_formed: ClassVar[dict[str, str]] = {}

    #: How many statements of its own the package has sent from this process: to serve, and for maintenance.
    statements: ClassVar[list[int]] = [0, 0]
    #: How many of the application's statements in this process may have changed the catalogue.
    definitions: ClassVar[list[int]] = [0]
    _side_effects: ClassVar[dict[tuple[str, str], SideEffects]] = owned({})
    #: For `functions.py`, per database: when to ask again, and each name's `Risk`.
    function_risks: ClassVar[dict[Hashable, tuple[float, dict[str, Any]]]] = owned({})

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.quote = connection.ops.quote_name
        self._asked_for_snapshots = self._limits_selects = False
        self._shadowed = ""
        #: The plain names of this connection's temporary tables and views.
        self.temporary: set[str] = set()
        self._connected_to: Hashable = None
        self._backend: tuple[object, tuple[str, str] | None] = None, None  # with the settings that it is for

    @cached_property
    def session(self) -> Session:
        return Session(self)

    def execute(self, sql: str, params: Sequence[object] = ()) -> list[Any]:
        cursor = orm.driver_cursor(self.connection)
        try:
            return self._execute_on(cursor, sql, params)
        finally:
            # After an interruption the connection may be closed, and that error would take its place.
            with suppress(self.connection.Database.Error):
                cursor.close()

    def _execute_on(self, cursor: Any, sql: str, params: Sequence[object]) -> list[object]:
        self.statements[_context.current().in_maintenance] += 1
        try:
            with self.connection.wrap_database_errors:
                if self._limits_selects and sql.startswith("SELECT "):
                    self._run_limited(cursor, sql, params or None)
                else:
                    cursor.execute(sql, params or None)
                # In psycopg's pipeline mode, a result is described only once it is fetched.
                has_rows = sql.lstrip().startswith("SELECT") or cursor.description
                return list(cursor.fetchall()) if has_rows else []
        except Error:
            raise
        except BaseException:  # from a signal's handler, such as a task's time limit
            self._finish_statement()
            raise

    def _finish_statement(self) -> None:
        """Make the connection usable after a statement that was interrupted."""
        self.recover()

    def lookup(self, sql: str, params: Sequence[object]) -> list[Any]:
        """Run a short SELECT that is run often, and names its tables in full."""
        return self.execute(sql, params)

    def atomically(self, work: Callable[[], T], patience: float | None = None) -> T:
        """Run `work` in a short transaction of our own, or in the caller's if one is open.

        Our own waits for locks no longer than `patience`. Django's state is not involved.
        """
        return work() if self.in_transaction() else self._enclosed(self.own_transaction(patience), work)

    def with_a_write(self, work: Callable[[], T]) -> T:
        """Like `atomically`, for work that includes the application's statement. It keeps its isolation."""
        return work() if self.in_transaction() else self._enclosed(Enclosure([self.begin_sql]), work)

    def as_one(self, work: Callable[[], T]) -> T:
        """Run reads, the application's among them, in one transaction. None may be open."""
        return self._enclosed(Enclosure(["BEGIN"]), work)

    def change_schema(self, work: Callable[[], T], patience: float = DDL_PATIENCE) -> T:
        """Like `atomically`, for work that may well be refused. That leaves a caller's transaction usable."""
        if self.in_transaction() and self.connection.features.can_rollback_ddl:
            savepoint = Enclosure(
                ["SAVEPOINT dri_schema"], (), ["ROLLBACK TO dri_schema"], ["RELEASE dri_schema"]
            )
            return self._enclosed(savepoint, work)
        return self.atomically(work, patience)

    def briefly(self, work: Callable[[], T]) -> T:
        """Run reads that must not wait for a table's lock. They leave a caller's transaction as it was."""
        return work()

    def select_briefly(self, work: Callable[[], T]) -> T:
        """As `briefly()`, for work that sends only SELECTs. Where it can, each carries its own limit."""
        if self.in_transaction() or not self._may_limit_one_select():
            return self.briefly(work)
        try:
            self._limits_selects = True
            return work()
        finally:
            self._limits_selects = False

    def _may_limit_one_select(self) -> bool:
        return False

    def _run_limited(self, cursor: Any, select: str, params: Sequence[object] | None) -> None:
        raise NotImplementedError

    def _enclosed(self, enclosure: Enclosure, work: Callable[[], T]) -> T:
        # Not a context manager: a signal can strike between its __enter__ and the block, and nothing would
        # clean up. A transaction left open would take the application's next writes with it.
        left = [*enclosure.undo, *enclosure.always]
        try:
            try:
                for statement in enclosure.begin:
                    self.execute(statement)
                result = work()
                for statement in enclosure.end:
                    self.execute(statement)
                left = list(enclosure.always)
                return result
            finally:
                self._clean_up(left)
        except BaseException:
            self._clean_up(left)  # the signal may have struck the first attempt
            raise

    def _clean_up(self, left: list[str]) -> None:
        while left:
            with suppress(Error):
                self.execute(left[0])
            del left[0]

    @abstractmethod
    def own_transaction(self, patience: float | None) -> Enclosure: ...

    def is_lock_timeout(self, error: Exception) -> bool:
        """Whether the error only says that another connection has a lock, which will pass."""
        return False

    def recover(self) -> None:
        """After an error: drop a dead connection, so that the next query opens a new one."""
        connection = self.connection
        if connection.connection is not None and connection.autocommit and not connection.is_usable():
            connection.close()

    def in_transaction(self) -> bool:
        connection = self.connection
        return connection.connection is not None and (not connection.autocommit or self._driver_busy())

    def sees_only_commits(self) -> bool:
        """Whether a query would now see every commit, and nothing else. Only then may we sync."""
        return self.connection.settings_dict["AUTOCOMMIT"] and not (
            self.in_transaction() or self.why_other_tables()
        )

    def sees_every_commit(self, site: Site) -> bool:
        """Whether a query in the open transaction would now see every commit, and maybe more."""
        return not (self.keeps_snapshot(site) or self.why_other_tables() or self.connection.needs_rollback)

    def can_poll(self, site: Site) -> bool:
        """Whether the log would now show every commit, in a transaction or outside one."""
        return self.sees_every_commit(site) if self.in_transaction() else self.sees_only_commits()

    def why_other_tables(self) -> str:
        """Why the names of mirrored tables mean other tables on this connection, if they do."""
        return self._shadowed and f"A temporary table of this connection hides {self._shadowed}."

    def has_own_catalogue(self) -> bool:
        """Whether it may see tables as no other connection does, as after DDL that is not yet committed."""
        return orm.has_hook(self.connection, _ddl_committed) or bool(self.why_other_tables())

    def keeps_snapshot(self, site: Site | None) -> bool:
        """Whether a transaction may not see others' commits, which Redis would show."""
        return self._asked_for_snapshots or bool(site and site.snapshots)

    def defaults_to_snapshots(self) -> bool:
        """Whether the server gives this connection's transactions a level above READ COMMITTED."""
        return False

    def observe(self, sql: str) -> None:
        """Note a statement that may have changed the session."""
        if _ISOLATES.search(sql):
            self._asked_for_snapshots = True
        if _DEFINES.search(sql):
            self.definitions[0] += 1
            own = orm.in_own_atomic_block(self.connection) and not orm.in_test_case(self.connection)
            if own and not orm.has_hook(self.connection, _ddl_committed):
                orm.hook_first(self.connection, _ddl_committed)
            self._side_effects.clear()
            self.function_risks.clear()
        for name in map("".join, _TEMPORARY.findall(sql) if "temp" in sql.lower() else ()):
            self.temporary.add(plain_name(name))
            if plain_name(name) in map(plain_name, registry.feeds()):
                self._shadowed = name
                Session.changed_aliases.add(self.connection.alias)

    def observe_rewritten(self, given: str, sent: str, params: object) -> None:
        """Note that another execute wrapper has changed a statement."""
        self.observe(sent)
        self.session.observe_rewritten(given, sent, params)
        # No query with a comment is served, and django-mysql rewrites only those.
        if given.startswith("SELECT") and "/*" not in given and not wrappers.asks_the_same(given, sent):
            wrappers.rewriting.update(map(wrappers.kind_of, orm.other_wrappers(self.connection)))

    def connected(self) -> None:
        self._asked_for_snapshots, self._shadowed, self._connected_to = False, "", self.configured()
        self.temporary.clear()
        self.session.connected()

    def require_known(self) -> None:
        """Raises NotServed unless we know who is asking, and that they would get a mirror's values."""
        connection = self.connection
        if refusal := self.backend_refusal():
            raise DatabaseUnfit(*refusal)
        if connection.connection is None:
            if orm.has_foreign_receivers():  # one of them may choose a tenant
                connection.ensure_connection()
        elif self._connected_to != self.configured():
            raise DatabaseUnfit(f"The settings of {connection.alias!r} have changed since it connected.")
        if wrappers.rewriting and wrappers.rewriting & {
            *map(wrappers.kind_of, orm.other_wrappers(connection))
        }:
            raise DatabaseUnfit("An execute wrapper of this connection rewrites queries.")
        if (
            reason := (connection.connection is not None and self.why_other_tables())
            or self.session.why_values_differ()
        ):
            raise DatabaseUnfit(reason)

    def backend_refusal(self) -> tuple[str, str] | None:
        if self._backend[0] is not (settings := conf.settings()):
            self._backend = settings, backends.refusal(self.connection)
        return self._backend[1]

    def side_effects(self) -> SideEffects:
        key = (self.connection.alias, self.connection.settings_dict["NAME"])
        known = self._side_effects.get(key)
        if known is None or monotonic() > known.expires:
            try:
                known = self._side_effects[key] = SideEffects(self.links())
            except Error:  # the application's own statement will say what is wrong with the connection
                return known or SideEffects(())
        return known

    def write(self, run: Callable[[], T]) -> T:
        """Run a statement of the application's that fires our triggers."""
        return run()

    def try_log(self, table: str, record: Callable[[], None]) -> bool:
        """Write the log in the application's transaction, unless it is gone or closed to us."""
        try:
            record()
        except Error as error:
            if not self._lacks_log(error):
                raise
            return False
        return True

    def _lacks_log(self, error: Error) -> bool:
        return False

    def scope(self) -> Hashable:
        """Differs whenever the same table name could mean another table."""
        name: str = self.connection.settings_dict["NAME"]
        return name

    def session_key(self) -> Hashable:
        """Differs whenever the catalogue could tell this connection something else than before."""
        opened = self.connection.connection is not None and self._connected_to
        return opened or self.configured(), self.scope(), self.session.variant(), self.connection.timezone

    def session_name(self) -> Hashable:
        """The same in each process whose connection would get the same answers, and in no other."""
        return Database.session_key(self), self.session.settings()

    def configured(self) -> Hashable:
        """A project may change these while it runs, to give each tenant a server or a role."""
        given = self.connection.settings_dict
        return *_ADDRESS(given), *map(given["OPTIONS"].get, _OPTIONS)

    def reaches(self, declaration: Declaration, site: Site) -> bool:
        """Whether the tables' names mean the same here as on the primary, and we may read all of them."""
        names = ", ".join(self.quote(each.table) for each in declaration.sources)
        try:
            self.execute(f"SELECT * FROM {names} WHERE 1 = 0")
        except Error:  # it leaves a transaction usable, except on PostgreSQL
            return False
        return True

    def server(self) -> str:
        """A name for the server that its replicas share, where there is one."""
        return ""

    def identity(self) -> str:
        return str(self.connection.settings_dict["NAME"])

    def has_log(self) -> bool:
        return CHANGE in self.connection.introspection.table_names()

    def escapes_triggers(self, sql: str) -> bool:
        """Whether the statement may change rows without a trace in the log or the signature."""
        return False

    def leaves_results(self, sql: str) -> bool:
        """Whether the connection may take no other statement until this one's results have been read."""
        return False

    def schema_of(self, table: str) -> str:
        """The schema that the name now leads to, where there are schemas."""
        return ""

    def has_schema(self, schema: str) -> bool:
        return True

    def delete_changes_sql(self, table: str) -> str:
        return f"DELETE FROM {table}"

    def prepare_log(self, site: Site) -> None:  # noqa: B027
        """Add to the log's tables what only this database needs."""

    def poll(
        self, feeds: Mapping[str, tuple[Site, Declaration]], limit: int, on_any_server: bool = False
    ) -> dict[str, Polled]:
        """One statement for feeds of one log, with at most `limit` changes of each.

        With `on_any_server`, `Polled.catalogue` is the same on a replica that has the same tables.
        """
        catalogue_sql = self.replicated_catalogue_sql if on_any_server else self.catalogue_sql
        site = next(iter(feeds.values()))[0]
        table, changes = (site.tables[each].replace("%", "%%") for each in (FEED, CHANGE))
        cases = "".join(f" WHEN %s THEN {catalogue_sql(*each)}" for each in feeds.values())
        marks = ", ".join(["%s"] * len(feeds))
        first = (
            f"SELECT feed, id, row_key, NULL AS paused, NULL AS catalogue FROM {changes} "
            f"WHERE feed = %s ORDER BY id LIMIT {limit}"
        )
        rows = self.execute(
            f"SELECT {self.poll_hint}name, last_batch, token, paused, CASE name{cases} END FROM {table} "
            + f"WHERE name IN ({marks})"
            + f" UNION ALL SELECT * FROM ({first}) unsealed" * len(feeds),
            list(feeds) * 3,
        )
        found = {
            row[0]: Polled(row[1], row[2], bool(row[3]), str(row[4]), [])
            for row in rows
            if row[3] is not None
        }
        for name, number, row_keys, paused, _ in rows:
            if paused is None and name in found:
                found[name].changes.append((number, row_keys))
        return found

    def glance(self, declarations: Sequence[Declaration]) -> Catalogue:
        """Like `inspect`, but it waits for no table's lock. Such a table may seem missing or unfit."""
        return self.inspect(declarations)

    def catalogue_sql(self, site: Site, declaration: Declaration) -> str:
        """An expression for `Polled.catalogue`."""
        raise NotImplementedError

    def replicated_catalogue_sql(self, site: Site, declaration: Declaration) -> str:
        return self.catalogue_sql(site, declaration)

    @abstractmethod
    def view(self, name: str) -> ViewDefinition | None:
        """None unless it is an ordinary view that this connection may read."""

    @abstractmethod
    def _driver_busy(self) -> bool:
        """Whether a transaction was begun by raw SQL."""

    @abstractmethod
    def inspect(self, declarations: Sequence[Declaration]) -> Catalogue:
        """A few statements, however many there are. Never fails inside a caller's transaction."""

    @abstractmethod
    def index_names(self, feed_table: str) -> list[str]: ...

    @abstractmethod
    def links(self) -> list[Link]:
        """Every way in which a write to one table of this database leads to another."""

    @abstractmethod
    def watch(self, site: Site, declaration: Declaration, names: Mapping[str, Source]) -> Watch: ...

    @abstractmethod
    def trigger_states(self, wanted: Mapping[str, Triggers]) -> dict[str, TriggerState]:
        """By what their names start with. One statement or two, and no table is locked."""

    @abstractmethod
    def create_triggers(self, site: Site, feed: str, source: Source) -> None: ...

    def update_triggers(self, site: Site, feed: str, source: Source) -> bool:
        """Bring working triggers up to date. Returns whether changes may have been missed meanwhile."""
        return False

    @abstractmethod
    def drop_triggers(self, prefix: str) -> None: ...
