"""A row as Redis holds it: a JSON array of its values, its ticket and its number. Part of the stored format.

`write.lua` appends the last two. The number is stored as 0 where it is the row's name.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import GenericAlias

import msgspec

from django_redis_index.columns.column import Column, Row

encode = msgspec.json.Encoder().encode
_encode_lines = msgspec.json.Encoder().encode_lines
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_TAIL = re.compile(rb",[1-9]\d*,(0|[1-9]\d{0,8})\]\Z").match


class RowFormat:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        types = [GenericAlias(list, c.codec.stored) if c.many else c.codec.stored | None for c in columns]
        rows = GenericAlias(list, GenericAlias(tuple, (*types, int, int)))
        #: A JSON array of stored rows -> rows. Raises DecodeError if one is damaged.
        self.decode: Callable[[bytes], list[Row]] = msgspec.json.Decoder(rows, strict=False).decode
        #: The placeholder of the rows' hash.
        self.header = encode([*(column.name for column in columns), "(ticket)", "(number)"])

    def decode_each(self, texts: Sequence[bytes | None]) -> list[Row | None]:
        rows = iter(self.decode(b"[%b]" % b",".join(filter(None, texts))))
        return [next(rows) if text else None for text in texts]

    def decode_if_sound(self, text: bytes) -> Row | None:
        with suppress(ValueError):
            (row,) = self.decode(b"[%b]" % text)
            if 0 <= row[-1] < 2**32 and text.endswith(b",%d,%d]" % tuple(row[-2:])):
                return row
        return None

    def differing(self, row: Row, text: bytes) -> list[Column]:
        parts = _split(text)
        return [each for each in self._columns if bytes(parts[each.position]) != encode(row[each.position])]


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
