"""What the tally keeps of a query that SQL has answered, so that the adviser can plan it again."""

from contextlib import suppress
from functools import partial

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models.query import MAX_GET_RESULTS

from django_redis_index._orm import stand_ins
from django_redis_index._orm.shapes import Junction, Shape, filled
from django_redis_index.database import parsing
from django_redis_index.query import cacheable
from django_redis_index.query.planning.conditions import Translator, factors
from django_redis_index.query.reads import Read
from django_redis_index.store.tallies import Example


def example_of(read: Read) -> Example:
    shape, meets_condition = "", True
    if read.shape and read.request:
        trimmed, meets_condition = _apart_from_condition(read, read.shape)
        if read.request.stop == MAX_GET_RESULTS and not trimmed.order:  # get() cuts through no tie
            trimmed = trimmed._replace(sql_ties=False)
        shape = stand_ins.without_values(trimmed, read.request.values)
    example = partial(Example, shape, read.plain, meets_condition)
    if read.shape and read.shape.returns == "ranking":
        return example(uncacheable="it is a ranking")
    with suppress(EmptyResultSet):
        if read.scope:
            sql, params = read.statement().compiled()
            select = parsing.parse(connections[read.using].vendor, sql)
            tables, calls = tuple(sorted(select.tables)), tuple(sorted(select.calls))
            return example(tables, calls, cacheable.why_unrepeatable(select, params))
    return example(uncacheable="it is not in a read scope")


def _apart_from_condition(read: Read, shape: Shape) -> tuple[Shape, bool]:
    """Whether a query keeps to the declaration's `condition` depends on its values, so only we can tell."""
    mirror = next((each for each in read.mirrors if issubclass(shape.model, each.declaration.model)), None)
    if mirror is None or not mirror.declaration.condition:
        return shape, True
    assert read.request
    own = {factor: filled(factor, read.request.values) for factor in factors(shape.where)}
    required = list(factors(mirror.declaration.condition_tree))
    rest = Junction(tuple(factor for factor, test in own.items() if test not in required))
    return shape._replace(where=rest), Translator(mirror.layout, mirror.alias).implies_condition(own.values())
