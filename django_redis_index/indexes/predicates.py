"""Conditions and orders by order keys. SQL's third truth value is gone: NULL is one more key."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from django_redis_index.columns.column import Column, Row
from django_redis_index.columns.ordering import HIGHEST, LOWEST, after

Span = tuple[bytes, bytes]  # from the first bound up to but not including the second


class RowTest(Protocol):
    """A condition that no range of keys expresses. Some kind of index may know its candidates."""

    def holds(self, row: Row) -> bool | None:
        """None stands for SQL's unknown."""


@dataclass(slots=True)
class Leaf:
    """The column's key is among `points` or in `spans`; with `negated`, it is in neither.

    For a many-to-many column: one of its keys is; with `negated`, none is.
    """

    column: Column
    points: dict[bytes, Any]  # key -> stored value
    spans: tuple[Span, ...] = ()
    negated: bool = False
    #: The database may find other spellings equal too. It is only right if each point finds its unique row.
    unsure: bool = False
    #: Without spans, this takes their place. With them, it says the same.
    test: RowTest | None = None

    @property
    def finite(self) -> bool:
        return not (self.spans or self.negated or self.test)

    @property
    def opaque(self) -> bool:
        return self.test is not None and not self.spans

    def holds(self, key: bytes) -> bool:
        return (key in self.points or any(low <= key < high for low, high in self.spans)) != self.negated

    def as_spans(self) -> list[Span]:
        spans = sorted([*self.spans, *((key, after(key)) for key in self.points)])
        if not self.negated:
            return spans
        gaps, start = [], LOWEST
        for low, high in [*spans, (HIGHEST, HIGHEST)]:
            if start < low:
                gaps.append((start, low))
            start = max(start, high)
        return gaps

    def intersect(self, other: "Leaf") -> "Leaf":
        if self.finite or other.finite:
            few, rest = (self, other) if self.finite else (other, self)
            return Leaf(self.column, {key: value for key, value in few.points.items() if rest.holds(key)})
        pairs = ((max(a, c), min(b, d)) for a, b in self.as_spans() for c, d in other.as_spans())
        return Leaf(self.column, {}, tuple((low, high) for low, high in pairs if low < high))


@dataclass(slots=True)
class Branch:
    children: tuple["Predicate", ...]
    any: bool = False


Predicate = Leaf | Branch
TRUE, FALSE = Branch(()), Branch((), any=True)


def combine(children: Iterable[Predicate], any: bool = False) -> Predicate:
    """AND or OR, flattened. Leaves of one column are folded into one where that is exact."""
    flat: list[Predicate] = []
    places: dict[Column, int] = {}
    for child in children:
        for each in child.children if type(child) is Branch and child.any == any else (child,):
            if type(each) is Leaf and (
                each.finite if any else not (each.column.many or each.unsure or each.opaque)
            ):
                place = places.setdefault(each.column, len(flat))
                if place < len(flat):
                    other: Any = flat[place]
                    flat[place] = (
                        Leaf(each.column, other.points | each.points) if any else other.intersect(each)
                    )
                    continue
            flat.append(each)
    kept = []
    for each in flat:
        if type(each) is Branch and not each.children:
            return each  # of the other kind, so it decides
        if type(each) is not Leaf or each.points or not each.finite:
            kept.append(each)
        elif not any:
            return FALSE
    return kept[0] if len(kept) == 1 else Branch(tuple(kept), any) if kept else FALSE if any else TRUE


def negate(predicate: Predicate) -> Predicate:
    """The complement, in two-valued logic."""
    if isinstance(predicate, Leaf):
        return replace(predicate, negated=not predicate.negated)
    return combine(map(negate, predicate.children), not predicate.any)


def conjuncts(predicate: Predicate) -> tuple[Predicate, ...]:
    return predicate.children if type(predicate) is Branch and not predicate.any else (predicate,)


def leaves(predicate: Predicate) -> Iterator[Leaf]:
    if isinstance(predicate, Leaf):
        yield predicate
    else:
        for child in predicate.children:
            yield from leaves(child)


def select(predicate: Predicate, rows: Sequence[Row]) -> list[Row]:
    """The rows that meet the predicate, in their order."""
    if isinstance(predicate, Leaf):
        column, wanted = predicate.column, predicate.points.keys()
        if predicate.test and predicate.opaque:
            holds, truth = predicate.test.holds, not predicate.negated
            return [row for row in rows if holds(row) is truth]
        if column.many:
            return [row for row in rows if wanted.isdisjoint(column.by_key(row)) == predicate.negated]
        return [row for row, key in zip(rows, column.keys(rows), strict=True) if predicate.holds(key)]
    if predicate.any:
        chosen = {id(row) for child in predicate.children for row in select(child, rows)}
        return [row for row in rows if id(row) in chosen]
    for child in predicate.children:
        rows = select(child, rows)
    return list(rows)


class Term(NamedTuple):
    column: Column
    descending: bool
    moves_nulls: bool = False  # NULL goes to the end where this database does not put it

    def keys(self, rows: Iterable[Row]) -> list[bytes]:
        keys, null = self.column.keys(rows), self.column.null
        other_end = b"\xff" if null < b"\x80" else b""
        return [other_end if key == null else key for key in keys] if self.moves_nulls else keys


def sort(rows: list[Row], terms: Sequence[Term]) -> list[Row]:
    for term in reversed(terms) if len(rows) > 1 else ():
        keys = term.keys(rows)
        rows = [rows[at] for at in sorted(range(len(rows)), key=keys.__getitem__, reverse=term.descending)]
    return rows
