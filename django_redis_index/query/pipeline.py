"""The steps of every read: guard, local cache, indexes, shared cache, SQL.

A plain queryset in a scope and a `redis_filter()` take the same ones. `reads.py` has what differs.
"""

from time import perf_counter
from typing import Any

from django.core.exceptions import EmptyResultSet

from django_redis_index import _context, conf
from django_redis_index._boundary import contained, refusal_for
from django_redis_index.exceptions import Differed, NoLease, NotMirrored, NotServed, NotStored
from django_redis_index.query import guard, index_reads, local_cache, reporting, shared_cache
from django_redis_index.query.execution import steps
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.reads import NO_ROWS, Answer, Read
from django_redis_index.query.verifying import quarantine, serving


def answer(read: Read) -> Any:
    """What Django would have got for the read. An error of ours on the way only sends it to SQL."""
    try:
        # Only a `redis_filter()` can be awaited. Django runs a plain queryset's async methods in a thread.
        found = steps.drive(_without_sql(read)) if read.plain else steps.run(_without_sql(read), read)
        loader = found.plan and found.plan.loader
        rows = loader.converted(found.rows, read.using) if loader else found.rows
    except Exception as error:
        refusal = refusal_for(error)
    else:
        return read.by_sql() if found is NO_ROWS else read.results(found, rows)
    return _fall_back(read, refusal)


def _without_sql(read: Read) -> Steps[Answer]:
    """The answer of the first source that has one. Raises NotServed if none has."""
    settings = conf.settings()
    if settings.shadow:
        yield from serving.enter_shadow(read)
    try:
        guard.check(read)
        found = yield from quarantine.unless_listed(read, _from_a_source(read))
    except EmptyResultSet:  # Django knows this by itself, and will ask no database
        found = NO_ROWS
    if found is None:
        assert read.refusal
        raise read.refusal
    if found is not NO_ROWS:
        if read.plain:
            local_cache.keep(read, found)
            guard.check_missing_rows(read, found)
        if recording := _context.current().recording:
            recording.note_served(read, found)  # `Statement.by_sql()` notes what SQL answers
        if settings.shadow or settings.verify:
            yield from serving.before_serving(read, found, _from_a_source)
    reporting.served(read, found)
    return found


def _from_a_source(read: Read) -> Steps[Answer | None]:
    return (
        local_cache.get(read)
        or (yield from index_reads.get(read))  # if they cannot serve the query, this sets `read.refusal`
        or (yield from shared_cache.get(read))  # after a miss, this sets `read.cache_under`
    )


def _fall_back(read: Read, refusal: NotServed) -> Any:
    """The one place where a read goes to the database."""
    reason = read.refuse(refusal)
    if read.required:
        raise reason
    # Their frames refer to the read. That cycle would keep the caller's variables alive.
    refusal.__traceback__ = reason.__traceback__ = None
    steps.require_thread()
    if read.withheld:
        return serving.in_shadow(read, read.withheld, refusal)
    if isinstance(refusal, Differed) and (recording := _context.current().recording):
        recording.refuse(NotStored(*refusal.args))
    if read.scope and (read.mirrors or not isinstance(refusal, NotMirrored)):
        read.scope.versions.note_sql(read.mirrors, just_now=True, catching_up=isinstance(refusal, NoLease))
    versions, started = read.cache_under, perf_counter()
    with _context.Override(scope_handler=None, falling_back=read):
        result, found = (read.by_sql(), None) if versions is None else shared_cache.by_sql(read, versions)
    contained(reporting.fell_back, "A read that SQL answered was not reported.")(
        read, perf_counter() - started, result
    )
    return read.results(found, found.rows) if found else result
