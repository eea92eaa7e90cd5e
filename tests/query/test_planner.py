"""The planner alone: from a query and a layout to a plan, with no database and no Redis."""

import pytest
from django.db.models import Q

from django_redis_index import NotServed
from django_redis_index._orm import shapes
from django_redis_index._orm.reading import rows_request
from django_redis_index.columns.codecs import kind_of
from django_redis_index.columns.dialect import ColumnFacts, Dialect, TextRules
from django_redis_index.query.planning import access
from django_redis_index.query.planning.conditions import Translator, split_joins
from django_redis_index.schema import registry
from django_redis_index.schema.layout import Layout
from tests.apps.kinds.models import Grouped
from tests.apps.store.models import Product

BYTEWISE, LINGUISTIC = TextRules(True, True, True, True), TextRules(True, False, True, True)
CASELESS = TextRules()
where = Product.objects.filter


@pytest.fixture(autouse=True)
def no_database(clean_slate, django_db_blocker):
    with django_db_blocker.block():
        yield


def plan(queryset, rules=BYTEWISE):
    options = queryset.model._meta
    table, fields = options.db_table, options.concrete_fields
    columns = {(table, each.column): ColumnFacts((kind_of(each),), each.null, rules) for each in fields}
    unique = {table: {frozenset([each.column]) for each in fields if each.unique}}
    for link in (each.remote_field.through._meta for each in options.many_to_many):
        keys = [each.column for each in link.concrete_fields if each.is_relation]
        columns |= {(link.db_table, column): ColumnFacts(("integer",), False) for column in keys}
        unique[link.db_table] = {frozenset(keys)}
    layout = Layout(registry.find(queryset.model), Dialect("postgresql", columns=columns, unique=unique))
    (reading, values, *_), translator = (
        rows_request(queryset.query, False),
        Translator(layout, "default"),
    )
    predicate = translator.predicate(split_joins(shapes.filled(reading.where, values))[0], reading.distinct)
    terms = translator.terms(reading.order, reading.backwards, predicate)
    chosen = access.choose(layout, predicate, terms, reading.paged)
    if chosen.lacking:
        raise chosen.lacking
    return chosen


@pytest.mark.parametrize(
    ("queryset", "words"),
    [
        (where(pk__in=[1, 2], stock=3), "fetch 2 rows by primary key"),
        (where(stock__gt=3, stock__lt=2), "fetch 0 rows by primary key"),
        (where(sku="a"), 'read 1 range of UniqueIndex("sku")'),
        (
            where(category=1).order_by("-created")[:5],
            'read 1 range of SortedIndex("category", "created") backwards',
        ),
        (where(seller=1).order_by("-price")[:5], 'read 1 range of SortedIndex("seller", "-price")'),
        (
            where(category__in=[1, 2]).order_by("created")[:5],
            'merge 2 ranges of SortedIndex("category", "created")',
        ),
        (
            where().order_by("-price", "pk")[:5],
            'read all of SortedIndex("price") backwards, then sort ties in Python',
        ),
        (
            where(Q(price__gt=5) | Q(price=5, pk__gt=9)).order_by("price", "pk")[:5],
            'read 2 ranges of SortedIndex("price")',
        ),
        (
            where(Q(color="red") | ~Q(category=1), price__lt=5).order_by("price")[:5],
            'read 1 range of SortedIndex("price"), keeping the rows in 1 value of SetIndex("color") or ',
        ),
        (
            where(seller=1, stock=3)[:5],
            'take up to 500 rows from 1 range of SortedIndex("seller", "-price"), then',
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_cheapest_index_is_chosen(queryset, words):
    assert plan(queryset).explain(False).startswith(words)


@pytest.mark.parametrize(
    ("queryset", "index"),
    [
        (where(stock=1), 'SortedIndex("stock")'),
        (where(stock=1).order_by("-name")[:5], 'SortedIndex("stock", "name")'),
        (where().order_by("stock", "-name")[:5], 'SortedIndex("stock", "-name")'),
        (where(name__iexact="a"), 'SortedIndex(Upper("name"))'),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_the_index_to_declare(queryset, index):
    with pytest.raises(NotServed) as refusal:
        plan(queryset)
    assert (refusal.value.code, refusal.value.hint) == (
        "no-index",
        f"Add {index} to Product.RedisIndex.indexes.",
    )


def test_text_is_compared_only_as_far_as_its_collation_is_known():
    assert plan(where(sku__startswith="a").order_by("price"), LINGUISTIC).scan
    assert plan(where(sku="a"), CASELESS).probes == 1
    for queryset, rules in (
        (where(sku__gt="a"), LINGUISTIC),
        (where().order_by("sku"), LINGUISTIC),
        (where(color="a"), CASELESS),
    ):
        with pytest.raises(NotServed, match="Give the field the db_collation"):
            plan(queryset, rules)


def test_one_owner_is_read_from_one_partition():
    assert len(plan(Grouped.objects.filter(size=1)).partitions) == 1
    assert len(plan(Grouped.objects.filter(color="red")).partitions) == 2


def test_a_condition_that_would_multiply_out_is_not_expanded():
    pairs = [Q(Q(seller=at) | Q(price=at)) for at in range(40)]
    assert all(len(source.ranges) <= 1000 for source in plan(where(*pairs, sku="a")).sources)
