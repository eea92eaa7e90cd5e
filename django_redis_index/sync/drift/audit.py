"""One pass over a mirror: the generations that it reads, and what it has found so far."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from time import monotonic, sleep
from typing import Any

import msgspec

from django_redis_index.exceptions import NotServed
from django_redis_index.schema.columns import Row
from django_redis_index.schema.layout import Key, Layout
from django_redis_index.store import auditing
from django_redis_index.store.keys import Generation
from django_redis_index.sync import catchup
from django_redis_index.sync.drift.report import Report, add_example, tick
from django_redis_index.sync.mirror import Mirror

MAX_SYNCED = 10_000  # a repair of more rows than this is a rebuild
_PATIENCE = 30.0


def follow(mirror: Mirror) -> list[Generation]:
    """The live generations, once they have every commit made before this call.

    Unlike a reader it needs no lease, so busy writers cannot starve it.
    """
    deadline, last = monotonic() + _PATIENCE, None
    while True:
        try:
            views = mirror.store.look()
            if not all(view.live for view in views):
                raise catchup.not_built(mirror, "it is not in Redis")
            head = catchup.examine(mirror, views)
            last = last or (catchup.seal_all(mirror, 20) if head.unsealed else head.last)
            sound = [each for view in views if (each := view.sound(view.live))]
            late = [g for g in sound if catchup.cursor_of(views[g.partition], g).number < last.number]
            done = catchup.replay(mirror, views, late, last, 100)
            for view in views:
                if view.live and not view.sound(view.live):
                    raise catchup.not_built(mirror, view.of(view.live, b"broken").decode())
            if done:
                return sound
            deadline = monotonic() + _PATIENCE
        except NotServed as refusal:
            if refusal.code != "lease" or monotonic() > deadline:
                raise
            sleep(0.005)


def decode(layout: Layout, text: bytes | int) -> Row | None:
    """The stored row. None if there is none, or if it is damaged."""
    with suppress(ValueError):
        if isinstance(text, bytes):
            (row,) = layout.decode(b"[%b]" % text)
            if 0 <= row[-1] < 2**32 and text.endswith(b",%d,%d]" % tuple(row[-2:])):
                return None if None in layout.pk_of(row) else row
    return None


def pk_named(layout: Layout, name: bytes, text: bytes | int = 0) -> Key | None:
    """The pk of a stored row, if its name or else its text tells it."""
    with suppress(ValueError, ArithmeticError):
        pk = layout.parse_pk(json.loads(b"[%b]" % name, parse_float=Decimal))
        if layout.name(pk) == name and all(abs(part) < 2**63 for part in pk if isinstance(part, int)):
            return pk
    row = decode(layout, text)
    return layout.pk_of(row) if row and layout.names([row]) == [name] else None


def partition_of(layout: Layout, name: bytes, row: Row) -> int:
    column = layout.partition_by
    return layout.partition(column.key(row[column.position]) if column else name)


class Audit:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self.layout = mirror, mirror.layout
        self.report = Report(str(mirror))
        self.generations = follow(mirror)
        self._tickets = self.tickets()
        #: Per key, how many of its entries the rows in SQL account for.
        self.explained: dict[bytes, int] = defaultdict(int)
        #: The rows that were reported, up to one more than a repair would sync.
        self.drifted: dict[bytes, Key | None] = {}

    def follow(self) -> None:
        if [each.id for each in follow(self.mirror)] != [each.id for each in self.generations]:
            raise auditing.Moved

    def tickets(self) -> list[bytes]:
        """Equal at two moments only if no sync began between them."""
        found = [auditing.census(each) for each in self.generations]
        if not all(each.whole for each in found):
            raise catchup.not_built(self.mirror, "a key is missing from Redis")
        return [each.ticket for each in found]

    def was_quiet(self) -> bool:
        """Whether nothing was written since the audit began. Only then do equal counts prove anything."""
        self.follow()
        return self.tickets() == self._tickets

    def row_fault(self, kind: str, name: bytes, pk: Key | None, fields: Sequence[str] = ()) -> None:
        if name not in self.drifted:
            if len(self.drifted) <= MAX_SYNCED:
                self.drifted[name] = pk
            setattr(self.report, kind, getattr(self.report, kind) + 1)
            add_example(self.report, kind, _shown(name, pk))
            for each in fields:
                tick(self.report.fields, each)

    def index_fault(self, index: str, name: bytes = b"", text: bytes | int = 0) -> None:
        self.report.index_faults += 1
        tick(self.report.indexes, index)
        if name and (pk := pk_named(self.layout, name, text)):
            add_example(self.report, "index", _shown(name, pk))

    def score_fault(self, board: str, count: int = 1) -> None:
        self.report.score_faults += count
        tick(self.report.indexes, board, count)


def _shown(name: bytes, pk: Key | None) -> Any:
    if pk is None:
        return name.decode(errors="backslashreplace")
    return msgspec.to_builtins(pk[0] if len(pk) == 1 else pk)
