"""`SetIndex`: per value, the set of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from django_redis_index.columns.column import Column, Row
from django_redis_index.indexes.filters import MAX_FACET_VALUES, Combined, Members
from django_redis_index.indexes.kind import Columns, Index, Match, Structure, Wish
from django_redis_index.indexes.predicates import Leaf, Predicate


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

    def match(self, predicate: Predicate) -> Match | None:
        if not isinstance(predicate, Leaf) or predicate.column is not self.column:
            return None
        if predicate.spans or predicate.test or len(predicate.points) > MAX_FACET_VALUES:
            return None
        members = Members(self, tuple(predicate.points))
        return Match(Combined("but", (members,)) if predicate.negated else members, exact=True)


@dataclass(unsafe_hash=True, repr=False)
class SetIndex(Index):
    """The rows per value of a field with few values, or of a many-to-many field: AND, OR, NOT, counts."""

    field: str
    _takes_links = True

    def __post_init__(self) -> None:
        self._names = [self._name(self.field)]

    def __repr__(self) -> str:
        return f'SetIndex("{self.field}")'

    def _bind(self, columns: Columns) -> Facet:
        return Facet(repr(self), columns.named(self.field))

    @classmethod
    def _advise(cls, wish: Wish) -> list[Index]:
        return [SetIndex(wish.links)] if wish.links else []
