"""The short way for a lookup or a page answers as SQL does, and steps aside for whatever is unusual."""

import pytest
from django.db import transaction

from django_redis_index import NotServed
from django_redis_index.query import direct, leases
from tests.apps.store.models import Product
from tests.support import build, facts, make_products, mirror_of, outside, same


@pytest.fixture
def products(configure, monkeypatch):
    """This process cites one lease for the whole test."""
    configure(MAX_LAG=400)
    monkeypatch.setattr(leases, "_CITE_SECONDS", 100)
    made = make_products(60)
    build(Product)
    return made


@pytest.fixture
def answered(products, monkeypatch):
    """Per read after a first lookup by sku, whether the short way answered it."""
    found, instances = [], direct.instances

    def note(*args):
        result = instances(*args)
        found.append(result is not None)
        return result

    Product.objects.redis_required().get(sku="A-0")
    monkeypatch.setattr(direct, "instances", note)
    return found


@pytest.mark.parametrize(("key", "absent"), [("sku", "none"), ("pk", 0)])
def test_lookups(products, answered, key, absent):
    for product in products:
        lookup = {key: getattr(product, key)}
        assert facts(Product.objects.redis_get(**lookup)) == facts(Product.objects.get(**lookup))
    with pytest.raises(Product.DoesNotExist):
        Product.objects.redis_get(**{key: absent})
    assert answered[1:] == [True] * len(products)


def test_a_lookup_that_finds_several(products, answered):
    for category in {product.category_id for product in products[:10]}:
        with pytest.raises(Product.MultipleObjectsReturned) as expected:
            Product.objects.get(category=category, created__gt=products[0].created.replace(year=2000))
        with pytest.raises(Product.MultipleObjectsReturned) as raised:
            Product.objects.redis_get(category=category, created__gt=products[0].created.replace(year=2000))
        assert raised.value.args == expected.value.args
    assert answered[-1]


@pytest.mark.parametrize("order", ["price", "-price"])
def test_pages(answered, order):
    pages = [(low, start) for low in (0, 4, 9, 99) for start in (0, 1, 20, 55, 70)]
    for low, start in pages:
        same(Product.objects.redis_filter(price__gte=low).order_by(order)[start : start + 10])
    assert answered == [False] + [True] * (len(pages) - 1)


def test_a_voided_lease_is_renewed_the_long_way(answered):
    outside("UPDATE store_product SET stock = 77")
    mirror_of(Product).store.void()
    assert Product.objects.redis_required().get(sku="A-1").stock == 77
    assert Product.objects.redis_required().get(sku="A-2").stock == 77
    assert answered == [False, True]


def test_a_damaged_row_is_read_from_sql(products, answered, shared_redis):
    shared_redis.hset(mirror_of(Product).store.live[0].rows, products[1].pk, "not json")
    assert facts(Product.objects.redis_get(sku="A-1")) == facts(Product.objects.get(sku="A-1"))
    assert answered == [False]


def test_a_transaction_sees_its_own_write(answered):
    with transaction.atomic():
        Product.objects.filter(sku="A-1").update(stock=77)
        assert Product.objects.redis_get(sku="A-1").stock == 77
        with pytest.raises(NotServed, match="has written"):
            Product.objects.redis_required().get(sku="A-1")
    assert Product.objects.redis_required().get(sku="A-1").stock == 77


def test_a_listener_hears_every_read(answered, reads):
    Product.objects.redis_get(sku="A-1")
    assert (reads, answered) == (["redis"], [])
