"""Counts this process's reads by shape and source, and flushes the counts to Redis after a response."""

import os
from asyncio import _get_running_loop
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from time import perf_counter

from django.db.models import Model

from django_redis_index import conf
from django_redis_index._orm import describing
from django_redis_index._orm.shapes import Shape
from django_redis_index._process import owned
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import NotServed, may_quote_a_value
from django_redis_index.indexes.structures import Structure
from django_redis_index.schema.declaration import Addition
from django_redis_index.store import tallies
from django_redis_index.store.tallies import Listed, ListedRoute
from django_redis_index.sync.mirror import Mirror

SOURCES = (*tallies.SERVING, "sql")
#: SQL's time for the reads that it answered, and ours for all. Then the compared reads, and SQL's time.
_COUNTED = (*SOURCES, "microseconds", "own_microseconds", "timed", "timed_microseconds")
MEMORY, INDEXES, REMEMBERED, SQL, MICROSECONDS, OWN, TIMED, TIMED_SQL = range(len(_COUNTED))
#: Between two flushes. Where no response ends, as in a task, a read does one after the longer time.
SECONDS, OVERDUE_SECONDS = 5.0, 60.0
_MAX_SHAPES = 2000
_MAX_TEXT = 400


@dataclass(slots=True)
class ShapeCounts:
    listed: Listed | None
    models: set[str]  # those whose mirrors it reads
    counts: list[int] = field(default_factory=lambda: [0] * len(_COUNTED))


class Counters:
    """What has not been flushed yet. Threads may lose a count, which is cheaper than a lock."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.begin()
        self.due = 0.0
        #: The indexes that plans have chosen, by model. Plans last, so this does too.
        self.used: dict[str, set[str]] = defaultdict(set)

    def begin(self) -> None:
        self.shapes: dict[object, ShapeCounts] = {}
        self.totals: Counter[str] = Counter()
        self.pages: Counter[ListedRoute] = Counter()
        #: Not among the totals, since a request that has read nothing is no reason to connect.
        self.requests = 0
        self.process, self.statements = os.getpid(), Database.statements[0]
        self.due, self.overdue = perf_counter() + SECONDS, perf_counter() + OVERDUE_SECONDS


counters = owned(Counters())


def add_shape(
    key: object,
    model: type[Model],
    shape: Shape | None,
    mirrors: Iterable[Mirror] = (),
    refusal: NotServed | None = None,
) -> ShapeCounts:
    """`key` stands for the shape, and is quick to hash."""
    if len(counters.shapes) >= _MAX_SHAPES or not conf.settings().tally:
        return counters.shapes.get(None) or counters.shapes.setdefault(None, ShapeCounts(None, set()))
    label = (model._meta.concrete_model or model)._meta.label
    counted = ShapeCounts(
        _listed(label, shape, refusal), {label, *(each.declaration.label for each in mirrors)}
    )
    return counters.shapes.setdefault(key, counted)


def _listed(label: str, shape: Shape | None, refusal: NotServed | None) -> Listed:
    query = describing.describe(shape)[:_MAX_TEXT] if shape else ""
    if refusal is None:
        fields, tested = describing.btree(shape) if shape else ((), 0)
        return Listed(label, query, btree=fields, tested=tested)
    if may_quote_a_value(refusal):
        return Listed(label, query, refusal.code)
    hint = refusal.hint
    adds = (hint.label, hint.indexes) if isinstance(hint, Addition) else ("", ())
    return Listed(label, query, refusal.code, refusal.reason[:_MAX_TEXT], str(hint), *adds)


def note_used(mirror: Mirror, indexes: Iterable[Structure]) -> None:
    counters.used[mirror.declaration.label].update([each.name for each in indexes])


def note_write(mirror: Mirror) -> None:
    counters.totals[f"writes {mirror.declaration.label}"] += 1


def note_rehearsal(seconds_saved: float) -> None:
    counters.totals.update(rehearsed=1, rehearsed_microseconds=int(seconds_saved * 1e6))


def note_page(route: ListedRoute) -> None:
    if route in counters.pages or len(counters.pages) < _MAX_SHAPES:
        counters.pages[route] += 1


def after_response(**kwargs: object) -> None:
    if counters.shapes or counters.totals or counters.pages:
        flush_if_due()


def flush_if_due() -> None:
    if perf_counter() >= counters.due and not _get_running_loop():
        counters.due = perf_counter() + SECONDS  # at once, for the other threads
        flush()


def flush() -> None:
    taken = copy(counters)
    counters.begin()
    if taken.process != os.getpid() or not conf.settings().tally:  # after a fork, the parent flushes them
        return
    shapes, totals = list(taken.shapes.values()), taken.totals.copy()  # a thread may still count on them
    totals["own"] += counters.statements - taken.statements
    totals["requests"] += taken.requests
    by_listing: dict[Listed, Counter[str]] = defaultdict(Counter)
    for counted in shapes:
        counts = dict(zip(_COUNTED, counted.counts, strict=True))
        totals.update(counts)
        if served := sum(counted.counts[:SQL]):
            totals.update({f"reads {label}": served for label in counted.models})
        if counted.listed:
            by_listing[counted.listed].update(counts)
        else:
            totals["unlisted"] += 1
    for label, names in list(counters.used.items()):
        if totals[f"reads {label}"]:
            totals.update(f"used {label} {name}" for name in list(names))
    with suppress(NotServed):
        _flush_pages(taken.pages.copy())
        return tallies.add(totals, sorted(by_listing.items(), key=lambda pair: -pair[1]["microseconds"]))
    counters.totals.update(totals)  # an outage belongs in the chart


def _flush_pages(pages: Counter[ListedRoute]) -> None:
    by_outcome: Counter[str] = Counter()
    for route, count in pages.items():
        by_outcome[route.outcome] += count
    if pages:
        tallies.add(
            by_outcome, [(each, {"requests": count}) for each, count in pages.most_common()], of_pages=True
        )
