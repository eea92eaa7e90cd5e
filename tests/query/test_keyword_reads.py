"""A lookup or a page by keywords builds no `Query`, and answers as SQL does."""

import pickle
from copy import copy, deepcopy
from decimal import Decimal

import pytest
from django.core.paginator import Paginator
from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.sql import Query

from django_redis_index import NotServed
from django_redis_index._orm.reading import rows_request
from tests.apps.kinds.models import Spread
from tests.apps.store.models import Category, Product
from tests.support import build, expire_lease, make_products, mirror_of, outside
from tests.support.judge import Rows, facts, same


@pytest.fixture
def products(long_lease):
    made = make_products(60)
    build(Product)
    Product.objects.redis_required().get(sku="A-0")
    return made


@pytest.mark.parametrize(
    "rows",
    [
        Rows(Product).filter(sku="A-1"),
        Rows(Product).filter(Q(pk="12")),
        Rows(Product)
        .filter(Q(price__gte=4) & Q(stock__in=[1, 2]), color__isnull=False)
        .order_by("-price")[3:9],
        Rows(Product)
        .filter(category=Category(pk=3))
        .filter(price__range=(1, Decimal(2)))
        .order_by("sku")
        .order_by(),
        Rows(Product).values("category", "pk").filter(stock=1).order_by("sku"),
        Rows(Product).order_by("-price")[:3].values_list("price", "seller_id"),
        Rows(Product).values_list("sku", flat=True)[2:5],
    ],
)
def test_the_request_is_that_of_the_real_query(rows):
    request = rows.on(Product.objects.redis_filter())._lazy_request()
    real = rows_request(rows.on(QuerySet(Product)).query, any_order=False)
    assert request._replace(values=list(request.values)) == real


@pytest.mark.parametrize(
    "use", [copy, deepcopy, lambda query: pickle.loads(pickle.dumps(query)), Query.chain]
)
def test_whoever_looks_finds_the_real_query(use):
    query = Product.objects.redis_filter(stock=3).order_by("sku")[:5].query
    assert str(use(query)) == str(QuerySet(Product).filter(stock=3).order_by("sku")[:5].query)
    assert isinstance(Product.objects.redis_filter().query, Query)


@pytest.mark.parametrize("model", [Product, Spread], ids=["no default order", "a default order"])
@pytest.mark.parametrize(
    "orders", [[], [()], [("price",)], [("-price", "pk"), ()], [(), ()], [(), ("pk",)]], ids=str
)
def test_it_is_ordered_when_djangos_is(model, orders):
    ours, plain = model.objects.redis_filter(), QuerySet(model)
    for names in orders:
        ours, plain = ours.order_by(*names), plain.order_by(*names)
    for name in ("order_by", "extra_order_by", "default_ordering"):
        assert getattr(ours.query, name) == getattr(plain.query, name)
    assert (ours.ordered, ours.none().ordered) == (plain.ordered, True)


def test_a_paginator_and_first_build_no_query(products, reads, monkeypatch):
    def read(rows):
        page = Paginator(rows.filter(price__gte=4).order_by("-price", "-pk"), 5).page(2)
        return page.paginator.count, facts(list(page)), facts(rows.order_by("price", "pk").first())

    expected = read(QuerySet(Product))
    assert read(Product.objects.redis_filter()) == expected  # which also makes the plans
    monkeypatch.setattr(Query, "__init__", lambda *arguments: pytest.fail("A Query was built."))
    assert read(Product.objects.redis_filter()) == expected
    assert reads == ["redis"] * 6


@pytest.mark.parametrize(("key", "absent"), [("sku", "none"), ("pk", 0)])
def test_lookups(products, reads, key, absent):
    for product in products:
        lookup = {key: getattr(product, key)}
        assert facts(Product.objects.redis_get(**lookup)) == facts(QuerySet(Product).get(**lookup))
    with pytest.raises(Product.DoesNotExist):
        Product.objects.redis_get(**{key: absent})
    assert reads == ["redis"] * (len(products) + 1)


def test_a_lookup_that_finds_several(products, reads):
    for category in {product.category_id for product in products[:10]}:
        with pytest.raises(Product.MultipleObjectsReturned) as expected:
            QuerySet(Product).get(category=category, created__gt=products[0].created.replace(year=2000))
        with pytest.raises(Product.MultipleObjectsReturned) as raised:
            Product.objects.redis_get(category=category, created__gt=products[0].created.replace(year=2000))
        assert raised.value.args == expected.value.args
    assert set(reads) == {"redis"}


@pytest.mark.parametrize("order", ["price", "-price"])
def test_pages(products, order):
    pages = [(low, start) for low in (0, 4, 9, 99) for start in (0, 1, 20, 55, 70)]
    for low, start in pages:
        same(Rows(Product).filter(price__gte=low).order_by(order)[start : start + 10])


def test_a_voided_lease_is_renewed(products):
    outside("UPDATE store_product SET stock = 77")
    expire_lease(Product)
    assert Product.objects.redis_required().get(sku="A-1").stock == 77
    assert Product.objects.redis_required().get(sku="A-2").stock == 77


def test_a_damaged_row_is_read_from_sql(products, reads, shared_redis):
    shared_redis.hset(mirror_of(Product).store.live[0].rows, products[1].pk, "not json")
    assert facts(Product.objects.redis_get(sku="A-1")) == facts(QuerySet(Product).get(sku="A-1"))
    assert reads == ["not-built"]
    assert "damaged" in Product.objects.filter(sku="A-1").redis_explain()


def test_a_transaction_sees_its_own_write(products):
    with transaction.atomic():
        Product.objects.filter(sku="A-1").update(stock=77)
        assert Product.objects.redis_get(sku="A-1").stock == 77
        with pytest.raises(NotServed, match="has written"):
            Product.objects.redis_required().get(sku="A-1")
    assert Product.objects.redis_required().get(sku="A-1").stock == 77


@pytest.mark.parametrize("step", [lambda rows: rows.order_by("-price"), lambda rows: rows[2:5]])
def test_a_shortcut_makes_the_clone_that_django_would(products, step):
    def state(rows):
        fetched = rows.using("default").prefetch_related("tags")
        fetched._prefetch_done = True
        clone = step(fetched)
        return {name: vars(clone)[name] for name in vars(QuerySet()) if name != "_query"}, str(clone.query)

    assert state(Product.objects.redis_filter(color="red")) == state(QuerySet(Product).filter(color="red"))
