"""Random rows, writes and queries: Redis must give what SQL gives, and must be the one who answers."""

import os
from collections import Counter
from contextlib import suppress
from itertools import compress
from random import Random

import pytest
from django import VERSION
from django.db import connection, transaction
from django.db.models import CharField, F, OrderBy, QuerySet
from django.db.models.functions import Cast
from django.utils import timezone
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from django_redis_index import NotServed
from django_redis_index.store import searching
from django_redis_index.sync import catchup
from tests.apps.kinds.models import Grouped, Item, Label, Listed, Owner, Pair, Spread
from tests.support import build, mirror_of, outside
from tests.support import parity_cases as cases
from tests.support.judge import facts

EXAMPLES = int(os.environ.get("PARITY_EXAMPLES", 8))
QUERIES = 50
FIRST_SEED = int(os.environ.get("PARITY_SEED", 0))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("PARITY_SEEDS", 3)))
#: Which queries to run. Nearly all are drawn, and a failure shrinks to the one that shows it.
chosen = st.lists(st.integers(0, 99), min_size=QUERIES, max_size=QUERIES)


def fill(model, table):
    model.objects.all().delete()
    rows, labels = [row for row, _ in table.rows()], [labels for _, labels in table.rows()]
    made = model.objects.bulk_create(model(pk=cases.key(model, at), **row) for at, row in enumerate(rows))
    if hasattr(model, "labels"):
        link, ours = model.labels.through, model._meta.model_name
        pairs = [(each, label) for each, own in zip(made, labels, strict=True) for label in own]
        link.objects.bulk_create(link(**{ours: each}, label_id=label) for each, label in pairs)


def apply(model, write):
    key, change = cases.key(model, write.number), {write.field: write.value}
    row = model.objects.filter(pk=key).first() or model(pk=key, rest=2)
    table = connection.ops.quote_name(model._meta.db_table)
    if write.how == "update":
        model.objects.filter(rest=write.number % 5).update(**change)
    elif write.how == "delete":
        model.objects.filter(pk=key).delete()
    elif write.how == "raw":
        with connection.cursor() as cursor:
            cursor.execute(
                f"UPDATE {table} SET size = %s WHERE rest = %s", [write.number % 3, write.number % 5]
            )
    elif write.how == "outside":
        outside(f"UPDATE {table} SET rest = 4 - rest WHERE size = %s", [write.number % 3])
        catchup.wait_for_lease(mirror_of(model), 30)
    else:
        with suppress(InterruptedError), transaction.atomic():
            vars(row).update(change)
            row.save()
            if write.how == "relabel" and hasattr(model, "labels"):
                row.labels.set(cases.LABELS[write.number % 4 :])
            if write.how == "rolled back":
                raise InterruptedError


def ask(queryset, query, *, judge):
    """The judge is a plain queryset, with the promised order of ties spelled out."""
    kind, *arguments = query.end
    for method, args, kwargs in query.steps:
        queryset = getattr(queryset, method)(*args, **kwargs)
    if kind == "groups":
        grouped = queryset.values_list(arguments[0]).annotate(total=arguments[1])
        return list(grouped.order_by("-total", arguments[0])[query.window or slice(None)])
    if kind == "aggregate":
        return queryset.aggregate(*arguments)
    order = queryset.model._meta.ordering if query.order is None else query.order
    # Django cannot combine distinct() with an order by a composite "pk", so its fields stand in.
    key = [field.attname for field in queryset.model._meta.pk_fields]
    if judge and kind != "get":
        last = order[-1] if order else ""
        descending = last.startswith("-") if isinstance(last, str) else last.descending
        named = [term for term in order if term not in ("pk", "-pk")]
        by_key = len(named) < len(order) or (not order and kind in ("first", "last") and VERSION < (6, 1))
        # MariaDB's order of UUIDs holds where the query asks for it. Ties go by bytes.
        as_text = queryset.model is Spread and connection.vendor == "mysql" and not by_key
        terms = [Cast(name, CharField()) if as_text else F(name) for name in key]
        queryset = queryset.order_by(*named, *(OrderBy(term, descending=descending) for term in terms))
    elif query.order is not None:
        queryset = queryset.order_by(*order)
    if query.backwards and (order or kind not in ("first", "last")):
        queryset = queryset.reverse()
    if kind in ("get", "first", "last"):
        return getattr(queryset, kind)()
    if arguments:
        queryset = getattr(queryset, kind)(*arguments)
    queryset = queryset[query.window] if query.window else queryset
    return (
        getattr(queryset, kind)()
        if kind in ("count", "exists")
        else list(queryset.iterator() if kind == "iterator" else queryset)
    )


def outcome(queryset, query, judge=False):
    try:
        return facts(ask(queryset, query, judge=judge))
    except NotServed:
        raise
    except Exception as error:
        return type(error), str(error)


def compare(model, query):
    """Returns who answered."""
    try:
        served = outcome(model.objects.redis_required(), query)
    except NotServed as refusal:
        assert refusal.code in ("unsupported", "no-index", "limit"), refusal
        # With distinct(), SQL leaves the order of repeated values open in a way that no tie-break mends.
        # And what has no order and is never served keeps its SQL as it is.
        ordered = query.order or (query.order is None and model._meta.ordering) or refusal.code == "limit"
        if ordered and not any(method == "distinct" for method, _, _ in query.steps):
            assert outcome(model.objects.redis_filter(), query) == outcome(QuerySet(model), query, True), (
                query
            )
        elif not ordered:
            assert outcome(model.objects.redis_filter(), query) == outcome(QuerySet(model), query), query
        return refusal.code
    assert served == outcome(QuerySet(model), query, True), query
    return "redis"


@pytest.mark.filterwarnings("ignore:.*naive datetime")
@pytest.mark.parametrize("model", [Item, Spread, Grouped, Pair, Listed])
@pytest.mark.parametrize("number", SEEDS)
def test_redis_agrees_with_sql(model, number, monkeypatch):
    Label.objects.bulk_create(Label(pk=pk) for pk in cases.LABELS)
    for pk in cases.OWNERS:
        Owner.objects.create(pk=pk, email=f"{pk}@x", level=pk - 1 or None, boss_id=pk - 1 or None)
    build(model, Owner)
    answers = Counter()

    @seed(number)
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink],
    )
    @given(cases.tables, st.lists(cases.writes, max_size=6), st.integers(), chosen)
    def run(table, writes, salt, kept):
        fill(model, table)
        for write in writes:
            apply(model, write)
        for at in compress(range(QUERIES), kept):
            random = Random(f"{model.__name__} {salt} {at}")
            # Small limits send a small table down the paths that a large one takes.
            few, steps = random.choice([(500, 6000), (20, 6000), (0, 6000), (8, 60)])
            monkeypatch.setattr(searching, "FEW_ROWS", few)
            monkeypatch.setattr(searching, "MAX_STEPS", steps)
            with timezone.override(
                random.choice(["UTC", "America/New_York" if connection.vendor != "mysql" else "UTC"])
            ):
                answers[compare(model, cases.query(random, model))] += 1

    run()
    assert answers["redis"] > 0.45 * answers.total() >= 0.45 * QUERIES * EXAMPLES / 2
