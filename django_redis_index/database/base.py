"""One Django connection, as this package uses it. Subclasses hold what differs per database."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from django.db import Error

from django_redis_index._orm import connections as orm
from django_redis_index.models import Batch, Change, Feed
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.dialect import Dialect
from django_redis_index.schema.layout import digest

T = TypeVar("T")
FEED, CHANGE, BATCH = (model._meta.db_table for model in (Feed, Change, Batch))
REPLICA = 'This is a replica. Name its primary in REDIS_INDEX["REPLICAS"].'
_ISOLATES = re.compile(
    r"(?:\b(?:SET|BEGIN|START)\b[^;]*|set_config\W*\w*)ISOLATION(?!\W*(?:LEVEL\W*|TO\W*)?READ.COMMITTED)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Site:
    """Where a declaration's tables are, as the catalogue tells it."""

    dialect: Dialect
    schema: str
    tables: dict[str, str]  # db_table -> its name in SQL, whatever the search path; the log's too
    refusal: str = ""  # why these tables cannot be mirrored
    snapshots: bool = False  # the server's default isolation is above READ COMMITTED
    timeline_sql: str = "''"
    shapes: dict[str, Any] = field(default_factory=dict)  # db_table -> what else its triggers depend on

    def feed(self, declaration: Declaration) -> str:
        return f"{self.schema}.{declaration.label}" if self.schema else declaration.label

    def trigger(self, feed: str, source: Source) -> str:
        """What the names of a table's triggers start with. A changed definition has a new name."""
        definition = (
            self.tables[source.table],
            source.key,
            self.tables[CHANGE],
            self.shapes.get(source.table),
        )
        return trigger_prefix(feed) + digest(*definition)


class Enclosure(NamedTuple):
    """The statements around a piece of work. Those of `undo` and `always` must be safe to repeat."""

    begin: Sequence[str]
    end: Sequence[str] = ("COMMIT",)
    undo: Sequence[str] = ("ROLLBACK",)
    always: Sequence[str] = ()


def trigger_prefix(feed: str) -> str:
    return f"dri_{digest(feed)}_"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class Database(ABC):
    begin_sql = "BEGIN"
    now_sql: str
    lock_sql = " FOR UPDATE SKIP LOCKED"
    for_update_sql = " FOR UPDATE"
    binary_collation: str
    triggers_per_table = 3
    has_arrays = False
    #: A write can still be uncommitted when its `execute()` returns.
    commits_late = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.quote = connection.ops.quote_name
        self._asked_for_snapshots = False

    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        with closing(orm.driver_cursor(self.connection)) as cursor:
            return self._execute_on(cursor, sql, params)

    def _execute_on(self, cursor: Any, sql: str, params: Sequence[Any]) -> list[Any]:
        try:
            with self.connection.wrap_database_errors:
                cursor.execute(sql, params or None)
                return list(cursor.fetchall()) if cursor.description else []
        except Error:
            raise
        except BaseException:  # from a signal's handler, such as a task's time limit
            self._finish_statement()
            raise

    def _finish_statement(self) -> None:
        """Make the connection usable after a statement that was interrupted."""
        self.recover()

    def lookup(self, sql: str, params: Sequence[Any]) -> list[Any]:
        """Run a short SELECT that is run often, and names its tables in full."""
        return self.execute(sql, params)

    def atomically(self, work: Callable[[], T], patience: float | None = None) -> T:
        """Run `work` in a short transaction of our own, or in the caller's if one is open.

        Our own waits for locks no longer than `patience`. Django's state is not involved.
        """
        return work() if self.in_transaction() else self._enclosed(self.own_transaction(patience), work)

    def with_a_write(self, work: Callable[[], T]) -> T:
        """Like `atomically`, for work that includes the application's statement and so keeps its isolation."""
        return work() if self.in_transaction() else self._enclosed(Enclosure([self.begin_sql]), work)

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

    def held_up(self, error: Exception) -> bool:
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
        return self.connection.settings_dict["AUTOCOMMIT"] and not self.in_transaction()

    def keeps_snapshot(self, site: Site | None) -> bool:
        """Whether a transaction may not see others' commits, which Redis would show."""
        return self._asked_for_snapshots or bool(site and site.snapshots)

    def observe(self, sql: str) -> None:
        """Note a statement that may have changed the session."""
        if _ISOLATES.search(sql):
            self._asked_for_snapshots = True

    def connected(self) -> None:
        self._asked_for_snapshots = False

    def scope(self) -> Hashable:
        """Differs whenever the same table name could mean another table."""
        name: str = self.connection.settings_dict["NAME"]
        return name

    def scope_is_per_thread(self) -> bool:
        return False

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

    def delete_changes_sql(self, table: str) -> str:
        return f"DELETE FROM {table}"

    @abstractmethod
    def _driver_busy(self) -> bool:
        """Whether a transaction was begun by raw SQL."""

    @abstractmethod
    def inspect(self, declaration: Declaration) -> Site | None:
        """None while one of the tables is missing. Never fails inside a caller's transaction."""

    @abstractmethod
    def signature_sql(self, site: Site, declaration: Declaration, triggers: list[str]) -> tuple[str, str]:
        """Two expressions: how many triggers work, and text that changes with whatever they cannot see."""

    @abstractmethod
    def create_triggers(self, site: Site, feed: str, source: Source) -> None: ...

    @abstractmethod
    def drop_triggers(self, prefix: str) -> None: ...


def wanted_tables(declaration: Declaration) -> list[str]:
    return [*(source.table for source in declaration.sources), FEED, CHANGE, BATCH]
