"""A ranking from SQL, in the order that a leaderboard has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import MAX_PREC, Decimal, localcontext
from typing import Any

from django.db import connections
from django.db.models import Case, Count, F, Max, OrderBy, Q, Sum, Value, When, Window
from django.db.models.functions import Coalesce, Round, RowNumber

from django_redis_index._orm import sql_queries
from django_redis_index._orm.querysets import AnyQuerySet
from django_redis_index.columns.codecs import ModelField, kind_of, scale, value_field
from django_redis_index.query import sql_ties
from django_redis_index.schema import registry

_TOTAL, _PLACE, _WANTED = "redis_index_total", "redis_index_place", "redis_index_wanted"


def prepared(field: ModelField, value: object) -> object:
    """The value as a filter would take it."""
    return None if value is None else value_field(field).get_prep_value(value)


@dataclass(frozen=True)
class SQLRanking:
    shards: Sequence[AnyQuerySet]  # a queryset per database
    field: ModelField
    summed: "ModelField | None"

    def top(self, start: int, stop: int) -> list[tuple[Any, Any]]:
        if len(self.shards) > 1:
            return self._merged()[start:stop]
        return [(value, self._exact(total)) for value, total in self._ranked()[start:stop]]

    def text(self, start: int, stop: int | None) -> str:
        return str(self._ranked()[start:stop].query)

    def sql(self) -> str:
        """Without its parameters."""
        ranked = self._ranked()
        return sql_queries.select_sql(ranked, connections[ranked.db])[0]

    def _ranked(self) -> AnyQuerySet:
        grouped = self._grouped(self.shards[0])
        # order_by() refuses an aggregate that is not annotated, and the order of ties may be one.
        sql_queries.break_ties(grouped.query, self._order(grouped))
        return grouped

    def rank(self, value: object) -> int | None:
        if len(self.shards) > 1:
            places = {prepared(self.field, each): at for at, (each, _) in enumerate(self._merged(), 1)}
            return places.get(prepared(self.field, value))
        # One statement, so that a write cannot come between finding the total and counting those above it.
        grouped = self._grouped(self.shards[0])
        wanted = Max(Case(When(Q(**{self.field.attname: value}), then=1), default=0))
        number = Window(RowNumber(), order_by=self._order(grouped))
        # In a call of its own, or Django would group by the window.
        numbered = grouped.annotate(**{_WANTED: wanted}).annotate(**{_PLACE: number})
        return next((place for *_, found, place in numbered.order_by(f"-{_WANTED}")[:1] if found), None)

    def _grouped(self, queryset: AnyQuerySet) -> AnyQuerySet:
        rows = sql_queries.groupable(queryset)
        declaration = registry.find(queryset.model)
        if declaration and declaration.condition:
            rows = rows.filter(declaration.condition)
        return rows.values_list(self.field.attname).annotate(**{_TOTAL: self._total()})

    def _total(self) -> Any:
        if not self.summed:
            return Count("*")
        total, output = Sum(self.summed.attname), value_field(self.summed)
        if kind_of(output) != "decimal":
            return Coalesce(total, Value(0))
        # Rounded, because SQLite adds floats, and equal totals must tie.
        return Coalesce(Round(total, output.decimal_places), Value(0), output_field=output)

    def _order(self, grouped: AnyQuerySet) -> list[OrderBy]:
        return [F(_TOTAL).desc(), sql_ties.by_value(self.field.attname, self.field, grouped.db)]

    def _exact(self, total: Any) -> Any:
        if self.summed and kind_of(self.summed) == "decimal":
            return Decimal(f"{total:z.{scale(self.summed)}f}")
        return int(total)

    def _merged(self) -> list[tuple[Any, Any]]:
        groups = [group for shard in self.shards for group in self._grouped(shard)]
        totals: Counter[Any] = Counter()
        with localcontext(prec=MAX_PREC):
            for value, total in groups:
                totals[value] += self._exact(total)
            return sorted(
                totals.items(),
                key=lambda group: (-group[1], group[0] is not None, prepared(self.field, group[0])),
            )
