"""`redis_top()` and `redis_rank()`: from Redis, and the same answer from SQL."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db.models import Count, F, Model, Sum, Value
from django.db.models.functions import Coalesce, Round

from django_redis_index._orm import queries
from django_redis_index._orm.queries import Grouping
from django_redis_index.exceptions import unsupported
from django_redis_index.query import answers, boards, fallback, grouping, rows
from django_redis_index.query.driving import Steps
from django_redis_index.query.lookups import Lookups
from django_redis_index.query.predicates import Predicate
from django_redis_index.query.rows import Read
from django_redis_index.schema import registry
from django_redis_index.schema.codecs import kind_of, value_field
from django_redis_index.schema.columns import Board
from django_redis_index.schema.declaration import scale
from django_redis_index.store.ranking import group_value
from django_redis_index.store.writing import group_name
from django_redis_index.sync.mirror import Mirror, primary

_TOTAL = "redis_index_total"


def _column(model: Any, name: str) -> Any:
    try:
        field = model._meta.get_field(name)
    except (FieldDoesNotExist, TypeError):
        field = None
    if field not in model._meta.concrete_fields:
        choices = ", ".join(each.name for each in model._meta.concrete_fields)
        raise FieldError(f"{model._meta.label} has no column {name!r} to rank by. Choices are: {choices}.")
    return field


class Ranking:
    """The groups of a queryset's mirrored rows: highest total first, then by value with None first."""

    def __init__(
        self, queryset: Any, field: str, summed: str | None, shards: Sequence[str] | str | None
    ) -> None:
        self.shards = [shards] if isinstance(shards, str) else list(dict.fromkeys(shards or ()))
        if shards is not None and not self.shards:
            raise ValueError("`using` must name at least one database.")
        self.queryset = queryset.using(self.shards[0]) if self.shards else queryset
        self.field = _column(queryset.model, field)
        self.summed = None if summed is None else _column(queryset.model, summed)
        if self.summed and scale(self.summed) is None:
            raise FieldError(
                f"Cannot rank by the sum of {summed!r}: it is not an integer or a decimal field."
            )
        if fallback.is_sliced(queryset):
            raise TypeError("Cannot rank a query once a slice has been taken.")

    def _start(self, read: Read) -> Steps[list[tuple[Mirror, Board, Predicate]]]:
        reading = answers.reading_of(self.queryset)
        if reading.grouping or reading.distinct:
            raise unsupported("ranking a grouped or distinct query")
        parts = []
        for each in [read, *(Read(primary(alias), read.insist, read.dry) for alias in self.shards[1:])]:
            mirror = each.mirror(reading.model)
            predicate = yield from rows.predicate_of(
                each, mirror, reading.where, False, assume_condition=True
            )
            parts.append(
                (mirror, grouping.board_for(mirror, Grouping(self.field, (), self.summed)), predicate)
            )
        if len({mirror.layout.fingerprint for mirror, _, _ in parts}) > 1:
            raise unsupported("one ranking over databases of different kinds")
        return parts

    def _shares(self, read: Read, parts: list[tuple[Mirror, Board, Predicate]]) -> list[boards.Share]:
        shares = [grouping.share_of(read, *part) for part in parts]
        if not all(shares):
            raise grouping.no_board(*parts[0])
        return list(filter(None, shares))

    def top(self, read: Read, start: int, stop: int) -> Steps[list[tuple[Any, Any]]]:
        parts = yield from self._start(read)
        mirror, board, _ = parts[0]
        if len(parts) == 1:
            found = yield from grouping.groups(read, *parts[0], grouping.RANKED, start, stop)
        else:
            entries = yield from boards.top(self._shares(read, parts), read.insist, start, stop)
            found = [(group_value(board, group), total) for group, total in entries]
        return answers.load_groups(mirror, board, found, self.queryset.db)

    def prepare(self, value: Any) -> Any:
        """The value as a filter would take it, raising what a filter would."""
        if isinstance(value, Model):
            self.queryset.model._base_manager.filter(**{self.field.name: value})
            value = getattr(value, self.field.target_field.attname)
        return None if value is None else self.field.get_prep_value(value)

    def rank(self, read: Read, value: Any) -> Steps[int | None]:
        parts = yield from self._start(read)
        mirror, board, _ = parts[0]
        test = (
            queries.Comparison(self.field, "isnull", True)
            if value is None
            else queries.Comparison(self.field, "exact", value)
        )
        leaf: Any = Lookups(mirror.layout, read.alias).translate(board.column, test, False, False)
        (stored,) = leaf.points.values()
        if isinstance(stored, Decimal):  # a group is named in the column's own spelling
            rounded = round(stored, scale(self.field) or 0)
            stored = rounded if rounded == stored else stored
        return (yield from boards.rank(self._shares(read, parts), read.insist, group_name(board, stored)))

    def _grouped(self, queryset: Any) -> Any:
        declaration = registry.find(queryset.model)
        if declaration and declaration.condition:
            queryset = queryset.filter(declaration.condition)
        total: Any = Count("*")
        if self.summed:
            output = value_field(self.summed)
            total = Sum(self.summed.attname)
            if kind_of(output) == "decimal":  # SQLite adds floats
                total = Round(total, output.decimal_places)
            total = Coalesce(total, Value(0), output_field=output if kind_of(output) == "decimal" else None)
        grouped = (
            fallback.as_sql(queryset).order_by().values_list(self.field.attname).annotate(**{_TOTAL: total})
        )
        return grouped.order_by(
            F(_TOTAL).desc(), fallback.by_value(self.field.attname, self.field, queryset.db)
        )

    def _exact(self, total: Any) -> Any:
        if self.summed and kind_of(self.summed) == "decimal":
            return Decimal(f"{total:.{scale(self.summed)}f}")
        return int(total)

    def _merged_by_sql(self) -> list[tuple[Any, Any]]:
        totals: Counter[Any] = Counter()
        for alias in self.shards:
            totals.update(
                {value: self._exact(total) for value, total in self._grouped(self.queryset.using(alias))}
            )
        return sorted(
            totals.items(), key=lambda group: (-group[1], group[0] is not None, self.prepare(group[0]))
        )

    def top_by_sql(self, start: int, stop: int) -> list[tuple[Any, Any]]:
        if len(self.shards) > 1:
            return self._merged_by_sql()[start:stop]
        return [(value, self._exact(total)) for value, total in self._grouped(self.queryset)[start:stop]]

    def rank_by_sql(self, value: Any) -> int | None:
        if len(self.shards) > 1:
            ahead, rivals = 0, self._merged_by_sql()
        else:
            grouped = self._grouped(self.queryset)
            own = list(grouped.filter(**{self.field.attname: value}))
            if not own:
                return None
            value, total = self.prepare(own[0][0]), self._exact(own[0][1])
            ahead = grouped.filter(**{f"{_TOTAL}__gt": total}).order_by().count()
            rivals = grouped.filter(**{_TOTAL: total})
        return next(
            (place for place, (rival, _) in enumerate(rivals, ahead + 1) if self.prepare(rival) == value),
            None,
        )
