"""Counts this process's reads by shape and source, and flushes the counts to Redis after a response."""

import os
from asyncio import _get_running_loop
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from time import perf_counter

from django.db.models import Model

from django_redis_index import conf
from django_redis_index._orm import describing
from django_redis_index._orm.shapes import Shape, compared_fields
from django_redis_index._process import owned
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import NotServed, may_quote_a_value
from django_redis_index.indexes.structures import Structure
from django_redis_index.schema.declaration import Addition
from django_redis_index.store import tallies
from django_redis_index.store.tallies import Listed, ListedRoute
from django_redis_index.sync import uses
from django_redis_index.sync.mirror import Mirror

SOURCES = (*tallies.SERVING, "sql")
#: SQL's time for the reads that it answered, and ours for all. Then the compared reads, and SQL's time for
#: those. Last, SQL's answers that had more rows than the indexes return.
_COUNTED = (*SOURCES, "microseconds", "own_microseconds", "timed", "timed_microseconds", "large")
MEMORY, INDEXES, REMEMBERED, SQL, MICROSECONDS, OWN, TIMED, TIMED_SQL, LARGE = range(len(_COUNTED))
#: Between two flushes. Where no response ends, as in a task, a read does one after the longer time.
SECONDS, OVERDUE_SECONDS = 5.0, 60.0
_MAX_SHAPES = 2000
_MAX_TEXT = 400
#: The reads of a model without a mirror whose shapes are worked out between two flushes.
_MAX_SAMPLED = 20


@dataclass(slots=True)
class ShapeCounts:
    listed: Listed | None
    #: The models whose mirrors serve it, and the fields that it compares.
    models: Collection[str] = ()
    fields: Collection[str] = ()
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
        self.pages: dict[ListedRoute, Counter[str]] = {}
        #: The uses of mirrors that no served shape accounts for.
        self.other_uses: Counter[str] = Counter()
        self.sampled: Counter[type[Model]] = Counter()
        #: Not among the totals, since a request that has read nothing is no reason to connect.
        self.requests = 0
        self.process, self.statements = os.getpid(), Database.statements.copy()
        self.due, self.overdue = perf_counter() + SECONDS, perf_counter() + OVERDUE_SECONDS

    def __bool__(self) -> bool:
        return bool(self.shapes or self.totals or self.pages or self.other_uses)


counters = owned(Counters())


def _label(model: type[Model]) -> str:
    return (model._meta.concrete_model or model)._meta.label


def _query(shape: Shape | None) -> str:
    return describing.describe(shape)[:_MAX_TEXT] if shape else ""


def has_room() -> bool:
    return len(counters.shapes) < _MAX_SHAPES and conf.settings().tally


def may_sample(model: type[Model]) -> bool:
    counters.sampled[model] += 1
    return counters.sampled[model] <= _MAX_SAMPLED and has_room()


def add(key: object, listed: Listed | None) -> ShapeCounts:
    """`key` stands for the entry, and is quick to hash. Without room, it counts only in the totals."""
    if listed is None or not has_room():
        key = listed = None
    return counters.shapes.setdefault(key, ShapeCounts(listed))


def add_served(
    key: object, model: type[Model], shape: Shape | None, mirrors: Iterable[Mirror]
) -> ShapeCounts:
    if not has_room():
        note_read(model, mirrors)
        return add(key, None)
    btree, tested = describing.btree(shape) if shape else ((), 0)
    counted = add(key, Listed(_label(model), _query(shape), btree=btree, tested=tested))
    counted.models = {_label(model), *(each.declaration.label for each in mirrors)}
    counted.fields = set(map(uses.of_field, compared_fields(shape) if shape else ()))
    return counted


def refused(model: type[Model], shape: Shape | None, refusal: NotServed) -> Listed:
    if may_quote_a_value(refusal):
        return Listed(_label(model), _query(shape), refusal.code)
    hint = refusal.hint
    adds = (hint.label, hint.indexes) if isinstance(hint, Addition) else ("", ())
    return Listed(_label(model), _query(shape), refusal.code, refusal.reason[:_MAX_TEXT], str(hint), *adds)


def note_read(model: type[Model], mirrors: Iterable[Mirror] = ()) -> None:
    """SQL has answered a read of these, or a cached page or value was checked against them."""
    for label in {_label(model), *(each.declaration.label for each in mirrors)}:
        counters.other_uses[label] += 1


def note_used(mirror: Mirror, indexes: Iterable[Structure]) -> None:
    counters.used[mirror.declaration.label].update([each.name for each in indexes])


def note_write(mirror: Mirror) -> None:
    counters.totals[f"writes {mirror.declaration.label}"] += 1


def note_rehearsal(seconds_saved: float) -> None:
    counters.totals.update(rehearsed=1, rehearsed_microseconds=int(seconds_saved * 1e6))


def note_page(route: ListedRoute, seconds: float) -> None:
    if route in counters.pages or len(counters.pages) < _MAX_SHAPES:
        counts = counters.pages.setdefault(route, Counter())
        counts["requests"] += 1
        counts["microseconds"] += int(seconds * 1e6)


def after_response(**kwargs: object) -> None:
    if counters:
        flush_if_due()


def at_exit() -> None:
    if counters:
        flush()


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
    for name, now, before in zip(("own", "maintenance"), counters.statements, taken.statements, strict=True):
        totals[name] += now - before
    totals["requests"] += taken.requests
    used = taken.other_uses.copy()
    by_listing: dict[Listed, Counter[str]] = defaultdict(Counter)
    for counted in shapes:
        counts = dict(zip(_COUNTED, counted.counts, strict=True))
        totals.update(counts)
        if served := sum(counted.counts[:SQL]):
            totals.update({f"reads {label}": served for label in counted.models})
            used.update(dict.fromkeys([*counted.models, *counted.fields], served))
        if counted.listed:
            by_listing[counted.listed].update(counts)
        else:
            totals["unlisted"] += 1
    for label, names in list(counters.used.items()):
        used.update(uses.of_index(label, name) for name in list(names) if used[label])
    reads = sum(sum(each.counts[: SQL + 1]) for each in shapes) + taken.totals["reads_in_hits"]
    totals["reads_without_requests"] += reads * (not taken.requests)
    with suppress(NotServed):
        uses.add(reads, used, {name: count for name, count in totals.items() if name.startswith("writes ")})
        _flush_pages(taken.pages.copy())
        return tallies.add(totals, sorted(by_listing.items(), key=lambda pair: -pair[1]["microseconds"]))
    counters.totals.update(totals)  # an outage belongs in the chart
    counters.other_uses.update(used)


def _flush_pages(pages: Mapping[ListedRoute, Counter[str]]) -> None:
    by_outcome: Counter[str] = Counter()
    for route, counts in pages.items():
        by_outcome[route.outcome] += counts["requests"]
    if pages:
        tallies.add(by_outcome, sorted(pages.items(), key=lambda pair: -pair[1]["requests"]), of_pages=True)
