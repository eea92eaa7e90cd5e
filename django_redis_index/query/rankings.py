"""`redis_top()` and `redis_rank()`: their arguments, and their way to the executor or to SQL."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, cast

from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db import connections
from django.db.models import Model

from django_redis_index._orm import lazy_query, reading, sql_queries
from django_redis_index._orm.shapes import Grouping, Request
from django_redis_index.columns.codecs import ModelField, scale
from django_redis_index.exceptions import unsupported
from django_redis_index.query import fallback, reporting, serving
from django_redis_index.query.execution import asking, steps
from django_redis_index.query.planning.plan import Plan, Ranking
from django_redis_index.query.sql_rankings import Totals, prepared
from django_redis_index.sync.mirror import primary


def _column(model: type[Model], name: str) -> ModelField:
    try:
        field: Any = model._meta.get_field(name)
    except FieldDoesNotExist:
        field = None
    if field not in model._meta.concrete_fields:
        choices = ", ".join(each.name for each in model._meta.concrete_fields)
        raise FieldError(f"{model._meta.label} has no column {name!r} to rank by. Choices are: {choices}.")
    return cast(ModelField, field)


@lru_cache(maxsize=1024)
def _columns(model: type[Model], field: str, summed: str | None) -> "tuple[ModelField, ModelField | None]":
    ranked, added = _column(model, field), None if summed is None else _column(model, summed)
    if added and scale(added) is None:
        raise FieldError(f"Cannot rank by the sum of {summed!r}: it is not an integer or a decimal field.")
    return ranked, added


def _shards(using: Sequence[str] | str) -> list[str]:
    """The aliases, one per database: a replica holds the same rows as its primary."""
    aliases = [using] if isinstance(using, str) else list(using)
    if not aliases:
        raise ValueError("`using` must name at least one database.")
    found: dict[str, str] = {}
    for alias in aliases:
        found.setdefault(primary(connections[alias].alias), alias)
    return list(found.values())


class Leaders:
    """The groups of a queryset's mirrored rows: highest total first, then by value with None first."""

    def __init__(
        self, queryset: serving.Offered, field: str, summed: str | None, shards: Sequence[str] | str | None
    ) -> None:
        if not isinstance(field, str) or not isinstance(summed, str | None):
            raise TypeError(
                f"A ranking takes the name of one field, and one to sum, not {field!r}, {summed!r}."
            )
        self.shards = [] if shards is None else _shards(shards)
        model: type[Model] = queryset.model
        self.field, self.summed = _columns(model, field, summed)
        if queryset.query.is_sliced:
            raise TypeError("Cannot rank a query once a slice has been taken.")
        if sql_queries.merges_rows(queryset.query):
            raise TypeError("Cannot rank a query that values() has already grouped or made distinct.")
        self.queryset = queryset.using(self.shards[0]) if self.shards else queryset

    def top(self, start: int, stop: int) -> list[tuple[Any, Any]]:
        return self._read(None, start, stop, lambda totals: totals.top(start, stop))

    def rank(self, value: object) -> int | None:
        if isinstance(value, Model):
            self.queryset.model._base_manager.filter(**{self.field.name: value})  # raises what a filter would
            value = getattr(value, self.field.target_field.attname)  # type: ignore[attr-defined]
        wanted = (prepared(self.field, value),)
        place: int | None = self._read(wanted, 0, None, lambda totals: [(totals.rank(value),)])[0][0]
        return place

    def _read(
        self,
        place_of: tuple[object] | None,
        start: int,
        stop: int | None,
        by_sql: Callable[[Totals], list[Any]],
    ) -> list[Any]:
        queryset, grouping = self.queryset, Grouping(self.field, (), self.summed)
        read = serving.read_of(queryset)
        read.sql = lambda: self._totals().text(start, stop)
        try:
            query = queryset.query
            request = lazy_query.request_of(query, "ranking", grouping=grouping)
            request = (request or reading.ranking_request(query, grouping))._replace(start=start, stop=stop)
            return list(
                steps.run(serving.from_redis(queryset, read, request, partial(self._plan, place_of)))[1]
            )
        except Exception as error:
            refusal = fallback.refusal_for(error)
        serving.leave_to_sql(queryset, refusal)
        return reporting.by_sql(read, refusal, partial(by_sql, self._totals()))

    def _totals(self) -> Totals:
        shards = [self.queryset.using(alias) for alias in self.shards] or [self.queryset]
        return Totals([each._in_mode("") for each in shards], self.field, self.summed)

    def _plan(self, place_of: tuple[object] | None, request: Request, alias: str, using: str) -> Plan:
        if place_of is None and not self.shards[1:]:
            return asking.readable_plan(request, alias, using)
        places = [(alias, using), *((primary(each), each) for each in self.shards[1:])]
        plans = [asking.readable_plan(request, *each) for each in places]
        parts = tuple([part for plan in plans if isinstance(plan.root, Ranking) for part in plan.root.parts])
        if len({each.source.mirror.layout.fingerprint for each in parts}) > 1:
            raise unsupported("one ranking over databases of different kinds")
        return plans[0]._replace(root=Ranking(parts, place_of))
