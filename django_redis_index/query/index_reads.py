"""The indexes as a source: plans the read, and runs the plan."""

from contextlib import suppress
from functools import partial
from typing import Any

from django_redis_index import _context
from django_redis_index._orm.shapes import Request
from django_redis_index.exceptions import AboutTheQuery, NoIndex, NoLease, Unsupported
from django_redis_index.query import admission, guard
from django_redis_index.query.execution import executor
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.versions import Versions
from django_redis_index.sync import earlier, stepping, watching


def get(read: Read) -> Steps[Answer | None]:
    """None if the fault lies with the query, which `read.refusal` then explains."""
    if (request := read.request) is None or read.refusal:
        return None
    plan = None
    try:
        plan, binding = read.plan(request), Binding(request.values, read.required)
        if not read.plain:
            for mirror in plan.mirrors:
                mirror.usage.asked += 1
        if (recording := _context.current().recording) and recording.lacks_versions(plan.mirrors):
            yield partial(recording.take_versions, plan.mirrors)
        if read.scope:
            return (yield from _in_scope(read, read.scope.versions, request, plan, binding))
        rows = plan.decoded((yield from executor.run(plan, binding, request, read.using)))
    except AboutTheQuery as refusal:
        read.refusal = refusal
        return (yield from _after_refusal(read, plan))
    return Answer("indexes", rows, plan.mirrors, None, plan, binding)


def _after_refusal(read: Read, plan: Plan | None) -> Steps[Answer | None]:
    """The query may only lack rows that have stepped back, or a new index. A required read waits for them."""
    if plan and not (read.plain and plan.defers):
        read.uncopied = [each for each in plan.mirrors if each.store.watches]
    if read.mirrors[0].is_earlier and isinstance(read.refusal, NoIndex):
        reason = f"The copy of {read.mirrors[0].declaration.label} with its new indexes is not built yet."
        read.refusal = NoIndex(
            f"{read.refusal.reason} {reason}", "Run `manage.py redis_index_worker --once`."
        )
    for mirror in read.uncopied:
        if read.required:
            yield partial(stepping.come_back_now, mirror)
        if mirror.store.live[0].choice is None:
            yield mirror.store.look
        if mirror.store.live[0].choice == watching.STEPPED_BACK:
            reason = f"{mirror.declaration.label} has stepped back, so Redis has none of its rows."
            read.refusal = Unsupported(reason, guard.STEPS_UP)
    has_returned = read.uncopied and not any(each.store.watches for each in read.uncopied)
    if read.required and (has_returned or (earlier.waiting() and (yield earlier.build_now))):
        read.refusal, read.uncopied = None, ()
        guard.check(read)
        return (yield from get(read))
    return None


def _run(read: Read, plan: Plan, binding: Binding, request: Request) -> Steps[Any]:
    """A plain queryset that needs a column which Redis lacks is served only if it has no rows."""
    if not (read.plain and plan.defers and read.stats):
        return (yield from executor.run(plan, binding, request, read.using))
    read.stats.tries_for_none -= 1
    with suppress(AboutTheQuery):
        if not plan.decoded(found := (yield from executor.run(plan, binding, request, read.using))):
            read.stats.tries_for_none = admission.TRIES_FOR_NONE
            return found
    raise _first_left_out(plan)


def _first_left_out(plan: Plan) -> NoIndex:
    mirror, column = plan.defers[0]
    return advice.not_stored(mirror.layout, column)


def _in_scope(
    read: Read, versions: Versions, request: Request, plan: Plan, binding: Binding
) -> Steps[Answer]:
    """The plan's tables, and those that the scope has read before, must be of one moment."""
    mirrors, joined, before = plan.mirrors, len(plan.mirrors) > 1, None
    if read.plain:
        guard.check_tables(read, mirrors)
        if plan.defers and not (read.stats and read.stats.tries_for_none > 0):
            raise _first_left_out(plan)
        if read.local_key or mirrors[0].store.watches:
            before = versions.of(mirrors)
        if mirrors[0].store.watches:
            raise advice.only_watched(mirrors[0].declaration)
    if versions.needs_check(mirrors):
        yield partial(versions.of, mirrors)
    notes, binding.stamps = versions.news_counts(mirrors) if joined else [], []
    rows = plan.decoded((yield from _run(read, plan, binding, request)))
    if versions.confirm(binding):
        return Answer("indexes", rows, mirrors, before, plan, binding)
    # A join reads its tables one after another. A write to just one of them cannot have torn a transaction.
    if joined:
        yield partial(versions.of, mirrors)
        if versions.news_counts(mirrors) != notes:
            raise NoLease("A transaction reached the tables of this join while they were read.")
    return Answer("indexes", rows, mirrors, None, plan, binding)
