"""Sets of rows as the indexes hold them, and how to say them in words."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

if TYPE_CHECKING:
    from django_redis_index.indexes.sets import Facet
    from django_redis_index.indexes.sorted import Sorted

# Limits of one script, which keep it to a few milliseconds. Past them, SQL answers.
MAX_RANGES = 1000
MAX_FACET_VALUES = 200


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


class Range(NamedTuple):
    """The members from `low` up to but not including `high`. All start with the keys in `fixed`."""

    low: bytes
    high: bytes
    fixed: tuple[bytes, ...] = ()


class Scan(Struct):
    """Ranges of a sorted index, in the order of reading.

    `mode`: "plain" reads one after the other. "merge" interleaves them by what follows their first
    `shared` columns. "ties" returns whole groups of equal values, for Python to order within.
    """

    index: "Sorted"
    ranges: list[Range]
    backwards: bool = False
    mode: Literal["plain", "merge", "ties"] = "plain"
    shared: int = 0
    whole: bool = False

    def __str__(self) -> str:
        return f"{'all' if self.whole else plural(len(self.ranges), 'range')} of {self.index.name}"


class Members(NamedTuple):
    """The rows that have any of these values, given as order keys."""

    facet: "Facet"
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
