"""Tells the tally, signals and the log who has answered a read."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import TypeVar

from django.db.models import Model
from django.dispatch import Signal

from django_redis_index import _boundary, signals
from django_redis_index._logging import report
from django_redis_index._orm import compilers
from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.querysets import AnyQuerySet
from django_redis_index._orm.shapes import Shape
from django_redis_index.exceptions import AboutTheQuery, Disabled, Failed, InTestCase, NotServed
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.scopes.memory import Memory
from django_redis_index.schema import registry
from django_redis_index.sync import tally, trimming
from django_redis_index.sync.mirror import Mirror, primary
from django_redis_index.sync.tally import INDEXES, MEMORY, MICROSECONDS, REMEMBERED, SQL, sheet

T = TypeVar("T")


@dataclass(slots=True)
class Read:
    """It has a queryset, a statement or both."""

    model: type[Model]
    using: str
    queryset: "AnyQuerySet | None" = None
    statement: Statement | None = None
    shape: Shape | None = None  # unless it is large
    alias: str = ""  # of the mirror, where a router has its own idea of that
    mirror: Mirror | None = None  # the model's own, once it has been found
    sql: Callable[[], str] | None = None  # where neither of the two gives it
    started: float = field(default_factory=perf_counter)

    def as_sql(self) -> str:
        if self.sql:
            return self.sql()
        return self.statement.text() if self.statement else str(self._queryset().all().query)

    def _queryset(self) -> AnyQuerySet:
        if self.queryset is None:
            assert self.statement
            return self.statement.queryset()
        return self.queryset

    def send(self, signal: Signal, using: str, **details: object) -> None:
        details |= {
            "duration": perf_counter() - self.started,
            "queryset": self._queryset(),
            "sql": self.as_sql,
        }
        with compilers.unoffered():  # or a receiver's own query would be announced too, without end
            outcomes = signal.send_robust(self.model, using=using, **details)
        for _, outcome in outcomes:
            if isinstance(outcome, Exception) and _boundary.is_interruption(outcome):
                raise outcome


def _served(read: Read, source: str, plan: str, **details: object) -> None:
    read.send(signals.read_served, read.alias or primary(read.using), source=source, plan=plan, **details)


def from_indexes(read: Read, plan: Plan, binding: Binding) -> None:
    key = plan.root if read.shape else read.model
    line = sheet.lines.get(key) or tally.new_line(key, read.model, read.shape, plan.others)
    line.counts[INDEXES] += 1
    if read.started > sheet.overdue:
        tally.hand_in_if_due()
    if signals.read_served.receivers:
        if binding.asked:
            _served(read, "indexes", plan.explain(binding))
        else:
            from_nowhere(read)


def from_memory(read: Read, key: object, mirrors: Sequence[Mirror], memory: Memory) -> None:
    """`key` stands for the read's shape."""
    (sheet.lines.get(key) or tally.new_line(key, read.model, read.shape, mirrors)).counts[MEMORY] += 1
    if signals.read_served.receivers:
        details = {"hit_rate": memory.hit_rate, "size": memory.size}
        _served(read, "memory", "take this process's own earlier answer", **details)


def remembered(read: Read, key: object, mirrors: Sequence[Mirror]) -> None:
    (sheet.lines.get(key) or tally.new_line(key, read.model, read.shape, mirrors)).counts[REMEMBERED] += 1
    if signals.read_served.receivers:
        _served(read, "remembered", "take the answer that SQL gave before")


def from_nowhere(read: Read) -> None:
    if signals.read_served.receivers:
        _served(read, "none", "no row can match")


def _count_sql(read: Read, refusal: NotServed, seconds: float) -> None:
    key = (read.shape or read.model, refusal.reason)
    line = sheet.lines.get(key) or tally.new_line(key, read.model, read.shape, refusal=refusal)
    line.counts[SQL] += 1
    line.counts[MICROSECONDS] += int(seconds * 1e6)
    if read.started > sheet.overdue:
        tally.hand_in_if_due()


def by_sql(read: Read, refusal: NotServed, run: Callable[[], T]) -> T:
    started = perf_counter()
    with compilers.unoffered():
        result = run()
    try:
        _fell_back(read, refusal, perf_counter() - started)
    except Exception as error:
        _boundary.contain(error, "A read that SQL answered was not reported.")
    return result


def _fell_back(read: Read, refusal: NotServed, seconds: float) -> None:
    model, (code, reason, hint) = read.model, refusal.args
    # Only now: had SQL failed too, the fault would be the query's.
    if isinstance(refusal, Failed) and refusal.__cause__:
        _boundary.log_once(refusal.__cause__, f"SQL answered a read of {model._meta.label}.")
    if not isinstance(refusal, Disabled | InTestCase):  # those must not make us connect
        _count_sql(read, refusal, seconds)
    if declaration := registry.find(model):
        trimming.after_fallback(declaration, read.alias or primary(read.using), refusal)
    level = logging.INFO if isinstance(refusal, AboutTheQuery) else logging.DEBUG
    report((model, reason), "SQL answered a read of %s. %s %s", model._meta.label, reason, hint, level=level)
    if signals.read_fell_back.receivers:
        read.send(signals.read_fell_back, read.using, code=code, reason=reason, hint=hint)
