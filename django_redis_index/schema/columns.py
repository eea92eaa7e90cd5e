"""The columns of a mirrored row, and the indexes over them, on one kind of database."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec

from django_redis_index.schema import ordering
from django_redis_index.schema.codecs import Codec, sqlite_decimal
from django_redis_index.schema.dialect import TextRules

#: The stored values in column order. Read from Redis, the ticket and the row number follow.
Row = Sequence[Any]

MAX_AMOUNT = 2**63


@cache
def _decoder(stored: Any) -> Callable[[bytes], Any]:
    return msgspec.json.Decoder(stored | None, strict=False).decode


@dataclass(eq=False, slots=True)
class Column:
    """A field, its upper-case form, or the list of a many-to-many field's targets."""

    name: str
    field: Any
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

    def key(self, value: Any) -> bytes:
        return self.null if value is None else self.codec.key(value)

    def keys(self, rows: Iterable[Row]) -> list[bytes]:
        position, key, null = self.position, self.codec.key, self.null
        return [null if (value := row[position]) is None else key(value) for row in rows]

    def facets(self, row: Row) -> dict[bytes, Any]:
        """The row's values by order key. A row with no links counts under NULL, as in a LEFT JOIN."""
        value = row[self.position]
        return {self.key(each): each for each in (value or [None] if self.many else [value])}

    def from_json(self, label: bytes) -> Any:
        return _decoder(self.codec.stored)(label)


@dataclass(eq=False, slots=True)
class Sorted:
    """A sorted index. Its columns end with those of the pk, and the first is never descending."""

    name: str
    columns: tuple[Column, ...]
    descending: tuple[bool, ...]
    declared: int  # how many of the columns come before the pk's

    def members(self, keys: Callable[[Column], list[bytes]], names: Sequence[bytes]) -> list[bytes]:
        """Per row: its keys, its name unless they end with it, and the name's length in two bytes."""
        parts = [
            map(ordering.invert, keys(column)) if descending else keys(column)
            for column, descending in zip(self.columns, self.descending, strict=True)
        ]
        return [
            (key if key.endswith(name) else key + name) + len(name).to_bytes(2)
            for key, name in zip(map(b"".join, zip(*parts, strict=True)), names, strict=True)
        ]


@dataclass(eq=False, slots=True)
class Facet:
    name: str
    column: Column


@dataclass(eq=False, slots=True)
class Board:
    name: str
    column: Column
    summed: Column | None
    within: Column | None
    places: int  # totals are kept as whole multiples of 10 ** -places

    def scope(self, row: Row) -> bytes:
        return self.within.key(row[self.within.position]) if self.within else b""

    def amount(self, row: Row) -> int | None:
        """What the row adds to its group's total. None if that cannot be kept exactly."""
        if self.summed is None:
            return 1
        value = row[self.summed.position] or 0
        exact = sqlite_decimal(value) if isinstance(value, float) else Decimal(value)
        if not exact.is_finite():
            return None
        numerator, denominator = exact.as_integer_ratio()
        amount, remainder = divmod(numerator * 10**self.places, denominator)
        return None if remainder or abs(amount) >= MAX_AMOUNT else amount

    def total(self, score: int) -> int | Decimal:
        if self.summed is None or self.summed.codec.kind == "integer":
            return score
        return Decimal(f"{score}e-{self.places}")
