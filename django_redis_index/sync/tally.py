"""Counts this process's reads by shape and source, and hands the counts in to Redis after a response."""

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
from django_redis_index.exceptions import AboutTheQuery, InTransaction, KeptToSQL, NotServed
from django_redis_index.indexes.structures import Structure
from django_redis_index.schema.declaration import Addition
from django_redis_index.store import tallies
from django_redis_index.store.tallies import Listed
from django_redis_index.sync.mirror import Mirror

SOURCES = ("memory", "indexes", "remembered", "sql")
MEMORY, INDEXES, REMEMBERED, SQL, MICROSECONDS = range(5)
#: Between two hand-ins. Where no response ends, as in a task, a read does one after the longer time.
SECONDS, OVERDUE_SECONDS = 5.0, 60.0
_MAX_LINES = 2000
_MAX_TEXT = 400
#: Other reasons may quote a server's error, and with it a value.
_QUOTED = (AboutTheQuery, InTransaction, KeptToSQL)


@dataclass(slots=True)
class Line:
    listed: Listed | None
    models: set[str]  # those whose mirrors it reads
    counts: list[int] = field(default_factory=lambda: [0] * (MICROSECONDS + 1))


class Sheet:
    """What has not been handed in yet. Threads may lose a count, which is cheaper than a lock."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.begin()
        self.due = 0.0
        #: The indexes that plans have chosen, by model. Plans last, so this does too.
        self.used: dict[str, set[str]] = defaultdict(set)

    def begin(self) -> None:
        self.lines: dict[object, Line] = {}
        self.totals: Counter[str] = Counter()
        self.process, self.statements = os.getpid(), Database.statements[0]
        self.due, self.overdue = perf_counter() + SECONDS, perf_counter() + OVERDUE_SECONDS


sheet = owned(Sheet())


def new_line(
    key: object,
    model: type[Model],
    shape: Shape | None,
    mirrors: Iterable[Mirror] = (),
    refusal: NotServed | None = None,
) -> Line:
    """`key` stands for the shape, and is quick to hash."""
    if len(sheet.lines) >= _MAX_LINES or not conf.settings().tally:
        return sheet.lines.get(None) or sheet.lines.setdefault(None, Line(None, set()))
    label = (model._meta.concrete_model or model)._meta.label
    line = Line(_listed(label, shape, refusal), {label, *(each.declaration.label for each in mirrors)})
    return sheet.lines.setdefault(key, line)


def _listed(label: str, shape: Shape | None, refusal: NotServed | None) -> Listed:
    query = describing.describe(shape)[:_MAX_TEXT] if shape else ""
    if refusal is None:
        fields, tested = describing.btree(shape) if shape else ((), 0)
        return Listed(label, query, btree=fields, tested=tested)
    if not isinstance(refusal, _QUOTED):
        return Listed(label, query, refusal.code)
    hint = refusal.hint
    adds = (hint.label, hint.indexes) if isinstance(hint, Addition) else ("", ())
    return Listed(label, query, refusal.code, refusal.reason[:_MAX_TEXT], str(hint), *adds)


def note_used(mirror: Mirror, indexes: Iterable[Structure]) -> None:
    sheet.used[mirror.declaration.label].update([each.name for each in indexes])


def note_write(mirror: Mirror) -> None:
    sheet.totals[f"writes {mirror.declaration.label}"] += 1


def after_response(**kwargs: object) -> None:
    if sheet.lines or sheet.totals:
        hand_in_if_due()


def hand_in_if_due() -> None:
    if perf_counter() >= sheet.due and not _get_running_loop():
        sheet.due = perf_counter() + SECONDS  # at once, for the other threads
        hand_in()


def hand_in() -> None:
    taken = copy(sheet)
    sheet.begin()
    if taken.process != os.getpid() or not conf.settings().tally:  # after a fork, the parent hands them in
        return
    lines, totals = list(taken.lines.values()), taken.totals.copy()  # a thread may still count on them
    totals["own"] += sheet.statements - taken.statements
    shapes: dict[Listed, Counter[str]] = defaultdict(Counter)
    for line in lines:
        counts = dict(zip((*SOURCES, "microseconds"), line.counts, strict=True))
        totals.update(counts)
        if served := sum(line.counts[:SQL]):
            totals.update({f"reads {label}": served for label in line.models})
        if line.listed:
            shapes[line.listed].update(counts)
        else:
            totals["unlisted"] += 1
    for label, names in list(sheet.used.items()):
        if totals[f"reads {label}"]:
            totals.update(f"used {label} {name}" for name in list(names))
    with suppress(NotServed):
        return tallies.add(totals, sorted(shapes.items(), key=lambda pair: -pair[1]["microseconds"]))
    sheet.totals.update(totals)  # an outage belongs in the chart
