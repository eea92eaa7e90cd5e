"""Instances and counts for a queryset that is still a shorthand: the reads that must be quickest."""

from typing import Any

from django_redis_index._orm import querysets
from django_redis_index._orm.models import build_instances
from django_redis_index._orm.querysets import Shorthand
from django_redis_index.query import planner, prepared, results, rows
from django_redis_index.query.driving import Steps
from django_redis_index.query.planner import Plan
from django_redis_index.query.rows import Read
from django_redis_index.query.translation import Translator
from django_redis_index.schema.columns import Row
from django_redis_index.schema.layout import Layout
from django_redis_index.sync.mirror import Mirror


def _plan(mirror: Mirror, model: Any, short: Shorthand, ordered: bool, paged: bool | None) -> Plan:
    """`paged` is None for a count."""
    layout = mirror.layout
    shape = (model, short.keys, ordered and short.ordering, paged)
    if known := prepared.recall(layout, shape, short.tests):
        return known
    translator = Translator(layout, mirror.alias)
    predicate = translator.predicate(short.tests, False)
    terms = translator.terms(short.order, False, predicate) if ordered else ()
    plan = planner.plan(layout, predicate, terms, bool(paged))
    if shape not in prepared.shapes(layout):
        prepared.remember(layout, shape, short.tests, plan, counting=paged is None)
    return plan


def instances(read: Read, queryset: Any, short: Shorthand, ordered: bool) -> Steps[list[Any]]:
    model = queryset.model
    mirror, start, stop = read.mirror(model), short.start, short.stop
    plan = _plan(mirror, model, short, ordered, rows.is_page(start, stop))
    stored = yield from rows.execute(read, mirror, plan, start, stop)
    return as_instances(queryset, mirror.layout, read.alias, stored)


def as_instances(queryset: Any, layout: Layout, alias: str, stored: list[Row]) -> list[Any]:
    (names, load), using = results.instance_loader(layout, alias), queryset.db
    return build_instances(queryset.model, using, names, load(stored, using), querysets.fetch_mode(queryset))


def count(read: Read, queryset: Any, short: Shorthand) -> Steps[int]:
    mirror = read.mirror(queryset.model)
    return rows.execute_count(read, mirror, _plan(mirror, queryset.model, short, False, None))
