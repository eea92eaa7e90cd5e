"""`Leaderboard`: per value, a count or a total, and the values in the order of those."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from django_redis_index.columns.codecs import ModelField, scale, sqlite_decimal
from django_redis_index.columns.column import Column, Row
from django_redis_index.indexes.kind import Columns, Index, Need
from django_redis_index.indexes.predicates import TRUE, Leaf, Predicate
from django_redis_index.indexes.structures import Structure

MAX_AMOUNT = 2**63


@dataclass(eq=False)
class Board(Structure):
    column: Column
    summed: Column | None
    within: Column | None
    places: int  # totals are kept as whole multiples of 10 ** -places

    @property
    def uses(self) -> Sequence[Column]:
        return [each for each in (self.column, self.summed, self.within) if each]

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


def scope_of(predicate: Predicate) -> tuple[Column | None, bytes] | None:
    """The `within` and its key by which a board ranks just the predicate's rows, if one can."""
    if predicate is TRUE:
        return None, b""
    if type(predicate) is Leaf and predicate.finite and len(predicate.points) == 1 and not predicate.unsure:
        return predicate.column, next(iter(predicate.points))
    return None


class Leaderboard(Index):
    """Ranks the values of `field` by their number of rows, or by the total of `sum`.

    With `within`, there is one ranking per value of that field.
    """

    def __init__(self, field: str, *, sum: str | None = None, within: str | None = None) -> None:
        self.field = self._name(field)
        self.sum = sum if sum is None else self._name(sum)
        self.within = within if within is None else self._name(within)
        self._names = [name for name in (field, sum, within) if name]

    def __repr__(self) -> str:
        options = {"sum": self.sum, "within": self.within}
        rest = "".join(f', {name}="{value}"' for name, value in options.items() if value)
        return f'Leaderboard("{self.field}"{rest})'

    def _faults(self, field: Callable[[str], ModelField]) -> Iterator[tuple[str, str]]:
        if self.sum and scale(field(self.sum)) is None:
            hint = "Sum an integer field, or a DecimalField with decimal_places."
            yield f"{self!r} cannot keep an exact total of {self.sum!r}.", hint

    def _bind(self, columns: Columns) -> Board:
        summed, within = (columns.named(name) if name else None for name in (self.sum, self.within))
        places = scale(summed.field) or 0 if summed else 0
        return Board(repr(self), columns.named(self.field), summed, within, places)

    @classmethod
    def _advise(cls, need: Need) -> list[Index]:
        scoped = scope_of(need.predicate)
        if not (need.grouped and scoped):
            return []
        if any(each and (each.many or each.upper or each.folded) for each in (need.grouped, scoped[0])):
            return []
        summed, within = (each.field.name if each else None for each in (need.summed, scoped[0]))
        return [Leaderboard(need.grouped.field.name, sum=summed, within=within)]
