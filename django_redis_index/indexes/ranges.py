"""Which ranges of a sorted index hold the rows of a predicate, and in which order they come. No I/O."""

from collections.abc import Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from django_redis_index.columns.column import Column
from django_redis_index.columns.ordering import HIGHEST, LOWEST, after, invert, mirror_bound
from django_redis_index.indexes.predicates import Leaf, Predicate

#: Of one script, which keeps it to a few milliseconds. Past that, SQL answers.
MAX_RANGES = 1000


class Range(NamedTuple):
    """The members from `low` up to but not including `high`. All start with the keys in `fixed`."""

    low: bytes
    high: bytes
    fixed: tuple[bytes, ...] = ()


Box = dict[Column, Leaf]  # all of these hold
EVERYTHING = Range(LOWEST, HIGHEST)


def boxes(predicate: Predicate, columns: Container[Column] | None) -> tuple[list[Box], bool]:
    """An OR of boxes that holds every matching row, and whether it holds no other."""
    if isinstance(predicate, Leaf):
        if (
            predicate.column.many
            or predicate.opaque
            or (columns is not None and predicate.column not in columns)
        ):
            return [{}], False
        return [{predicate.column: predicate}], True
    found: list[Box] = [] if predicate.any else [{}]
    exact = True
    for child in predicate.children:
        more, precise = boxes(child, columns)
        if (len(found) + len(more) if predicate.any else len(found) * len(more)) > MAX_RANGES:
            return [{}], False
        if predicate.any:
            found += more
        else:
            found = [box for a in found for b in more if (box := _overlap(a, b)) is not None]
        exact = exact and precise
    return found, exact


def _overlap(first: Box, second: Box) -> Box | None:
    box = first | second
    for column in first.keys() & second.keys():
        leaf = box[column] = first[column].intersect(second[column])
        if leaf.finite and not leaf.points:
            return None
    return box


def cover(
    columns: Sequence[Column], directions: Sequence[bool], predicate: Predicate
) -> tuple[list[Range], bool]:
    """Ascending, disjoint ranges that hold every matching row, and whether they hold no other."""
    found, exact = boxes(predicate, columns)
    ranges: list[Range] = []
    for box in found:
        more, used = _box_ranges(columns, directions, box)
        ranges += more
        exact = exact and used == len(box)
        if len(ranges) > MAX_RANGES:
            return [EVERYTHING], False
    return (_disjoint(ranges) if len(ranges) > 1 else ranges), exact


def _box_ranges(columns: Sequence[Column], directions: Sequence[bool], box: Box) -> tuple[list[Range], int]:
    prefixes: list[tuple[bytes, ...]] = [()]
    used = 0
    for column, descending in zip(columns, directions, strict=True):
        leaf = box.get(column)
        if leaf is None or len(prefixes) * len(leaf.points) > MAX_RANGES:
            break
        used += 1
        if not leaf.finite:
            spans = leaf.as_spans()
            if descending:
                spans = [(mirror_bound(high), mirror_bound(low)) for low, high in spans]
            starts = [(b"".join(fixed), fixed) for fixed in prefixes]
            return [
                Range(start + low, start + high, fixed) for start, fixed in starts for low, high in spans
            ], used
        prefixes = [(*fixed, invert(key) if descending else key) for fixed in prefixes for key in leaf.points]
    if not used:
        return [EVERYTHING], 0
    return [Range(start := b"".join(fixed), after(start), fixed) for fixed in prefixes], used


def _disjoint(ranges: list[Range]) -> list[Range]:
    merged: list[Range] = []
    for each in sorted(ranges):
        if merged and each.low < merged[-1].high:
            last = merged.pop()
            alike = takewhile(lambda pair: pair[0] == pair[1], zip(last.fixed, each.fixed, strict=False))
            each = Range(last.low, max(last.high, each.high), tuple(key for key, _ in alike))
        merged.append(each)
    return merged


def with_nulls_moved(ranges: list[Range], column: Column, descending: bool, position: int) -> list[Range]:
    """The same members, with those that are NULL in the column at `position` at the other end."""
    null = invert(column.null) if descending else column.null
    start = b"".join(ranges[0].fixed[:position]) + null
    first = null < b"\x80"
    cut = after(start) if first else start
    below = [Range(low, min(high, cut), fixed) for low, high, fixed in ranges if low < cut]
    above = [Range(max(low, cut), high, fixed) for low, high, fixed in ranges if high > cut]
    return above + below
