"""What a connection's statements have changed about its session, and so about the answers that it gets."""

import re
from collections.abc import Hashable
from typing import TYPE_CHECKING, ClassVar

from django_redis_index._orm import connections as orm
from django_redis_index._process import owned

if TYPE_CHECKING:
    from django_redis_index.database.connection import Database

#: Where a statement can begin: at the start, after another, after a comment, or in one that MySQL runs.
START = r"(?:^|;|\*/|/\*M?!\d*|--[^\n]*\n)\s*"
_MAX_KEPT = 32
_NOT_STANDARD = "This connection has changed {}, which changes the values that SQL gives."


class Session:
    """SQLite's. The other databases' sessions have more to change."""

    #: Aliases on which this process has seen a session change.
    changed_aliases: ClassVar[set[str]] = owned(set(), lasting=True)
    _LIKE = re.compile(r"\bPRAGMA\s+case_sensitive_like\W+(\w+)", re.IGNORECASE)

    def __init__(self, database: "Database") -> None:
        self.database, self.connection = database, database.connection
        self._like = ""

    def connected(self) -> None:
        self._like = ""

    def observe(self, sql: str, params: object) -> None:
        """Note a statement that has run."""
        for self._like in self._LIKE.findall(sql):  # noqa: B020
            self.changed_aliases.add(self.connection.alias)

    def observe_rewritten(self, given: str, sent: str, params: object) -> None:
        """Note that another execute wrapper has changed a statement, or added one."""
        self.observe(sent, params)

    def mark_stale(self) -> None:
        """Note that code has run which we cannot see into, such as a function."""

    def observe_query(self, sql: str) -> None:
        """Note a query that may have called such code."""

    def is_per_thread(self) -> bool:
        """Whether an event loop's stand-in for the connection may not know what the real one does."""
        return self.connection.alias in self.changed_aliases or orm.has_foreign_receivers()

    def tenant(self) -> Hashable:
        """Differs whenever the same table name could mean another table, or be closed to us."""
        return None

    def variant(self) -> Hashable:
        """Differs whenever the catalogue could say something else about the same tables."""
        return self._like

    def settings(self) -> str:
        """Differs whenever the same SQL could give another answer about the same rows."""
        return self._like

    def why_values_differ(self) -> str:
        """Why even a plain column would not be read as on other connections, if it would not."""
        return ""

    @staticmethod
    def _not_standard(name: str) -> str:
        return _NOT_STANDARD.format(name)


class MySQLSession(Session):
    """No rollback undoes a SET here, so the statements since connecting tell the state."""

    _SET = re.compile(rf"{START}SET\s+(?!STATEMENT\b|(?:\w+\s+)?TRANSACTION\b)([^;]*)", re.IGNORECASE)
    _NAMES = re.compile(r"(?:^|,)\s*(?:(?:SESSION|LOCAL)\s+|@@(?:\w+\.)?)?`?(@?\w+)", re.IGNORECASE)
    _HARMLESS = re.compile(r"@.*|.*(_timeout|_checks)|max_\w+_time|autocommit|sql_log_bin|\w+_isolation")
    _DISTORTING = ("time_zone", "role", "sql_select_limit", "sql_auto_is_null", "character_set_results")
    _COMPUTED = re.compile(r"(?<![@\w])@\w|\bSELECT\b", re.IGNORECASE)

    def __init__(self, database: "Database") -> None:
        super().__init__(database)
        self.connected()

    def connected(self) -> None:
        self._statements: dict[str, None] = {}
        self._distortion = ""

    def observe(self, sql: str, params: object) -> None:
        for assignments in self._SET.findall(sql):
            names = [name.lower() for name in self._NAMES.findall(assignments)]
            if not (names := [name for name in names if not self._HARMLESS.fullmatch(name)]):
                continue
            self.changed_aliases.add(self.connection.alias)
            unknown = len(self._statements) >= _MAX_KEPT or self._COMPUTED.search(assignments)
            if odd := next((name for name in names if unknown or name in self._DISTORTING), None):
                self._distortion = self._not_standard(odd)
            else:
                self._statements.pop(text := f"{assignments} {params!r}", None)  # the last one counts
                self._statements[text] = None

    def settings(self) -> str:
        return ";".join(self._statements) if self.connection.connection is not None else ""

    def why_values_differ(self) -> str:
        return self._distortion if self.connection.connection is not None else ""
