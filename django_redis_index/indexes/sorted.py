"""`SortedIndex` and `UniqueIndex`: a sorted set of the rows' values."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from django.db.models import F
from django.db.models.functions import Upper

from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.columns.column import Column
from django_redis_index.indexes.kind import Columns, Index, Need
from django_redis_index.indexes.predicates import Leaf, conjuncts, leaves
from django_redis_index.indexes.structures import Sorted


def by_primary_key(columns: Columns) -> Sorted:
    return Sorted("the primary key", columns.pk, (False,) * len(columns.pk), 0)


class Part(NamedTuple):
    """One field of a sorted index."""

    name: str
    descending: bool = False
    upper: bool = False

    def __repr__(self) -> str:
        return f'Upper("{self.name}")' if self.upper else f'"{"-" * self.descending}{self.name}"'


class SortedIndex(Index):
    """Like a B-tree: equality on leading fields, then a range and an order on the next.

    `"-field"` reverses one field. `Upper("field")` serves `iexact` and `istartswith`.
    """

    def __init__(self, *fields: str | Upper) -> None:
        if not fields:
            raise ValueError(f"{type(self).__name__} needs at least one field name.")
        self._parts = tuple(map(self._part, fields))
        if len({(part.name, part.upper) for part in self._parts}) < len(fields):
            raise ValueError(f"{self!r} names a field twice.")
        self._names = [part.name for part in self._parts]
        self._upper_names = [part.name for part in self._parts if part.upper]

    def _part(self, field: str | Upper) -> Part:
        if type(field) is Upper and type(source := field.get_source_expressions()[0]) is F:
            return Part(self._name(vars(source)["name"]), upper=True)
        if isinstance(field, str) and field.startswith("-"):
            return Part(self._name(field[1:]), descending=True)
        return Part(self._name(field))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._parts))})"

    def _faults(self, field: Callable[[str], ModelField]) -> Iterator[tuple[str, str]]:
        if any(kind_of(field(name)) != "text" for name in self._upper_names):
            yield f"{self!r} applies Upper() to a field that is not text.", "Remove it."

    def _bind(self, columns: Columns) -> Sorted:
        directions = {columns.named(part.name, part.upper): part.descending for part in self._parts}
        declared = len([column for column in directions if column not in columns.pk])
        for column in columns.pk:
            directions.setdefault(column, self._parts[-1].descending)
        flip = next(iter(directions.values()))  # a sorted set reads as well backwards
        return Sorted(
            repr(self), tuple(directions), tuple(each != flip for each in directions.values()), declared
        )

    @classmethod
    def _advise(cls, need: Need) -> list[Index]:
        """The index that answers the query in one range, and one for each column that this leaves out."""
        if need.grouped:
            return []
        tests = [each for each in conjuncts(need.predicate) if isinstance(each, Leaf)]
        tests = [each for each in tests if not (each.column.many or each.opaque)]
        equal = [test.column for test in sorted(tests, key=lambda test: len(test.points)) if test.finite]
        order = list(need.order)
        while (
            order
            and order[-1].column in need.pk
            and (len(order) == 1 or order[-1].descending == order[-2].descending)
        ):
            order.pop()
        parts = {column: False for column in equal if column not in [term.column for term in order]}
        parts |= {term.column: term.descending != order[0].descending for term in order}
        if not order:
            parts |= {test.column: False for test in [test for test in tests if not test.finite][:1]}
        kind = UniqueIndex if len(parts) == 1 and equal and equal[0].field.unique else SortedIndex
        wanted: list[Index] = [kind(*(_spelled(*pair) for pair in parts.items()))] if parts else []
        for leaf in leaves(need.predicate):
            if (
                leaf.column not in parts
                and not leaf.opaque
                and not any(index.match(leaf) for index in need.present)
            ):
                wanted.append(SortedIndex(_spelled(leaf.column, False)))
        return wanted


def _spelled(column: Column, descending: bool) -> str | Upper:
    name = "pk" if column.field.primary_key else column.field.name
    return Upper(name) if column.upper else "-" * descending + name


class UniqueIndex(SortedIndex):
    """Finds one row by one or more fields. The database, not this index, enforces uniqueness."""
