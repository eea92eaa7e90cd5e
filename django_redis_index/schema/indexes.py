"""The index classes that users list in `RedisIndex.indexes`."""

from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import F
from django.db.models.functions import Upper


class Part(NamedTuple):
    """One field of a sorted index."""

    name: str
    descending: bool = False
    upper: bool = False

    def __repr__(self) -> str:
        return f'Upper("{self.name}")' if self.upper else f'"{"-" * self.descending}{self.name}"'


def _name(owner: object, value: object) -> str:
    if not isinstance(value, str) or not value.isidentifier():
        raise ValueError(f'{type(owner).__name__} takes field names, such as "price", not {value!r}.')
    return value


class SortedIndex:
    """Like a B-tree: equality on leading fields, then a range and an order on the next.

    `"-field"` reverses one field. `Upper("field")` serves `iexact` and `istartswith`.
    """

    def __init__(self, *fields: str | Upper) -> None:
        if not fields:
            raise ValueError(f"{type(self).__name__} needs at least one field name.")
        self._parts = tuple(map(self._part, fields))
        if len({(part.name, part.upper) for part in self._parts}) < len(fields):
            raise ValueError(f"{self!r} names a field twice.")

    def _part(self, field: str | Upper) -> Part:
        if type(field) is Upper and type(source := field.get_source_expressions()[0]) is F:
            return Part(_name(self, vars(source)["name"]), upper=True)
        if isinstance(field, str) and field.startswith("-"):
            return Part(_name(self, field[1:]), descending=True)
        return Part(_name(self, field))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._parts))})"


class UniqueIndex(SortedIndex):
    """Finds one row by one or more fields. The database, not this index, enforces uniqueness."""


@dataclass(frozen=True, repr=False)
class SetIndex:
    """The rows per value of a field with few values, or of a many-to-many field: AND, OR, NOT, counts."""

    field: str

    def __post_init__(self) -> None:
        _name(self, self.field)

    def __repr__(self) -> str:
        return f'SetIndex("{self.field}")'


class Leaderboard:
    """Ranks the values of `field` by their number of rows, or by the total of `sum`.

    With `within`, there is one ranking per value of that field.
    """

    def __init__(self, field: str, *, sum: str | None = None, within: str | None = None) -> None:
        self.field = _name(self, field)
        self.sum = sum if sum is None else _name(self, sum)
        self.within = within if within is None else _name(self, within)

    def __repr__(self) -> str:
        options = {"sum": self.sum, "within": self.within}
        rest = "".join(f', {name}="{value}"' for name, value in options.items() if value)
        return f'Leaderboard("{self.field}"{rest})'


Index = SortedIndex | SetIndex | Leaderboard
