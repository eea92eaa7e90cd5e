"""One answer of ours against SQL's.

Nearly always the two are the same, and that is all. If they are not, a write may have come between them. So
both are read again, between two catch-ups, and a difference counts only if no table's version has moved.
"""

from collections.abc import Callable, Sequence
from copy import copy
from time import monotonic, perf_counter
from typing import Literal

from django.db import Error

from django_redis_index import _context
from django_redis_index._process import one_per_process
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import NotServed
from django_redis_index.query import judging, reporting
from django_redis_index.query.execution.steps import Steps, drive
from django_redis_index.query.judging import Undecided
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.references import Reference
from django_redis_index.query.verifying import alarms
from django_redis_index.store import state
from django_redis_index.sync import upkeep
from django_redis_index.sync.lease import TimeBudget
from django_redis_index.sync.mirror import Mirror

#: "lagged": the first two answers were of different moments, and the second two agree.
Outcome = Literal["same", "lagged", "undecided", "differs"]
Sources = Callable[[Read], Steps[Answer | None]]

#: A lagging replica would otherwise have each of its reads repeated on the primary.
_budget = one_per_process(TimeBudget)


def settled_versions(mirrors: Sequence[Mirror]) -> list[bytes]:
    """Their versions, once they have every commit made before this call. Raises Undecided if one may not."""
    found: dict[Mirror, bytes] = {}
    for place in {each.place for each in mirrors}:
        own = [each for each in mirrors if each.place == place]
        if not upkeep.poll_now(own).issuperset(own):
            raise Undecided
        found.update(zip(own, (each.text for each in state.versions([e.store for e in own])), strict=True))
    if not all(found.values()):
        raise Undecided
    return [found[each] for each in mirrors]


def _difference(found: Answer, reference: Reference, rows: Sequence[Row]) -> str:
    ours, theirs = found.trimmed_rows(), reference.like_ours(rows)
    if judging.are_same(ours, theirs):
        return ""
    return judging.difference(ours, theirs, reference.leeway(), reference.names())


class Comparison:
    """Make it before SQL is asked, while the read is as its source has left it."""

    def __init__(self, read: Read, found: Answer, sources: Sources) -> None:
        self._read, self.found, self._sources = copy(read), found, sources
        self._started, self._seconds_compiling = perf_counter(), read.seconds_compiling

    def count(self, read: Read, outcome: Outcome, sql_seconds: float) -> None:
        """Without us, the read would also have been compiled."""
        read.seconds_comparing = perf_counter() - self._started
        reporting.compared(read, self.found, outcome, sql_seconds + self._seconds_compiling)

    def outcome(self, reference: Reference, rows: Sequence[Row]) -> Outcome:
        """`rows` are SQL's. It sounds the alarm if ours differ."""
        try:
            if not _difference(self.found, reference, rows):
                return "same"
            if _budget().spent():
                return "undecided"
            started = monotonic()
            try:
                with _context.Override(recording=None, scope_handler=None):
                    return self._confirmed(reference, rows)
            finally:
                _budget().charge(started)
        except (Undecided, NotServed, Error):
            return "undecided"

    def _confirmed(self, reference: Reference, first_rows: Sequence[Row]) -> Outcome:
        read, first = self._read, self.found
        before = settled_versions(first.mirrors)
        if read.scope:
            read.scope.versions.clear()
        found = drive(self._sources(copy(read)))
        if found is None:  # a cache has dropped its answer
            return "lagged"
        if (bool(found.plan), {*found.mirrors}) != (bool(first.plan), {*first.mirrors}):
            return "undecided"
        rows = reference.ask(on_primary=True)
        if not (what := _difference(found, reference, rows)):
            return "lagged"
        # If SQL itself has given two answers, we may have misjudged what it leaves open.
        is_steady = judging.are_same(sorted(rows, key=judging.form), sorted(first_rows, key=judging.form))
        if not (is_steady and reference.is_current() and settled_versions(first.mirrors) == before):
            return "undecided"
        alarms.sound(read, reference, found.mirrors, first.source, what)
        return "differs"
