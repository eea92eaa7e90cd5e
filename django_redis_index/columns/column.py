"""A column of a mirrored row, on one database."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from django_redis_index.columns.codecs import Codec, ModelField
from django_redis_index.columns.dialect import TextRules

#: The stored values in column order. Read from Redis, the ticket and the row number follow.
Row = Sequence[Any]


@cache
def _decoder(stored: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(stored | None, strict=False).decode


@dataclass(eq=False, slots=True)
class Column:
    """A field, its upper-case or folded form, or the list of a many-to-many field's targets."""

    name: str
    field: ModelField
    codec: Codec
    rules: TextRules
    null: bytes  # the order key of NULL
    prepares: bool  # a custom field turns a lookup's value into the database's own
    nullable: bool
    unique: bool
    foreign_type: bool  # the column is of another type than its field's, so only SQL can compare it
    position: int = -1  # in a row; -1 if it is not stored
    many: bool = False
    upper: bool = False
    folded: bool = False

    def key(self, value: object) -> bytes:
        return self.null if value is None else self.codec.key(value)

    def keys(self, rows: Iterable[Row]) -> list[bytes]:
        position, key, null = self.position, self.codec.key, self.null
        return [null if (value := row[position]) is None else key(value) for row in rows]

    def values(self, row: Row) -> Sequence[object]:
        """A row with no links counts under NULL, as in a LEFT JOIN."""
        value = row[self.position]
        return value or (None,) if self.many else (value,)

    def by_key(self, row: Row) -> dict[bytes, Any]:
        return {self.key(each): each for each in self.values(row)}

    @property
    def from_json(self) -> Callable[[bytes], object]:
        return _decoder(self.codec.stored)
