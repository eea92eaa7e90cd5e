"""Each question that a queryset can be asked, as the steps that answer it from Redis."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Count, F, Max, Min
from django.db.models.expressions import Star

from django_redis_index._orm import queries, querysets
from django_redis_index._orm.queries import Comparison, Junction, Reading, Sort
from django_redis_index.exceptions import unsupported
from django_redis_index.query import grouping, results, rows, simple
from django_redis_index.query.driving import Steps, together
from django_redis_index.query.predicates import Predicate
from django_redis_index.query.rows import Read
from django_redis_index.schema.codecs import sqlite_decimal
from django_redis_index.schema.columns import Board
from django_redis_index.schema.declaration import comparisons
from django_redis_index.sync.mirror import Mirror

_HAS_EXTREMES = ("integer", "float", "decimal", "date", "time", "datetime", "duration", "text")


def reading_of(queryset: Any) -> Reading:
    short = queryset._shorthand
    if short is None:
        return queries.read(queryset.query)
    return Reading(queryset.model, Junction(short.tests), short.order, short.start, short.stop)


def _start(read: Read, reading: Reading, repeats_count: bool = True) -> Steps[tuple[Mirror, Predicate]]:
    mirror = read.mirror(reading.model)
    if reading.distinct and reading.values is not None:
        columns = {
            mirror.layout.column(field) for field in reading.values.values() if field and not reading.grouping
        }
        if not columns.issuperset(mirror.layout.pk):
            raise unsupported("distinct() on values without the primary key")
    return mirror, (
        yield from rows.predicate_of(read, mirror, reading.where, reading.distinct or not repeats_count)
    )


def all_results(read: Read, queryset: Any) -> Steps[list[Any]]:
    if short := queryset._shorthand:
        return simple.instances(read, queryset, short, not queryset._any_order)
    return _all_results(read, queryset)


def _all_results(read: Read, queryset: Any) -> Steps[list[Any]]:
    reading, using = reading_of(queryset), queryset.db
    querysets.check_shape(queryset, reading.values is not None)
    mirror, predicate = yield from _start(read, reading)
    if reading.grouping:
        return querysets.shape_values(
            queryset,
            list(reading.values or ()),
            (yield from _groups(read, mirror, predicate, reading, using)),
        )
    order = None if queryset._any_order else reading.order
    finding = rows.find(read, mirror, predicate, order, reading.backwards, reading.start, reading.stop)
    if reading.values is not None:
        load = results.loader(
            mirror.layout, tuple(map(mirror.layout.column, reading.values.values())), read.alias
        )
        return querysets.shape_values(queryset, list(reading.values), load((yield from finding), using))
    builder = results.Builder(read, mirror, reading.model, reading.mask, reading.only, reading.related)
    stored, fetch_mode = (yield from finding), querysets.fetch_mode(queryset)
    instances = builder.build(stored, using, fetch_mode)
    if builder.related:
        yield from builder.attach(instances, stored, using, fetch_mode)
    querysets.link_known_objects(queryset, instances)
    return instances


def load_groups(
    mirror: Mirror, board: Board, groups: Sequence[grouping.Group], using: str
) -> list[tuple[Any, Any]]:
    values = results.loader(mirror.layout, (board.column,), mirror.alias).convert(
        [[v] for v, _ in groups], using
    )
    return [(value, board.total(total)) for (value,), (_, total) in zip(values, groups, strict=True)]


def _board(mirror: Mirror, reading: Reading) -> Board:
    assert reading.grouping
    board = grouping.board_for(mirror, reading.grouping)
    for hop in reading.grouping.path:
        shared = any(hop in test.path for test in comparisons(reading.where))
        if shared or hop.inner or not mirror.layout.dialect.is_unique(hop.field, reading.grouping.field):
            raise unsupported("grouping by the many-to-many links that the query also filters")
    if board.summed and board.summed.codec.kind == "decimal" and mirror.layout.dialect.vendor == "sqlite":
        raise unsupported("SQLite's Sum of decimals, which adds floats", "Use redis_top().")
    return board


def _groups(
    read: Read, mirror: Mirror, predicate: Predicate, reading: Reading, using: str
) -> Steps[list[list[Any]]]:
    assert reading.values
    board = _board(mirror, reading)
    found = yield from grouping.groups(
        read, mirror, board, predicate, reading.order, reading.start, reading.stop
    )
    fields = list(reading.values.values())
    return [[group[field is None] for field in fields] for group in load_groups(mirror, board, found, using)]


def count(read: Read, queryset: Any) -> Steps[int]:
    short = queryset._shorthand
    return simple.count(read, queryset, short) if short and short.stop is None else _count(read, queryset)


def _count(read: Read, queryset: Any) -> Steps[int]:
    reading = reading_of(queryset)
    mirror, predicate = yield from _start(read, reading)
    if reading.grouping:
        total = yield from grouping.count(read, mirror, _board(mirror, reading), predicate)
    else:
        total = yield from rows.count(read, mirror, predicate)
    return max(0, min(total, total if reading.stop is None else reading.stop) - reading.start)


def exists(read: Read, queryset: Any) -> Steps[bool]:
    reading = reading_of(queryset)
    if reading.grouping or reading.start:
        return (yield from count(read, queryset)) > 0
    mirror, predicate = yield from _start(read, reading, repeats_count=False)
    return bool((yield from rows.find(read, mirror, predicate, None, False, 0, 1)))


def aggregate(read: Read, queryset: Any, named: dict[str, Any]) -> Steps[dict[str, Any]]:
    reading = reading_of(queryset)
    if reading.grouping or reading.start or reading.stop is not None or not named:
        raise unsupported("aggregates over a slice or over groups")
    if any(not name.isidentifier() for name in named):
        raise unsupported("this name for an aggregate")
    values = yield from together([_aggregate(read, reading, each, queryset.db) for each in named.values()])
    return dict(zip(named, values, strict=True))


def _aggregate(read: Read, reading: Reading, function: Any, using: str) -> Steps[Any]:
    source = queries.plain_aggregate_source(function) if type(function) in (Min, Max, Count) else None
    name = "pk" if type(source) is Star else vars(source)["name"] if type(source) is F else None
    fields = queries.sort_fields(reading.model, name) if name else None
    if (
        not fields
        or (reading.values is not None and reading.distinct)
        or (len(fields) > 1 and type(function) is not Count)
    ):
        raise unsupported("aggregates other than a plain Min, Max or Count of a column")
    mirror = read.mirror(reading.model)
    nullable = [field for field in fields if mirror.layout.column(field).nullable]
    known = Junction((reading.where, *(Comparison(field, "isnull", False) for field in nullable)))
    predicate = yield from rows.predicate_of(
        read, mirror, known, reading.distinct or type(function) is not Count
    )
    if type(function) is Count:
        return (yield from rows.count(read, mirror, predicate))
    column = mirror.layout.column(fields[0])
    if column.codec.kind not in _HAS_EXTREMES or not column.codec.ordered:
        raise unsupported(f"{function.name} of {name!r}")
    load = results.loader(mirror.layout, (column,), read.alias)
    found = yield from rows.find(
        read, mirror, predicate, [Sort(fields[0], type(function) is Max)], False, 0, 1
    )
    value = found[0][column.position] if found else None
    if column.codec.kind == "decimal" and isinstance(value, int | float):
        if load.converters:
            raise unsupported(f"{function.name} of a custom decimal on SQLite")
        return sqlite_decimal(value)  # Django rounds only a plain column to its decimal places
    return load.convert([[value]], using)[0][0]
