"""The Redis half of a sync: tickets, and the difference between old and new rows as one script call."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from django_redis_index.schema.columns import Board, Column, Facet, Row
from django_redis_index.schema.layout import encode
from django_redis_index.store import scripts
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call

BILLION = 10**9


class Ticket(NamedTuple):
    number: bytes
    server: bytes


class Step(NamedTuple):
    """A compare-and-set of the cursor or the fill position, done by the same script as the write."""

    field: bytes = b""
    before: bytes = b""
    after: bytes = b""


class Change(NamedTuple):
    name: bytes
    old: Row | None  # as Redis holds it, with ticket and number
    new: Row | None


def ticket_call(generation: Generation, names: Sequence[bytes], writer: bool) -> Call:
    return Call(scripts.TICKET, (generation.head, generation.rows), (*generation.args, int(writer), *names))


def group_name(board: Board, value: Any) -> bytes:
    """How a board names a group: a key that orders its ties, NULL first, and the value as JSON."""
    if value is None:
        return b"\1\0null"
    codec = board.column.codec
    if codec.kind == "float" and value == 0:
        value = 0.0
    return b"%b\0%b" % (codec.key(value), encode(value))


def write_call(generation: Generation, ticket: Ticket, changes: Sequence[Change], step: Step) -> Call:
    """The sections, in order: names; the tickets that the stored rows must have; new rows, open-ended;
    the sorted indexes that change, then per index the members to remove and to add, by row; the number
    of facet values, then each; the number of boards, then each with its groups. '' stands for "none".
    """
    layout = generation.layout
    keys = list(generation.fixed)
    place = {key: position for position, key in enumerate(keys, 1)}
    args: list[Any] = [*generation.args, *ticket, len(keys), *step]

    def section(values: Sequence[Any]) -> None:
        args.append(len(values))
        args.extend(values)

    names, olds, news = zip(*changes, strict=True) if changes else ((), (), ())
    section(names)
    section([b"%d" % old[-2] if old else b"" for old in olds] if any(olds) else ())
    section([encode(new)[:-1] + b"," if new else b"" for new in news])

    before, after = _Side(names, olds), _Side(names, news)
    moves = {}
    for index in layout.sorted:
        if (removed := before.members(index)) != (added := after.members(index)):
            moves[place[generation.index[index]]] = (
                [old if old != new else b"" for old, new in zip(removed, added, strict=True)]
                if before.rows
                else (),
                [new if old != new else b"" for old, new in zip(removed, added, strict=True)]
                if before.rows
                else added,
            )
    section(list(moves))
    for members in moves.values():
        section(members[0])
        section(members[1])

    values = [
        (facet, key, *move) for facet in layout.facets for key, move in _facet_moves(facet, changes).items()
    ]
    section([len(values)])
    for facet, key, label, leaving, joining in values:
        keys.append(generation.facet_value(facet, key))
        section([place[generation.index[facet]], len(keys), key, label, bytes(leaving), bytes(joining)])

    section([len(layout.boards)])
    for board in layout.boards:
        unkept, groups = _board_moves(board, changes)
        section([place[generation.index[board]], place[generation.totals[board]], unkept, len(groups)])
        for (scope, value), (rows, amount) in groups.items():
            section([scope, group_name(board, value), rows, *divmod(amount, BILLION)])
    return Call(scripts.WRITE, tuple(keys), tuple(args))


class _Side:
    """The old or the new rows of a write. Works by column, which is several times faster."""

    def __init__(self, names: Sequence[bytes], rows: Sequence[Row | None]) -> None:
        self.size = len(rows)
        self.positions = [position for position, row in enumerate(rows) if row]
        self.names = [names[position] for position in self.positions]
        self.rows = [row for row in rows if row]
        self.keys = cache(partial(Column.keys, rows=self.rows))

    def members(self, index: Any) -> list[bytes]:
        found: list[bytes] = index.members(self.keys, self.names) if self.rows else []
        if len(found) == self.size:
            return found
        spread = [b""] * self.size
        for position, member in zip(self.positions, found, strict=True):
            spread[position] = member
        return spread


def _facet_moves(facet: Facet, changes: Sequence[Change]) -> dict[bytes, tuple[bytes, list[int], list[int]]]:
    """Per value: its JSON, and the positions of the rows that leave it and that join it."""
    column = facet.column
    at, many = column.position, column.many
    moves: dict[Any, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for position, (_, old, new) in enumerate(changes):
        if old and new and old[at] == new[at]:
            continue
        for side, row in enumerate((old, new)):
            for value in () if not row else (row[at] or (None,)) if many else (row[at],):
                moves[value][side].append(position)
    by_key: dict[bytes, tuple[bytes, list[int], list[int]]] = {}
    for value, (leaving, joining) in moves.items():  # NaN is not equal to itself, but its key is
        entry = by_key.setdefault(column.key(value), (encode(value), [], []))
        entry[1].extend(leaving)
        entry[2].extend(joining)
    return by_key


def _board_moves(board: Board, changes: Sequence[Change]) -> tuple[int, dict[tuple[bytes, Any], list[int]]]:
    """The change in rows that have no exact amount, and per scope and value that in rows and total."""
    unkept, at = 0, board.column.position
    groups: dict[tuple[bytes, Any], list[int]] = defaultdict(lambda: [0, 0])
    for _, old, new in changes:
        for sign, row in ((-1, old), (1, new)):
            if row:
                amount, group = board.amount(row), groups[board.scope(row), row[at]]
                unkept += sign * (amount is None)
                group[0] += sign
                group[1] += sign * (amount or 0)
    return unkept, {key: move for key, move in groups.items() if any(move)}
