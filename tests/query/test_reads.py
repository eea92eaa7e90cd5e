"""The queries that sites make, each answered by Redis as SQL would."""

import pickle
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.core.exceptions import FieldError, ValidationError
from django.db import connection
from django.db.models import Count, F, Max, Min, Prefetch, Q
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_redis_index import NotServed, RedisIndexQuerySet
from django_redis_index.store import searching
from django_redis_index.store.transport import Transport
from tests.apps.press.models import Book
from tests.apps.store.models import Category, Product, Seller, Tag
from tests.support import VENDOR, build, make_products, redis_client
from tests.support.judge import Rows, facts, same

served, where = Product.objects.redis_filter, Rows(Product).filter


@pytest.fixture
def products(configure):
    configure(MAX_LAG=60)
    made = make_products(120)
    build(Product, Category, Seller)
    return made


@pytest.fixture
def trips(products, monkeypatch):
    """The scripts of each round trip."""
    made, run = [], Transport.run
    monkeypatch.setattr(Transport, "run", lambda self, calls: made.append(calls) or run(self, calls))
    return made


def test_each_kind_of_read_is_one_round_trip_and_no_sql(products, trips, reads, django_assert_num_queries):
    first = products[0]
    listing = served(color__in=["red", "brown"], category=first.category_id, price__range=(2, 9))
    questions = [
        lambda: Product.objects.redis_get(sku="A-7"),
        lambda: Product.objects.redis_get(pk=first.pk),
        lambda: list(served(category=first.category_id).order_by("-created")[5:10]),
        lambda: served(price__gte=4).count(),
        lambda: served(color="red", category=first.category_id).count(),
        lambda: served(color=None).exists(),
        lambda: list(listing.order_by("-price")[2:4]),
        listing.count,
    ]
    assert (questions[0]().sku, len(trips)) == ("A-7", 1)  # with the list of the shapes that have differed
    with django_assert_num_queries(0):
        for question in questions * 2:
            trips.clear()
            assert question()
            assert [len(calls) for calls in trips] == [1]
    assert reads == ["redis"] * (1 + 2 * len(questions))


def test_a_row_is_stored_once(products):
    client, found = redis_client(), 0
    for key in client.scan_iter("*Product*"):
        kind = client.type(key)
        values = (
            client.hvals(key) if kind == b"hash" else client.zrange(key, 0, -1) if kind == b"zset" else []
        )
        found += sum(b"Product 77" in value for value in values)
    assert found == 1


def test_listings(products):
    category, tag = products[0].category_id, Tag.objects.first()
    for queryset in (
        where(color__in=["red", "brown"], category=category, price__range=(2, 9)).order_by("-price")[2:4],
        where(Q(color="red") | Q(category=category)).exclude(price__lt=3).order_by("price")[:20],
        where().exclude(color="red").order_by("price")[:50],
        where(category__in=[category, category + 1]).order_by("-created")[10:30],
        where(seller=products[1].seller_id).order_by("-price", "-pk"),
        where(price__gt=3).filter(price__lte=Decimal("7.5")).order_by("price").reverse()[:7],
        where(Q(price__gt=5) | Q(price=5, pk__gt=products[60].pk)).order_by("price", "pk")[:10],
        where(category=category, stock__gt=5).order_by("stock", "-name"),
        where(tags=tag).exclude(tags=tag.pk + 1).order_by("price"),
        where(tags__in=[tag.pk, tag.pk + 1]).distinct().order_by("-price")[:15],
        where(category=category, created__year=2025).order_by("created"),
        where(color="red").values("sku", "price"),
        where(color="red").values_list("price", "category", named=True),
        where(color="red").values_list("created", flat=True),
        where(color="red").only("price"),
        where(color="red").defer("name"),
        where(sku="A-5", price__gt="0.5", stock__lt="100"),
    ):
        assert same(queryset), queryset.on(Product.objects.all()).query


def test_dates_are_ranges_in_the_current_time_zone(products):
    category = products[0].category
    Product.objects.create(sku="late", category=category, created=datetime(2030, 6, 2, 2, tzinfo=UTC))
    assert same(where(category=category, created__date=date(2030, 6, 2)))
    with timezone.override("America/New_York"):
        assert same(where(category=category, created__year=2030))
        if VENDOR != "mysql":  # which needs time zone tables
            assert same(where(category=category, created__date=date(2030, 6, 1)))
            assert not same(where(category=category, created__date=date(2030, 6, 2)))


def test_methods_that_return_no_queryset(products):
    ours = served(category=products[0].category_id).redis_required()
    theirs = Product.objects.filter(category=products[0].category_id)
    for ask in (
        lambda each: each.first(),
        lambda each: each.order_by("created").last(),
        lambda each: each.latest("created"),
        lambda each: each.earliest("created"),
        lambda each: each.order_by("created")[3],
        lambda each: each.in_bulk([products[0].pk, 0]),
        lambda each: each.in_bulk([products[0].sku], field_name="sku"),
        lambda each: each.contains(products[0]),
        lambda each: list(each.order_by("pk").iterator()),
        lambda each: each.aggregate(Min("created"), dearest=Max("price"), n=Count("color")),
        lambda each: each.order_by("pk")[3:1000].count(),
    ):
        assert facts(ask(ours)) == facts(ask(theirs))
        assert ask(theirs)


@pytest.mark.parametrize(
    ("lookups", "error"),
    [
        ({"sku": "none"}, Product.DoesNotExist),
        ({"color": "red"}, Product.MultipleObjectsReturned),
        ({"price__gt": 0}, Product.MultipleObjectsReturned),
        ({"colour": "red"}, FieldError),
        ({"price__near": 1}, FieldError),
        ({"price": "dear"}, ValidationError),
        ({"stock": "many"}, ValueError),
        ({"stock__gt": None}, ValueError),
        ({"category": Seller(pk=1)}, ValueError),
        ({"category": Category()}, ValueError),
        ({"stock__in": 3}, TypeError),
    ],
)
def test_errors_are_those_of_filter(products, lookups, error):
    with pytest.raises(error) as theirs:
        Product.objects.get(**lookups)
    with pytest.raises(error) as ours:
        Product.objects.redis_required().redis_get(**lookups)
    assert str(ours.value) == str(theirs.value)


def test_relations_take_one_round_trip_per_tier(products, trips):
    category = Category.objects.first()
    for queryset, tiers in (
        (category.products.order_by("-created")[:5], 1),
        (Tag.objects.first().products.order_by("price")[:5], 1),
        (Product.objects.filter(seller__email="seller1@example.com").order_by("-price")[:5], 2),
        (Product.objects.filter(color="red").select_related("seller", "category"), 2),
    ):
        trips.clear()
        assert same(queryset)
        assert len(trips) == tiers
    assert category.products.redis_required().first().category is category


def test_prefetching_works_on_the_results_and_through_them(products, reads):
    with CaptureQueriesContext(connection) as queries:
        found = list(served(color="red").prefetch_related("tags"))
        tags = [{tag.pk for tag in each.tags.all()} for each in found]
    assert len(queries) == 1
    assert tags == [
        set(each.tags.values_list("pk", flat=True))
        for each in Product.objects.filter(color="red").order_by("pk")
    ]
    cheap = Prefetch("products", served(price__lt=3).order_by("price"), to_attr="cheap")
    for category in Category.objects.redis_filter().prefetch_related(cheap):
        assert category.cheap == list(category.products.filter(price__lt=3).order_by("price", "pk"))
    assert set(reads) == {"redis"}


@pytest.mark.only("sqlite", "postgresql")
def test_login_and_autocomplete(products):
    assert same(Rows(Seller).filter(email__iexact="SELLER1@example.com"))
    assert len(same(Rows(Seller).filter(email__istartswith="Sel"))) == 3
    assert not same(Rows(Seller).filter(email__istartswith="s_l"))
    assert len(same(Rows(Seller).filter(email__startswith="seller2"))) == 1


def test_a_key_of_a_json_field_is_named_as_the_reason(press):
    assert (
        "a condition on a key of a JSONField"
        in RedisIndexQuerySet(Book).filter(details__cover=1).redis_explain()
    )


def test_what_redis_cannot_answer_runs_as_sql_and_says_why(products, reads):
    for queryset, code, words in (
        (served(stock=3), "no-index", 'Add SortedIndex("stock") to Product.RedisIndex.indexes.'),
        (served().order_by("name")[:5], "no-index", 'Add SortedIndex("name")'),
        (served(name__regex="7"), "unsupported", "the lookup 'regex'"),
        (served(stock__gt=F("price")), "unsupported", "an expression"),
        (served(color="red").annotate(n=F("stock") + 1), "unsupported", "the annotation 'n'"),
        (served(color="red").order_by("tags__name"), "unsupported", "ordering through 'tags'"),
        (served(tags__name="tag 1"), "unsupported", "store.Product_tags is not mirrored"),
        (served(pk__in=[*range(10_000), products[0].pk]), "limit", "more than 1000 values"),
    ):
        assert queryset.redis_explain().startswith("SQL: ")
        assert words in queryset.redis_explain()
        with pytest.raises(NotServed) as refusal:
            list(queryset.redis_required())
        assert refusal.value.code == code
        assert list(queryset)
        assert reads.pop() == code


def test_explain_names_the_indexes_that_answer(products):
    plan = served(color="red", price__gt=2).order_by("-price")[:5].redis_explain()
    assert plan == (
        'Redis: read 1 range of SortedIndex("price") backwards, '
        'keeping the rows in 1 value of SetIndex("color") (store.Product).'
    )


def test_a_model_that_was_never_built_reads_sql(reads):
    make_products(3)
    assert Product.objects.redis_get(sku="A-1").name == "Product 1"
    assert reads == ["not-built"]
    assert "manage.py redis_index_reindex store.Product" in served(sku="A-1").redis_explain()


def test_an_empty_in_finds_nothing(products):
    assert same(where(color__in=[])) == same(where(color="red").none()) == []


def test_writes_and_locks_use_sql(products, reads):
    assert served(color="red").update(stock=99) == Product.objects.filter(color="red", stock=99).count() > 0
    assert served(sku="A-1").get_or_create(sku="A-1") == (products[1], False)
    assert served(color="red").delete()[0] > 0
    assert reads == []
    assert "select_for_update" in served(sku="A-1").select_for_update().redis_explain()
    with pytest.raises(NotServed, match="select_for_update"):
        served(sku="A-1").select_for_update().redis_required().get()
    assert not hasattr(Product.objects, "delete")
    assert served().delete.alters_data and served().get_or_create.alters_data


def test_a_queryset_that_has_written_still_reads_redis(products, reads):
    red = served(color="red")
    assert red.update(stock=77) > 0
    assert red.update_or_create(sku="new", defaults={"color": "red", "stock": 77})[1]
    assert reads == []
    assert {each.stock for each in red.redis_required()} == {77}
    assert reads == ["redis"]


def test_it_is_a_real_queryset(products):
    queryset = served(color="red").order_by("price")
    assert list(pickle.loads(pickle.dumps(queryset))) == list(queryset)
    assert str(queryset.query) == str(Product.objects.filter(color="red").order_by("price").query)
    assert Product.objects.filter(pk__in=served(color="red")).count() == len(queryset)
    assert list((served(color="red") | served(color="blue")).redis_required()) == same(
        where(color__in=["red", "blue"])
    )
    assert set(served(color="red").union(served(color="blue"))) == set(served(color__in=["red", "blue"]))


def test_a_larger_table_uses_bitmaps_and_keeps_to_its_limits(reads, monkeypatch):
    products = make_products(2500)
    build(Product)
    client = redis_client()
    assert b"string" in {client.type(key) for key in client.scan_iter("*:set:*")}
    Product.objects.filter(pk__in=[each.pk for each in products[:300:7]]).delete()
    listing = where(color__in=["red", "brown"], price__range=(4, 7)).exclude(category=products[0].category_id)
    assert len(same(listing.order_by("-price")[40:60])) == 20
    assert listing.on(Product.objects.redis_required()).count() == len(same(listing))
    assert len(same(where().order_by("price")[2400:2420])) == 20

    assert "more than 1,000 rows" in served(price__gt=0).redis_explain()
    assert len(served(price__gt=0)) == Product.objects.count()
    assert reads[-1] == "limit"
    assert 'Add SortedIndex("stock", "price")' in served(price__gt=2, stock=3).redis_explain()
    monkeypatch.setattr(searching, "MAX_STEPS", 100)
    assert (
        "steps through the indexes"
        in served(color__isnull=False, price__gt=0).order_by("price")[1500:1510].redis_explain()
    )
