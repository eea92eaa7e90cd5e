"""`redis_top()` and `redis_rank()`: their arguments, and their answers from Redis."""

from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from django.core.exceptions import FieldDoesNotExist, FieldError
from django.db import connections
from django.db.models import Model

from django_redis_index._orm import queries, rankings
from django_redis_index._orm.queries import Grouping
from django_redis_index.exceptions import unsupported
from django_redis_index.query import answers, boards, fallback, grouping, plain_top, rows
from django_redis_index.query.driving import Steps
from django_redis_index.query.lookups import Lookups
from django_redis_index.query.predicates import Predicate
from django_redis_index.query.rows import Read
from django_redis_index.query.totals import Totals, prepared
from django_redis_index.schema.codecs import value_field
from django_redis_index.schema.columns import Board
from django_redis_index.schema.declaration import scale
from django_redis_index.store.ranking import group_value
from django_redis_index.store.writing import group_name
from django_redis_index.sync.mirror import Mirror, primary

Part = tuple[Mirror, Board, Predicate]  # what is asked of one database


def _column(model: Any, name: str) -> Any:
    try:
        field = model._meta.get_field(name)
    except FieldDoesNotExist:
        field = None
    if field not in model._meta.concrete_fields:
        choices = ", ".join(each.name for each in model._meta.concrete_fields)
        raise FieldError(f"{model._meta.label} has no column {name!r} to rank by. Choices are: {choices}.")
    return field


@lru_cache(maxsize=1024)
def _columns(model: Any, field: str, summed: str | None) -> tuple[Any, Any]:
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


class Ranking:
    """The groups of a queryset's mirrored rows: highest total first, then by value with None first."""

    def __init__(
        self, queryset: Any, field: str, summed: str | None, shards: Sequence[str] | str | None
    ) -> None:
        if not isinstance(field, str) or not isinstance(summed, str | None):
            raise TypeError(
                f"A ranking takes the name of one field, and one to sum, not {field!r}, {summed!r}."
            )
        self.shards = [] if shards is None else _shards(shards)
        self.field, self.summed = _columns(queryset.model, field, summed)
        self.plain = len(self.shards) < 2 and rankings.is_unfiltered(queryset)
        if fallback.is_sliced(queryset):
            raise TypeError("Cannot rank a query once a slice has been taken.")
        if rankings.merges_rows(queryset):
            raise TypeError("Cannot rank a query that values() has already grouped or made distinct.")
        self.queryset = queryset.using(self.shards[0]) if self.shards else queryset

    def _start(self, read: Read) -> Steps[list[Part]]:
        reading = answers.reading_of(self.queryset.redis_filter() if self.plain else self.queryset)
        parts = []
        for each in [read, *(Read(primary(alias), read.insist, read.dry) for alias in self.shards[1:])]:
            mirror = each.mirror(reading.model)
            predicate = yield from rows.predicate_of(
                each, mirror, reading.where, reading.distinct, assume_condition=True
            )
            parts.append(
                (mirror, grouping.board_for(mirror, Grouping(self.field, (), self.summed)), predicate)
            )
        if len({mirror.layout.fingerprint for mirror, _, _ in parts}) > 1:
            raise unsupported("one ranking over databases of different kinds")
        return parts

    def _shares(self, read: Read, parts: list[Part]) -> list[boards.Share]:
        """Empty if one database is asked, and has no leaderboard for this."""
        shares = [share for part in parts if (share := grouping.share_of(read, *part))]
        if len(shares) < len(parts) > 1:
            raise grouping.no_board(*parts[0])
        return shares

    def top(self, read: Read, start: int, stop: int) -> Steps[list[tuple[Any, Any]]]:
        queryset = self.queryset
        quick = self.plain and plain_top.find(
            read.mirror(queryset.model), self.field, self.summed, start, stop
        )
        return quick.page(read, queryset, start, stop) if quick else self._top(read, start, stop)

    def _top(self, read: Read, start: int, stop: int) -> Steps[list[tuple[Any, Any]]]:
        parts = yield from self._start(read)
        mirror, board, _ = parts[0]
        if len(parts) == 1:
            found = yield from grouping.groups(read, *parts[0], grouping.RANKED, start, stop)
        else:
            entries = yield from boards.top(self._shares(read, parts), read.insist, start, stop)
            found = grouping.exact(mirror, board, [(group_value(board, each), n) for each, n in entries])
        return answers.load_groups(mirror, board, found, self.queryset.db)

    def prepare(self, value: Any) -> Any:
        """The value with an instance replaced by its key, raising what a filter would."""
        if isinstance(value, Model):
            self.queryset.model._base_manager.filter(**{self.field.name: value})
            value = getattr(value, self.field.target_field.attname)
        prepared(self.field, value)
        return value

    def rank(self, read: Read, value: Any) -> Steps[int | None]:
        parts = yield from self._start(read)
        mirror, board, _ = parts[0]
        stored = self._stored(mirror, board, prepared(self.field, value))
        if shares := self._shares(read, parts):
            return (yield from boards.rank(shares, read.insist, group_name(board, stored)))
        found = yield from grouping.groups(read, *parts[0], grouping.RANKED, 0, None)
        places = {board.column.key(each): place for place, (each, _) in enumerate(found, 1)}
        return places.get(board.column.key(stored))

    def _stored(self, mirror: Mirror, board: Board, value: Any) -> Any:
        """The value as the rows that equal it spell it."""
        if value is None:
            return None
        test = queries.Comparison(self.field, "exact", value)
        leaf: Any = Lookups(mirror.layout, mirror.alias).translate(board.column, test, False, False)
        (stored,) = leaf.points.values()
        if isinstance(stored, Decimal):
            rounded = Decimal(f"{stored:z.{value_field(self.field).decimal_places}f}")
            return rounded if rounded == stored else stored
        return stored

    def _by_sql(self) -> Totals:
        shards = [self.queryset.using(alias) for alias in self.shards]
        return Totals(shards or [self.queryset], self.field, self.summed)

    def top_by_sql(self, start: int, stop: int) -> list[tuple[Any, Any]]:
        return self._by_sql().top(start, stop)

    def rank_by_sql(self, value: Any) -> int | None:
        return self._by_sql().rank(value)
