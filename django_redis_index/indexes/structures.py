"""What Redis holds for an index, and the sets of rows that a condition finds in that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

from msgspec import Struct

from django_redis_index.columns import ordering
from django_redis_index.columns.column import Column, Row
from django_redis_index.indexes.predicates import Leaf, Predicate, leaves
from django_redis_index.indexes.ranges import EVERYTHING, Range, cover

#: Of one script, which keeps it to a few milliseconds. Past that, SQL answers.
MAX_FACET_VALUES = 200


@dataclass(eq=False)
class Structure(ABC):
    """An index over the columns of one mirror."""

    name: str

    @property
    @abstractmethod
    def uses(self) -> Sequence[Column]:
        """The columns from which a row's entries follow."""

    def match(self, predicate: Predicate) -> "Match | None":
        """None if this index does not narrow the predicate down."""
        return None

    def why_no_match(self, predicate: Predicate) -> str:
        """Why it does not, if it is the right index and the fault lies with the values."""
        return ""

    def weight(self, row: Row) -> int:
        """How many entries' worth of Redis's time it takes to add the row, or to remove it."""
        return 1

    def over(self, others: Mapping[Column, Column]) -> "Structure | None":
        """The same index with these columns in place of its own. None if that would find nothing new."""
        return None


@dataclass(eq=False)
class Sorted(Structure):
    """Its columns end with those of the pk, and the first is never descending."""

    columns: tuple[Column, ...]
    descending: tuple[bool, ...]
    declared: int  # how many of the columns come before the pk's
    #: Its members are those columns' keys, so it has their order.
    by_columns: ClassVar[bool] = True

    @property
    def uses(self) -> Sequence[Column]:
        return self.columns

    def members(
        self, rows: Sequence[Row], keys: Callable[[Column], list[bytes]], names: Sequence[bytes]
    ) -> list[bytes]:
        """Per row: its keys, its name unless they end with it, and the name's length in two bytes."""
        parts = [
            map(ordering.invert, keys(column)) if descending else keys(column)
            for column, descending in zip(self.columns, self.descending, strict=True)
        ]
        return [
            (key if key.endswith(name) else key + name) + len(name).to_bytes(2)
            for key, name in zip(map(b"".join, zip(*parts, strict=True)), names, strict=True)
        ]

    def over(self, others: Mapping[Column, Column]) -> "Sorted | None":
        columns = tuple(others.get(each, each) for each in self.columns)
        return replace(self, columns=columns) if self.by_columns and columns != self.columns else None

    def cover(self, predicate: Predicate) -> tuple[list[Range], bool]:
        return cover(self.columns, self.descending, predicate)

    def match(self, predicate: Predicate) -> "Match | None":
        tested = {leaf.column for leaf in leaves(predicate)}
        if tested and self.columns[0] not in tested:
            return None
        ranges, exact = self.cover(predicate)
        return Match(Scan(self, ranges), exact) if exact or ranges != [EVERYTHING] else None


@dataclass(eq=False)
class Facet(Structure):
    """Sets of row numbers, each under a value of the column's type."""

    column: Column
    #: Those are the column's own values, so the sizes of the sets are its counts.
    whole_values: ClassVar[bool] = True

    @property
    def uses(self) -> Sequence[Column]:
        return (self.column,)

    def values(self, row: Row) -> Sequence[object]:
        """Those under which the row is listed. They follow from its value in the column alone."""
        return self.column.values(row)

    def over(self, others: Mapping[Column, Column]) -> "Facet | None":
        other = others.get(self.column)
        return replace(self, column=other) if self.whole_values and other else None

    def match(self, predicate: Predicate) -> "Match | None":
        if not isinstance(predicate, Leaf) or predicate.column is not self.column:
            return None
        if predicate.spans or predicate.test or len(predicate.points) > MAX_FACET_VALUES:
            return None
        members = Members(self, tuple(predicate.points))
        return Match(Combined("but", (members,)) if predicate.negated else members, exact=True)


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Scan(Struct):
    """Ranges of a sorted index, in the order of reading.

    `mode`: "plain" reads one after the other. "merge" interleaves them by what follows their first
    `shared` columns. "ties" returns whole groups of equal values, for Python to order within.
    """

    index: Sorted
    ranges: list[Range]
    backwards: bool = False
    mode: Literal["plain", "merge", "ties"] = "plain"
    shared: int = 0
    whole: bool = False

    def __str__(self) -> str:
        return f"{'all' if self.whole else plural(len(self.ranges), 'range')} of {self.index.name}"


class Members(NamedTuple):
    """The rows that have any of these values, given as order keys."""

    facet: Facet
    keys: tuple[bytes, ...]

    def __str__(self) -> str:
        return f"{plural(len(self.keys), 'value')} of {self.facet.name}"


class Combined(NamedTuple):
    operator: Literal["all", "any", "but"]  # "but" has one operand
    operands: tuple["Filter", ...]

    def __str__(self) -> str:
        facets = {each.facet if isinstance(each, Members) else None for each in parts_of(self)}
        if len(facets) == 1 and (facet := facets.pop()) and not facet.whole_values:
            return f"the candidates of {facet.name}"
        parts = [
            f"({each})" if isinstance(each, Combined) and each.operator != "but" else str(each)
            for each in self.operands
        ]
        return (
            f"not {parts[0]}"
            if self.operator == "but"
            else (" and " if self.operator == "all" else " or ").join(parts)
        )


Filter = Members | Scan | Combined


class Match(NamedTuple):
    """Rows that include all that meet a condition. Unless `exact`, they are checked again."""

    filter: Filter
    exact: bool


def parts_of(node: Filter | None) -> Iterator[Members | Scan]:
    if isinstance(node, Combined):
        for operand in node.operands:
            yield from parts_of(operand)
    elif node is not None:
        yield node


def depth(node: Filter | None) -> int:
    """How many scratch keys `search.lua` needs for it."""
    if not isinstance(node, Combined):
        return 1
    if node.operator == "but":
        return depth(node.operands[0])
    return max(position + depth(each) for position, each in enumerate(node.operands, 1))


def single_values(node: Filter | None) -> Sequence[Members]:
    """The operands, if the filter asks for nothing but one value of each of some facets."""
    operands = node.operands if isinstance(node, Combined) and node.operator == "all" else (node,)
    singles = [each for each in operands if isinstance(each, Members) and len(each.keys) == 1]
    return singles if len(singles) == len(operands) else ()
