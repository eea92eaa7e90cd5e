"""The state of one read scope."""

from collections.abc import Callable, Hashable
from types import CodeType, FrameType

from django_redis_index import _context
from django_redis_index.capture.effects import Effect
from django_redis_index.query.versions import Versions
from django_redis_index.sync.mirror import Mirror


class Scope:
    def __init__(
        self, name: Callable[[], Hashable], opener: FrameType | None = None, function: CodeType | None = None
    ) -> None:
        """`name` tells scopes apart that tend to read different tables.

        `opener` is the frame at which its stack begins, and `function` the code that it decorates.
        """
        self.open: bool = True
        self._name = name
        self.outer = current_scope()
        self.versions, self.opener, self.function = Versions(name), opener, function
        self.effect: Effect = self.outer.effect if self.outer else ""
        #: Where the site's code had that effect: the first unknown SQL, or else the last write.
        self.culprit: str = self.outer.culprit if self.outer else ""
        #: For `after_write.py`: the tables that were polled since the last write, and whether each caught up.
        self.polled: dict[Mirror, bool] = {}
        self.catch_ups = self.reads_after_writes = 0
        #: Each read that is served is compared with SQL, and not only a share of them.
        self.compares_all: bool = bool(self.outer and self.outer.compares_all)
        #: What the reads have taken that were compared, on both sides.
        self.seconds_comparing = 0.0
        #: In one of those, SQL's answer was not ours, be it only because of a write.
        self.has_disagreed = False

    def note(self, effect: Effect, culprit: str = "") -> None:
        """Call it before the statement, and again after it, since it may have waited for a lock."""
        if culprit and self.effect != "unknown":
            self.culprit = culprit
        self.effect, self.polled = "unknown" if self.effect == "unknown" else effect, {}
        if self.outer:
            self.outer.note(effect, culprit)

    def reopened(self, opener: FrameType | None) -> "Scope":
        """A new one that goes on where this one has ended."""
        scope = Scope(self._name, opener)
        if self.effect:
            scope.note(self.effect, self.culprit)
        return scope

    def close(self) -> None:
        """Also for the tasks and threads that have copied its context."""
        self.open, self.opener = False, None
        self.versions.clear()


def current_scope() -> Scope | None:
    """The open scope in which a read here would be, if there is one."""
    context = _context.current()
    scope: Scope | None = context.scope
    return scope if scope and scope.open and not context.sql_only else None
