"""`redis_top()` and `redis_rank()`: their arguments, and their kind of read."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, cast

from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db import connections
from django.db.models import Model

from django_redis_index._orm import lazy_query, reading, sql_queries
from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.shapes import Grouping, Request
from django_redis_index.columns.codecs import ModelField, scale
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import unsupported
from django_redis_index.query import pipeline, visibility
from django_redis_index.query.judging import Leeway
from django_redis_index.query.planning.plan import Plan, Ranking
from django_redis_index.query.reads import Answer, Marked, MarkedRead
from django_redis_index.query.references import Reference, aside
from django_redis_index.query.sql_rankings import SQLRanking, prepared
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
        self, queryset: Marked, field: str, summed: str | None, shards: Sequence[str] | str | None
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
        by_sql: Callable[[SQLRanking], list[Any]],
    ) -> list[Any]:
        rows: list[Any] = pipeline.answer(_RankingRead(self, place_of, (start, stop), by_sql))
        return rows


class _RankingRead(MarkedRead):
    """Its SQL may take several statements, so the shared cache has nothing for it."""

    is_just_its_request = False

    def __init__(
        self,
        leaders: Leaders,
        place_of: tuple[object] | None,
        window: tuple[int, int | None],
        by_sql: Callable[[SQLRanking], list[Any]],
    ) -> None:
        super().__init__(leaders.queryset, leaders.queryset.db)
        self._leaders, self._place_of, self._window, self._by_sql = leaders, place_of, window, by_sql

    def _parse(self) -> Request:
        query, grouping = self.queryset.query, Grouping(self._leaders.field, (), self._leaders.summed)
        request = lazy_query.request_of(query, "ranking", grouping=grouping)
        shape, values, *_ = request or reading.ranking_request(query, grouping)
        return Request(shape, values, *self._window)

    def plan(self, request: Request) -> Plan:
        first, others = super().plan(request), self._leaders.shards[1:]
        if self._place_of is None and not others:
            return first
        plans = [first, *(visibility.readable_plan(request, primary(each), each) for each in others)]
        parts = tuple([part for plan in plans if isinstance(plan.root, Ranking) for part in plan.root.parts])
        if len({each.source.mirror.layout.fingerprint for each in parts}) > 1:
            raise unsupported("one ranking over databases of different kinds")
        mirrors = tuple([each for plan in plans for each in plan.mirrors])
        return first._replace(root=Ranking(parts, self._place_of), mirrors=mirrors)

    def statement(self) -> Statement:
        raise unsupported("a ranking from the shared cache")

    def results(self, found: Answer, rows: Sequence[Row]) -> object:
        return list(rows)

    def by_sql(self) -> object:
        return self._by_sql(self._totals())

    def by_sql_with_rows(self) -> tuple[object, Sequence[Row]]:
        return (rows := self._by_sql(self._totals())), rows

    def reference(self, found: Answer) -> Reference:
        return _OfRanking(self._by_sql, self._totals(), self._totals(on_primary=True))

    def sql_text(self) -> str:
        return self._totals().text(*self._window)

    def _totals(self, *, on_primary: bool = False) -> SQLRanking:
        leaders, aliases = self._leaders, self._leaders.shards
        if on_primary:
            aliases = [self.alias, *map(primary, aliases[1:])]
        shards = [self.queryset.using(alias) for alias in aliases] or [self.queryset]
        return SQLRanking([each._in_mode("") for each in shards], leaders.field, leaders.summed)


class _OfRanking(Reference):
    def __init__(
        self, by_sql: Callable[[SQLRanking], list[Any]], usual: SQLRanking, on_primary: SQLRanking
    ) -> None:
        self._by_sql, self._usual, self._on_primary = by_sql, usual, on_primary

    def ask(self, *, on_primary: bool) -> Sequence[Row]:
        totals = self._on_primary if on_primary else self._usual
        with ExitStack() as stack:
            for shard in totals.shards:
                stack.enter_context(aside(shard.db))
            return self._by_sql(totals)

    def sql(self) -> str:
        return self._usual.sql()

    def leeway(self) -> Leeway:
        return Leeway(is_total=True)
