"""Answers a question from Redis or else from SQL, and tells whoever listens."""

import logging
from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

from django.db import router
from msgspec import DecodeError

from django_redis_index import signals
from django_redis_index._logging import report
from django_redis_index._orm import querysets
from django_redis_index.exceptions import NotServed
from django_redis_index.query import driving
from django_redis_index.query.driving import Steps
from django_redis_index.query.rows import Read
from django_redis_index.sync import trimming
from django_redis_index.sync.mirror import primary
from django_redis_index.sync.rebuild import refuse_unfit

T = TypeVar("T")
Question = Callable[[Read], Steps[T]]
#: Given the mirror's database, the same answer as the question's by a shorter way, or None.
Shortcut = Callable[[str], T | None]
_ABOUT_THE_QUERY = ("unsupported", "no-index", "limit")


def mirror_alias(queryset: Any) -> str:
    """A mirror follows the database that is written, even where reads go to a replica."""
    named, hints = querysets.routing(queryset)
    return primary(named or router.db_for_write(queryset.model, **hints))


def _announced(queryset: Any, question: Question[T], started: float) -> Steps[T]:
    read = Read(mirror_alias(queryset), queryset._redis == "required")
    try:
        result = yield from question(read)
    except DecodeError as error:
        report(
            ("decode", queryset.model),
            "A stored row of %s is damaged. Run `manage.py check_drift --repair`.",
            queryset.model._meta.label,
        )
        raise NotServed(
            "not-built", "A stored row is damaged.", "Run `manage.py check_drift --repair`."
        ) from error
    if signals.read_served.receivers:
        duration = perf_counter() - started
        signals.read_served.send_robust(
            queryset.model, queryset=queryset, using=read.alias, plan=read.describe(), duration=duration
        )
    return result


def serve(
    queryset: Any, question: Question[T], by_sql: Callable[[], T], shortcut: Shortcut[T] | None = None
) -> T:
    started, found = perf_counter(), None
    try:
        if shortcut and not signals.read_served.receivers and driving.may_block():
            found = shortcut(mirror_alias(queryset))
        if found is not None:
            return found
        return driving.run(_announced(queryset, question, started))
    except NotServed as refusal:
        if queryset._redis == "required":
            raise
        code, reason, hint = refusal.args
    driving.before_sql()
    result = by_sql()
    if code in trimming.UNATTENDED:
        trimming.after_fallback(queryset.model, mirror_alias(queryset), code)
    label, level = queryset.model._meta.label, logging.INFO if code in _ABOUT_THE_QUERY else logging.DEBUG
    report((label, reason), "SQL answered a read of %s. %s %s", label, reason, hint, level=level)
    if signals.read_fell_back.receivers:
        details = {"code": code, "reason": reason, "hint": hint, "duration": perf_counter() - started}
        signals.read_fell_back.send_robust(queryset.model, queryset=queryset, using=queryset.db, **details)
    return result


def plan_only(queryset: Any, question: Question[Any]) -> str:
    """The plan, given a healthy mirror and few enough rows. Raises NotServed if there is none."""
    read = Read(mirror_alias(queryset), dry=True)
    refuse_unfit(read.mirror(queryset.model))
    driving.drive(question(read))
    return read.describe()


def explain(queryset: Any, question: Question[Any]) -> str:
    try:
        plan_only(queryset, question)  # first, because a fault of the query outlasts any other
        read = Read(mirror_alias(queryset), insist=True)
        driving.drive(question(read))
    except NotServed as refusal:
        return f"SQL: {refusal}"
    return f"Redis: {read.describe()}."
