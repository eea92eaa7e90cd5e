"""`SetIndex`: per value, the set of its rows."""

from dataclasses import dataclass

from django_redis_index.indexes.kind import Columns, Index, Need
from django_redis_index.indexes.structures import Facet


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
    def _advise(cls, need: Need) -> list[Index]:
        return [SetIndex(need.links)] if need.links else []
