"""One pass over a mirror: the generations that it reads, and what it has found so far."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import msgspec

from django_redis_index.columns.column import Row
from django_redis_index.drift.report import Report, add_example, tick
from django_redis_index.schema.layout import Key, Layout
from django_redis_index.store import auditing
from django_redis_index.sync import catchup, examining
from django_redis_index.sync.mirror import Mirror

MAX_SYNCED = 10_000  # a repair of more rows than this is a rebuild


def decode(layout: Layout, text: bytes | int) -> Row | None:
    """The stored row. None if there is none, or if it is damaged."""
    row = layout.rows.decode_if_sound(text) if isinstance(text, bytes) else None
    return None if row is None or None in layout.pk_of(row) else row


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
        self.generations = catchup.follow(mirror)
        self._tickets = self.tickets()
        #: Per key, how many of its entries the rows in SQL account for.
        self.explained: dict[bytes, int] = defaultdict(int)
        #: The rows that were reported, up to one more than a repair would sync.
        self.drifted: dict[bytes, Key | None] = {}

    def follow(self) -> None:
        if [each.id for each in catchup.follow(self.mirror)] != [each.id for each in self.generations]:
            raise auditing.Moved

    def tickets(self) -> list[bytes]:
        """Equal at two moments only if no sync began between them."""
        found = [auditing.census(each) for each in self.generations]
        if not all(each.whole for each in found):
            raise examining.not_built(self.mirror, "a key is missing from Redis")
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


def _shown(name: bytes, pk: Key | None) -> object:
    if pk is None:
        return name.decode(errors="backslashreplace")
    return msgspec.to_builtins(pk[0] if len(pk) == 1 else pk)
