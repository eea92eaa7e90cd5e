"""The two ways in which a read is compared: before it is served, or in shadow after SQL has answered it."""

from asyncio import _get_running_loop
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import Error

from django_redis_index import _context, conf
from django_redis_index._boundary import contain, is_interruption
from django_redis_index.exceptions import InShadow, KeptToSQL, NotServed, NotTakingPart
from django_redis_index.query import reporting
from django_redis_index.query.execution import steps
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.verifying import quarantine, sampling
from django_redis_index.query.verifying.comparing import Comparison, Outcome, Sources
from django_redis_index.query.verifying.naming import shape_name

T = TypeVar("T")


def enter_shadow(read: Read) -> steps.Steps[None]:
    """Raises NotServed unless the read takes part. A scope has been drawn as a whole."""
    yield steps.leave_loop
    if not read.scope and (_context.current().sql_only or not sampling.is_drawn()):
        raise NotTakingPart("SHADOW is on, and this read is not among those that are compared.")


def before_serving(read: Read, found: Answer, sources: Sources) -> steps.Steps[None]:
    """Raises NotServed if SQL is to answer after all."""
    if conf.settings().shadow:
        read.withheld = Comparison(read, found, sources)
        raise InShadow(f"SHADOW is on. Otherwise the source {found.source!r} would have answered.")
    is_due, may_be_new = sampling.is_due(read), sampling.may_be_new(read, found)
    if is_due or may_be_new:
        outcome = yield partial(_compare, read, Comparison(read, found, sources), is_due, may_be_new)
        if outcome == "differs":
            raise quarantine.refusal(shape_name(read))
        if outcome in ("lagged", "undecided") and not read.required:
            raise KeptToSQL("It was compared, and SQL had a newer answer or another that is just as right.")


def _guarded(work: Callable[[], T]) -> T | None:
    """Django would not do this work at all, so nothing that it raises is for the application."""
    try:
        return work()
    except (EmptyResultSet, Error):
        pass
    except Exception as error:
        contain(error, "An answer could not be compared with SQL's.", any_class=True)
    return None


def _compare(read: Read, comparison: Comparison, is_due: bool, may_be_new: bool) -> Outcome | None:
    """None if SQL was not asked, or has failed. Our answer is then served, as it is when not compared."""

    def compare() -> Outcome | None:
        started = perf_counter()
        with _context.Override(recording=None, scope_handler=None):
            reference = read.reference(comparison.found)
            try:
                rows = reference.ask(on_primary=False)
            except Exception as error:  # the database's, or that of a wrapper which forbids queries here
                if is_interruption(error):
                    raise
                return None
        seconds, outcome = perf_counter() - started, comparison.outcome(reference, rows)
        comparison.count(read, outcome, seconds)
        return outcome

    # A synchronous read on an event loop cannot ask SQL.
    if _get_running_loop() or not ((may_be_new and sampling.is_new(read, comparison.found)) or is_due):
        return None
    return _guarded(compare)


def in_shadow(read: Read, comparison: Comparison, refusal: NotServed) -> object:
    """What the caller gets from SQL, for a read that we would have served."""
    found, started = comparison.found, perf_counter()
    with _context.Override(recording=None, scope_handler=None):
        result, rows = read.by_sql_with_rows()
    seconds = read.seconds_comparing = perf_counter() - started

    def compare() -> None:
        if rows is not None:
            comparison.count(read, comparison.outcome(read.reference(found), rows), seconds)

    _guarded(compare)
    _guarded(partial(reporting.withheld, read, found, refusal))
    return result
