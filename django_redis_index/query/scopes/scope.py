"""A read scope's state, and the rules on where plain querysets keep to SQL."""

import sys
from collections.abc import Callable, Hashable
from types import FrameType

from django_redis_index import _context
from django_redis_index.capture.selects import Effect
from django_redis_index.capture.writes import Writes
from django_redis_index.exceptions import KeptToSQL
from django_redis_index.query.scopes.versions import Versions

#: Whatever these read, they read in order to write or to validate. A project's overrides count too.
_WRITERS = frozenset(
    """
    save save_base delete update bulk_create bulk_update create get_or_create update_or_create refresh_from_db
    full_clean clean_fields validate_unique validate_constraints validate collect add remove clear set
    """.split()  # noqa: SIM905
)


class Scope:
    """`name` tells scopes apart that tend to read different tables. `opener` is where its stack begins."""

    def __init__(self, name: Callable[[], Hashable], opener: FrameType | None) -> None:
        self.open: bool = True
        self.outer = current()
        self.versions, self.opener = Versions(name), opener
        self.acted: Effect = self.outer.acted if self.outer else ""

    def note(self, effect: Effect) -> None:
        self.acted = "unknown" if self.acted == "unknown" else effect
        if self.outer:
            self.outer.note(effect)

    def begin_again(self) -> None:
        """Make the rest a scope of its own, unless a lock may still be held."""
        if self.acted == "writes" and not self.outer:
            self.versions.clear()
            self.acted = ""

    def close(self) -> None:
        """Also for the tasks and threads that have copied its context."""
        self.open, self.opener = False, None
        self.versions.clear()

    def require_leave(self, writes: Writes) -> None:
        """Raises NotServed where the code may rely on SQL."""
        if self.acted:
            what = "written or taken a lock" if self.acted == "writes" else "run SQL that may write or lock"
            raise KeptToSQL(f"This scope has {what}, so the rest of it uses SQL.")
        if _context.current().fresh_since is not None:
            raise KeptToSQL("A cache group's value is being computed.")
        if writes.has_acted() or _context.current().postponed:
            raise KeptToSQL("This transaction or bulk_writes() has written or taken a lock.")
        if writes.database.commits_late and writes.database.in_transaction():
            raise KeptToSQL("A SQLite transaction holds the database's lock.")
        frame: FrameType | None = sys._getframe(1)
        while frame and frame is not self.opener:
            if frame.f_code.co_name in _WRITERS:
                raise KeptToSQL(f"{frame.f_code.co_name}() reads in order to write or to validate.")
            frame = frame.f_back


def current() -> Scope | None:
    """The open scope in which a read here would be, if there is one."""
    context = _context.current()
    scope: Scope | None = context.scope
    return scope if scope and scope.open and not context.sql_only else None
