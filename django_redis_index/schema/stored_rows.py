"""A row as Redis holds it: a JSON array of its values, its ticket and its number. Part of the stored format.

`write.lua` appends the last two. The number is stored as 0 where it is the row's name. A row that is past a
limit, or has an interval with years, is cut: some values are left empty, and a list of their positions
follows the values.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from types import GenericAlias

import msgspec

from django_redis_index.columns.column import Column, Row
from django_redis_index.exceptions import PastLimit

encode = msgspec.json.Encoder().encode
_encode_lines = msgspec.json.Encoder().encode_lines
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_TAIL = re.compile(rb",[1-9]\d*,(0|[1-9]\d{0,8})\]\Z").match


MAX_ROW_BYTES = 512 * 1024
MAX_INDEXED_BYTES = 8 * 1024  # of one value
MAX_LINKS = 500  # per row and field


class RowFormat:
    def __init__(self, columns: Sequence[Column], pk: Sequence[Column], indexed: Sequence[Column]) -> None:
        self._columns, self._pk = columns, pk
        #: The indexed columns whose values have no fixed size, once for each index.
        self.growing = [c for c in indexed if c not in pk and (c.many or c.codec.kind in ("text", "binary"))]
        self.indexed = frozenset(indexed) - set(pk)
        self._uncertain = [each for each in columns if each.codec.stand_in is not None]
        types = [GenericAlias(list, c.codec.stored) if c.many else c.codec.stored | None for c in columns]
        rows = GenericAlias(list, GenericAlias(tuple, (*types, int, int)))
        self._whole: Callable[[bytes], list[Row]] = msgspec.json.Decoder(rows, strict=False).decode
        self._cut = msgspec.json.Decoder(
            GenericAlias(tuple, (*types, list[int], int, int)), strict=False
        ).decode
        #: The placeholder of the rows' hash.
        self.header = encode([*(column.name for column in columns), "(ticket)", "(number)"])

    def decode(self, text: bytes) -> list[Row]:
        """A JSON array of stored rows. Raises DecodeError if one is damaged, and PastLimit if one is cut."""
        try:
            return self._whole(text)
        except msgspec.ValidationError:
            row = next(filter(self.cut_from, self._decode_any(text)))
            key = ", ".join(repr(row[column.position]) for column in self._pk)
            raise too_large(key, self._columns[self.cut_from(row)[0]]) from None

    def _decode_any(self, text: bytes) -> list[Row]:
        try:
            return self._whole(text)
        except msgspec.ValidationError:
            parts = map(bytes, _split(text))
            return list(map(self._decode_one, parts))

    def _decode_one(self, text: bytes) -> Row:
        if len(_split(text)) != len(self._columns) + 3:
            return self._whole(b"[%b]" % text)[0]
        row: Row = self._cut(text)
        if not (positions := self.cut_from(row)) or not set(positions) <= set(range(len(self._columns))):
            raise msgspec.ValidationError("A cut row names no column.")
        return row

    def cut_from(self, row: Row) -> Sequence[int]:
        """The positions of the values that the row lacks."""
        positions: Sequence[int] = row[len(self._columns)] if (len(row) - len(self._columns)) % 2 else ()
        return positions

    def fitted(self, rows: list[Row]) -> list[Row]:
        """The rows, with those cut that are past a limit."""
        longest = (
            max(map(len, filter(None, map(itemgetter(c.position), rows))), default=0) for c in self.growing
        )
        whole = not any(
            each.codec.stand_in in map(itemgetter(each.position), rows) for each in self._uncertain
        )
        if whole and max(longest, default=0) <= MAX_LINKS and len(encode(rows)) <= MAX_ROW_BYTES:
            return rows
        return list(map(self._fitted, rows))

    def _fitted(self, row: Row) -> Row:
        sizes = {
            column: len(encode(row[column.position])) for column in self._columns if column not in self._pk
        }
        cut = {
            column
            for column in self.growing
            if (len(row[column.position]) > MAX_LINKS if column.many else sizes[column] > MAX_INDEXED_BYTES)
        }
        cut |= {each for each in self._uncertain if row[each.position] == each.codec.stand_in}
        for column in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if sum(size for each, size in sizes.items() if each not in cut) <= MAX_ROW_BYTES:
                break
            cut.add(column)
        values: list[object] = [
            ([] if each.many else None) if each in cut else row[each.position] for each in self._columns
        ]
        return (*values, sorted(column.position for column in cut)) if cut else row

    def decode_each(self, texts: Sequence[bytes | None]) -> list[Row | None]:
        rows = iter(self._decode_any(b"[%b]" % b",".join(filter(None, texts))))
        return [next(rows) if text else None for text in texts]

    def decode_if_sound(self, text: bytes) -> Row | None:
        with suppress(ValueError):
            (row,) = self._decode_any(b"[%b]" % text)
            if 0 <= row[-1] < 2**32 and text.endswith(b",%d,%d]" % tuple(row[-2:])):
                return row
        return None

    def differing(self, row: Row, text: bytes) -> list[Column]:
        parts = _split(text)
        return [each for each in self._columns if bytes(parts[each.position]) != encode(row[each.position])]


def too_large(key: str, column: Column) -> PastLimit:
    name = column.name.removesuffix("__upper").removesuffix("__folded")
    row = f"The row {key}" if key else "A row"
    if column.many:
        hint = f"Remove SetIndex({name!r}) from the mirror's indexes."
        return PastLimit(f"{row} has more than {MAX_LINKS} links in {name!r}.", hint)
    if column.codec.stand_in is not None:
        reason = f"{row} has an interval with years in {name!r}, which only the database can compare."
        return PastLimit(reason, "Store it in days, as Django does.")
    limits = f"{MAX_ROW_BYTES // 1024} KB a row, and {MAX_INDEXED_BYTES // 1024} KB an indexed value"
    reason = f"{row} has too much in {name!r}: Redis holds {limits}."
    return PastLimit(reason, f"Add {name!r} to the mirror's `defer`, and to no index.")


def open_ended(rows: Sequence[Row]) -> list[bytes]:
    """Each row up to where its ticket follows."""
    return _encode_lines(rows).replace(b"]\n", b",\n").split(b"\n")[:-1]  # JSON has no line break of its own


def ticket_of(stored: Row) -> bytes:
    return b"%d" % stored[-2]


def number_of(name: bytes, stored: Row) -> int:
    return _number(name, stored[-1])


def number_if_same(name: bytes, row: Row, text: bytes) -> int | None:
    """The number, if `text` holds just this row. Comparing bytes is stricter and faster than decoding."""
    body = encode(row)[:-1]
    tail = text.startswith(body) and _TAIL(text, len(body))
    return _number(name, int(tail[1])) if tail else None


def _number(name: bytes, stored: int) -> int:
    return stored or (int(name) if name.isdigit() and len(name) < 10 else 0)
