"""The last step of a read: tells the tally, signals and the log who has answered it."""

import logging
from time import perf_counter

from django.dispatch import Signal
from msgspec.structs import replace

from django_redis_index import _boundary, conf, signals
from django_redis_index._logging import report
from django_redis_index._orm.callers import caller
from django_redis_index.exceptions import (
    AboutTheQuery,
    Disabled,
    Failed,
    InTestCase,
    NoLease,
    NotMirrored,
    NotServed,
    NotTakingPart,
    Refusal,
    Resting,
)
from django_redis_index.query import local_cache
from django_redis_index.query.examples import example_of
from django_redis_index.query.reads import NO_ROWS, Answer, Read
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Addition
from django_redis_index.store.searching import MAX_ROWS
from django_redis_index.store.tallies import Listed
from django_redis_index.sync import reviewing, tally, trimming
from django_redis_index.sync.tally import LARGE, MICROSECONDS, OWN, SOURCES, SQL, TIMED, TIMED_SQL, counters

_COLUMNS = {source: at for at, source in enumerate(SOURCES)}
_PLANS = {
    "memory": "take this process's own earlier answer",
    "remembered": "take the answer that SQL gave before",
    "none": "no row can match",
}


def served(read: Read, found: Answer) -> None:
    if found is not NO_ROWS:
        count_served(read, found)
    elif read.plain:  # Django would have asked nobody either
        return
    if not signals.read_served.receivers:
        return
    source = "none" if found.binding and not found.binding.asked else found.source
    reason, hint = found.refused or (read.refusal.args[1:] if read.refusal else ("", ""))
    details: dict[str, object] = {"plan": _PLANS.get(source), "reason": reason, "hint": hint}
    if source == "indexes":
        assert found.plan and found.binding
        details["plan"] = found.plan.explain(found.binding)
    elif source == "memory":
        details |= {"hit_rate": local_cache.cache().hit_rate, "size": local_cache.cache().size}
    _send(signals.read_served, read, read.alias, source=source, **details)


def withheld(read: Read, found: Answer, refusal: NotServed) -> None:
    """In shadow, the tally counts what would have happened. Signals tell what has."""
    count_served(read, found)
    counters.totals["shadowed"] += 1
    if signals.read_fell_back.receivers:
        _send(signals.read_fell_back, read, read.using, code=refusal.code, reason=refusal.reason, hint="")


def compared(read: Read, found: Answer, outcome: str, sql_seconds: float) -> None:
    counts = _counts_of(read, found)
    counts[TIMED] += 1
    counts[TIMED_SQL] += int(sql_seconds * 1e6)
    counters.totals["undecided" if outcome == "undecided" else "compared"] += 1
    if not conf.settings().shadow:
        counters.totals["verifying_microseconds"] += int(sql_seconds * 1e6)
    if read.scope:
        read.scope.seconds_comparing += perf_counter() - read.started
        read.scope.has_disagreed |= outcome != "same"


def _counts_of(read: Read, found: Answer) -> list[int]:
    shape = read.shape
    key = found.plan.root if found.plan and shape else (read.stats or shape or read.model, *found.mirrors)
    return (counters.shapes.get(key) or tally.add_served(key, read.model, shape, found.mirrors)).counts


def count_served(read: Read, found: Answer) -> None:
    counts = _counts_of(read, found)
    counts[_COLUMNS[found.source]] += 1
    counts[OWN] += int((perf_counter() - read.started - read.seconds_comparing) * 1e6)
    for mirror in found.mirrors:
        if found.source == "indexes":
            mirror.usage.indexed += 1
        else:
            mirror.usage.cached += 1
    if read.started > counters.overdue:
        _hand_in()


def _hand_in() -> None:
    """Where no response ends, as in a task."""
    tally.flush_if_due()
    reviewing.if_overdue()


def fell_back(read: Read, seconds: float, result: object) -> None:
    """SQL has given this result, and took so many seconds."""
    assert read.refusal
    model, refusal, (code, reason, hint) = read.model, read.refusal, read.refusal.args
    # Only now: had SQL failed too, the fault would be the query's.
    if isinstance(refusal, Failed) and refusal.__cause__:
        _boundary.log_once(refusal.__cause__, f"SQL answered a read of {model._meta.label}.")
    if not isinstance(refusal, Disabled | InTestCase | NotTakingPart):  # those must not make us connect
        _count_sql(read, refusal, seconds, result)
    if not isinstance(refusal, NotTakingPart) and (declaration := registry.find(model)):
        trimming.after_fallback(declaration, read.alias, refusal)
    level = logging.INFO if isinstance(refusal, AboutTheQuery) else logging.DEBUG
    report((model, reason), "SQL answered a read of %s. %s %s", model._meta.label, reason, hint, level=level)
    if signals.read_fell_back.receivers:
        _send(signals.read_fell_back, read, read.using, code=code, reason=reason, hint=hint)


def _count_sql(read: Read, refusal: NotServed, seconds: float, result: object) -> None:
    counted = _refused_counts(read, refusal)
    counted.counts[SQL] += 1
    counted.counts[LARGE] += bool(read.shape) and read.count_rows(result) > MAX_ROWS
    tally.note_read(read.model, read.mirrors)
    counted.counts[MICROSECONDS] += int(seconds * 1e6)
    # Its compiling is done once, be it for us or for SQL.
    counted.counts[OWN] += int(max(0, perf_counter() - read.started - seconds - read.seconds_compiling) * 1e6)
    for mirror in read.mirrors if isinstance(refusal, AboutTheQuery | NoLease | Resting) else ():
        mirror.usage.note_miss(seconds)
    for mirror in read.uncopied:
        mirror.usage.wanted += 1
    if read.started > counters.overdue:
        _hand_in()


def _refused_counts(read: Read, refusal: NotServed) -> tally.ShapeCounts:
    """The reads that one place in the code has kept to SQL are counted together, whatever they ask."""
    if isinstance(refusal, Refusal) and refusal.culprit:
        blamed = Listed("", "", refusal.code, refusal.reason, refusal.hint, where=refusal.culprit)
        return counters.shapes.get(blamed) or tally.add(blamed, blamed)
    could_be_mirrored = isinstance(refusal, NotMirrored) and isinstance(refusal.hint, Addition)
    if is_sampled := could_be_mirrored and read.plain and tally.may_sample(read.model):
        read.parse()
        read.refusal = refusal
    key = (read.shape or read.model, refusal.reason, is_sampled)
    if counted := counters.shapes.get(key):
        return counted
    if not tally.has_room():
        return tally.add(key, None)
    listed = tally.refused(read.model, read.shape, refusal)
    if isinstance(refusal, AboutTheQuery):
        can_plan = refusal.hint and (is_sampled or not isinstance(refusal, NotMirrored))
        listed = replace(listed, where=caller(), example=example_of(read) if can_plan else None)
    return tally.add(key, listed)


def _send(signal: Signal, read: Read, using: str, **details: object) -> None:
    details |= {
        "duration": perf_counter() - read.started,
        "queryset": read.for_signals(),
        "sql": read.sql_text,
    }
    _boundary.send(signal, read.model, using=using, **details)
