"""The Redis half of a sync: tickets, and the difference between old and new rows as one script call."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from django_redis_index.columns.column import Column, Row
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.indexes.structures import Facet, Sorted
from django_redis_index.schema.layout import Layout
from django_redis_index.schema.stored_rows import encode, open_ended, ticket_of
from django_redis_index.store import journal, scripts
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call

BILLION = 10**9
# Limits of one script, which keep it to a few milliseconds. A row that is past one goes alone.
SCRIPT_ROWS, SCRIPT_ENTRIES, SCRIPT_BYTES = 100, 800, 600_000
_TICKET_ROWS = 500


class Ticket(NamedTuple):
    number: bytes
    server: bytes


class Step(NamedTuple):
    """A compare-and-set of the cursor or the fill position, done by the same script as the write."""

    field: bytes = b""
    before: bytes = b""
    after: bytes = b""
    replayed: bytes = b""  # for the journal: the changes in the log that the cursor passes


class Changes(NamedTuple):
    """Rows by column. None stands for an absent row."""

    names: Sequence[bytes]
    olds: Sequence[Row | None]  # as Redis holds them, with ticket and number
    news: Sequence[Row | None]


def ticket_call(generation: Generation, names: Sequence[bytes], unread_after: float = 0) -> Call:
    """A writer gives `unread_after`: with no lease asked for in that many seconds, it gets no ticket."""
    args = (*generation.args, int(unread_after * 1e6), *names[:_TICKET_ROWS])
    return Call(scripts.TICKET, (generation.head, generation.rows), args)


def pieces(layout: Layout, changes: Changes, entries: int = SCRIPT_ENTRIES) -> list[Sequence[bytes]]:
    """The names in their order, cut so that no script has too many rows, index entries or bytes."""
    names, olds, news = changes
    if len(names) < 2:
        return [names]
    size = max(1, min(SCRIPT_ROWS, entries // len(layout.indexes)))
    growing = layout.rows.growing
    uneven = [each for each in layout.facets if not each.whole_values]
    if (
        not (layout.many or uneven)
        and (1 + len(growing)) * (len(encode(olds)) + len(encode(news))) <= SCRIPT_BYTES
    ):
        return [names[start : start + size] for start in range(0, len(names), size)]
    found: list[list[bytes]] = [[]]
    share = 0.0
    for name, old, new in zip(names, olds, news, strict=True):
        length, links = 0, 0
        for row in filter(None, (old, new)):
            length += len(encode(row)) + sum(len(row[c.position] or ()) for c in growing)
            links += sum(each.weight(row) for each in uneven)
        for column in layout.many.values():
            links += len(set(old[column.position] if old else ()) ^ set(new[column.position] if new else ()))
        cost = max(length / SCRIPT_BYTES, (len(layout.indexes) + links) / entries)
        if found[-1] and (share + cost > 1 or len(found[-1]) == SCRIPT_ROWS):
            found.append([])
            share = 0
        found[-1].append(name)
        share += cost
    return list(found)


def group_name(board: Board, value: Any) -> bytes:
    """How a board names a group: a key that orders its ties, NULL first, and the value as JSON."""
    if value is None:
        return b"\1\0null"
    codec = board.column.codec
    if codec.kind == "float" and codec.store:
        value = codec.store(float(value) + 0.0)  # one spelling for -0.0 and 0.0, and for each infinity
    return b"%b\0%b" % (codec.key(value), encode(value))


def write_call(generation: Generation, ticket: Ticket, changes: Changes, step: Step) -> Call:
    """The sections, in order: names; the tickets that the stored rows must have; new rows, open-ended;
    the members of `cuts` to remove and to add; the sorted indexes that change, then per index the members
    to remove and to add, by row; the number of facet values, then each; the number of boards, then each
    with its groups in five columns; the two lists of the journal's entry, if it gets one.
    '' stands for "none".
    """
    layout = generation.layout
    keys = [*generation.fixed, generation.journal]
    place = {key: position for position, key in enumerate(keys, 1)}
    args: list[object] = [*generation.args, *ticket, len(generation.fixed), *step[:3]]

    def section(values: Sequence[object]) -> None:
        args.append(len(values))
        args.extend(values)

    names, olds, news = changes
    section(names)
    section([ticket_of(old) if old else b"" for old in olds] if any(olds) else ())
    before, after = _RowSet(names, olds), _RowSet(names, news)
    section(after.bodies())
    was_cut, is_cut = before.cuts(layout), after.cuts(layout)
    section([each for each in was_cut if each not in is_cut])
    section(is_cut)

    moves, unchanged = {}, _unchanged_columns(layout.columns, olds, news)
    for index in layout.sorted:
        if unchanged.issuperset(index.columns):
            continue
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
        (facet, key, *move)
        for facet in layout.facets
        if facet.column not in unchanged
        for key, move in _facet_moves(facet, olds, news).items()
    ]
    section([len(values)])
    for facet, key, label, leaving, joining in values:
        keys.append(generation.facet_value(facet, key))
        section([place[generation.index[facet]], len(keys), key, label, bytes(leaving), bytes(joining)])

    boards = [b for b in layout.boards if not unchanged.issuperset(b.uses)]
    section([len(boards)])
    for board in boards:
        overflowed, groups = _board_moves(board, before.rows, after.rows)
        section([place[generation.index[board]], place[generation.totals[board]], overflowed])
        section([scope for scope, _ in groups])
        section([name for _, name in groups])
        section([rows for rows, _ in groups.values()])
        section([amount // BILLION for _, amount in groups.values()])
        section([amount % BILLION for _, amount in groups.values()])
    marks = None if step.field == b"fill" else journal.marks_of_rows(layout, olds, news)
    section(() if marks is None else [marks, step.replayed])
    return Call(scripts.WRITE, tuple(keys), tuple(args))


def _unchanged_columns(
    columns: Sequence[Column], olds: Sequence[Row | None], news: Sequence[Row | None]
) -> set[Column]:
    """The columns in which no row changes. Most writes change few, so most indexes need no work."""
    if not (all(olds) and all(news)):
        return set()
    before, after = (zip(*filter(None, rows), strict=False) for rows in (olds, news))
    return {column for column, old, new in zip(columns, before, after, strict=False) if old == new}


class _RowSet:
    """The old or the new rows of a write. Works by column, which is several times faster."""

    def __init__(self, names: Sequence[bytes], rows: Sequence[Row | None]) -> None:
        self.size = len(rows)
        self.positions = list(compress(range(self.size), rows))
        self.names = list(compress(names, rows))
        self.rows = list(filter(None, rows))
        self._keys: dict[Column, list[bytes]] = {}

    def keys(self, column: Column) -> list[bytes]:
        if column not in self._keys:
            self._keys[column] = column.keys(self.rows)
        return self._keys[column]

    def bodies(self) -> list[bytes]:
        return self._spread(open_ended(self.rows))

    def cuts(self, layout: Layout) -> list[bytes]:
        """Per value that a row lacks: whether it is indexed, its position, and the row's name."""
        if len(set(map(len, self.rows))) < 2 and not (self.rows and layout.rows.cut_from(self.rows[0])):
            return []
        return [
            b"%b%04d%b" % (b"i" if layout.columns[at] in layout.rows.indexed else b"r", at, name)
            for name, row in zip(self.names, self.rows, strict=True)
            for at in layout.rows.cut_from(row)
        ]

    def members(self, index: Sorted) -> list[bytes]:
        return self._spread(index.members(self.rows, self.keys, self.names) if self.rows else [])

    def _spread(self, found: list[bytes]) -> list[bytes]:
        if len(found) == self.size:
            return found
        spread = [b""] * self.size
        for position, each in zip(self.positions, found, strict=True):
            spread[position] = each
        return spread


def _facet_moves(
    facet: Facet, olds: Sequence[Row | None], news: Sequence[Row | None]
) -> dict[bytes, tuple[bytes, list[int], list[int]]]:
    """Per value: its JSON, and the positions of the rows that leave it and that join it."""
    column = facet.column
    at, values_of = column.position, facet.values
    by_key: dict[bytes, tuple[bytes, list[int], list[int]]] = {}
    for joins, rows, others in ((False, olds, news), (True, news, olds)):
        moves: dict[Any, list[int]] = defaultdict(list)
        for position, row in enumerate(rows):
            if not row or ((other := others[position]) and other[at] == row[at]):
                continue
            for value in values_of(row):
                moves[value].append(position)
        for value, positions in moves.items():  # NaN is not equal to itself, but its key is
            _, leaving, joining = by_key.setdefault(column.key(value), (encode(value), [], []))
            (joining if joins else leaving).extend(positions)
    for _, leaving, joining in by_key.values():
        if leaving:  # the script adds before it removes, so a row that keeps a value must not leave it
            leaving[:] = set(leaving).difference(joining)
    return by_key


def _board_moves(
    board: Board, olds: Sequence[Row], news: Sequence[Row]
) -> tuple[int, dict[tuple[bytes, bytes], list[int]]]:
    """The change in rows that have no exact amount, and per scope and group that in rows and total."""
    overflowed, value_of = 0, itemgetter(board.column.position)
    groups: dict[tuple[bytes, bytes], list[int]] = defaultdict(lambda: [0, 0])
    for sign, rows in ((-1, olds), (1, news)):
        scopes = map(board.scope, rows) if board.within else repeat(b"")
        amounts = map(board.amount, rows) if board.summed else repeat(1)
        alike = Counter(zip(scopes, map(value_of, rows), amounts, strict=False))
        for (scope, value, amount), count in alike.items():
            group = groups[scope, group_name(board, value)]
            group[0] += sign * count
            if amount is None:
                overflowed += sign * count
            else:
                group[1] += sign * count * amount
    return overflowed, {key: move for key, move in groups.items() if move[0] or move[1]}
