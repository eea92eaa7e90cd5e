"""A change of indexes leaves the rest of a model in service, and old copies go by themselves."""

from unittest import mock

import pytest
from asgiref.sync import async_to_sync

from django_redis_index import NotServed, SetIndex, SortedIndex, TextIndex, UniqueIndex
from django_redis_index.exceptions import RedisAway
from django_redis_index.schema import registry
from django_redis_index.store.transport import Transport
from django_redis_index.sync import earlier, payoff, reviewing
from tests.apps.press.models import Account, Book, Shop
from tests.apps.store.models import Category, Product, Tag
from tests.support import build, expire_lease, make_products, mirror_of, outside, redis_client
from tests.support.failures import respond
from tests.support.operating import declared, run
from tests.support.press import elsewhere
from tests.support.reviews import unused_for

USUAL = Product.RedisIndex.indexes


@pytest.fixture
def built(configure, monkeypatch):
    """Readers rebuild nothing, as with a large table."""
    configure(MAX_LAG=600, AUTO_REBUILD_ROWS=0)
    monkeypatch.setattr(earlier, "LOOK_SECONDS", 0)
    make_products(12)
    build(Product, Category)


def agrees(**lookups):
    found, expected = (
        list(rows(**lookups).order_by("pk").values())
        for rows in (Product.objects.redis_filter, Product.objects.filter)
    )
    return found == expected and bool(found)


@pytest.mark.parametrize("indexes", [[*USUAL, SortedIndex("stock")], [*USUAL, TextIndex("name")], USUAL[:3]])
def test_the_earlier_copy_serves_until_the_new_one_is_built(built, reads, indexes):
    with declared(Product, indexes=indexes):
        assert agrees(sku="A-1")
        Product.objects.filter(sku="A-1").update(name="saved")
        assert agrees(sku="A-1")
        outside("UPDATE store_product SET name = 'outside'")
        expire_lease(Product)
        assert async_to_sync(Product.objects.redis_filter(sku="A-1").aget)().name == "outside"
        assert "earlier indexes serves" in run("redis_index_status", "store.Product").output
        run("redis_index_worker", "--once")
        assert agrees(sku="A-1") and mirror_of(Product).earlier is None
    assert reads == ["redis"] * 4


def test_a_read_that_needs_the_new_index_waits_for_it(built, reads):
    with declared(Product, indexes=[*USUAL, SortedIndex("stock")]):
        assert agrees(stock__gte=1)
        with pytest.raises(NotServed, match="new indexes is not built yet"):
            Product.objects.redis_required().filter(stock__gte=1).count()
        run("redis_index_worker", "--once")
        assert agrees(stock__gte=1)
    assert reads == ["no-index", "redis"]


def test_readers_build_a_small_one_themselves(built, configure, reads):
    configure(AUTO_REBUILD_ROWS=100)
    with declared(Product, indexes=[*USUAL, SortedIndex("stock")]):
        assert agrees(stock__gte=1)
    assert reads == ["redis"]


def test_so_does_a_read_that_must_not_use_sql(built, configure, reads, monkeypatch):
    configure(AUTO_REBUILD_ROWS=100)
    monkeypatch.setattr(earlier, "LOOK_SECONDS", 600)
    with declared(Product, indexes=[*USUAL, SortedIndex("stock")]):
        with mock.patch.object(earlier.upkeep, "renew"):  # as if another reader had had the turn to build
            earlier.settle(mirror_of(Product))
        found = Product.objects.redis_required().filter(stock__gte=1).count()
    assert (found, reads) == (Product.objects.filter(stock__gte=1).count(), ["redis"])


def test_a_write_that_did_not_reach_redis_shows_in_the_earlier_copy_too(built, reads):
    with declared(Product, indexes=USUAL[:3]):
        assert agrees(sku="A-1")
        with mock.patch.object(Transport, "run", side_effect=RedisAway("It is away.")):
            Product.objects.filter(sku="A-1").update(name="saved")
        assert agrees(sku="A-1")
    assert reads == ["redis"] * 2


def test_a_join_uses_the_earlier_copy_too(built, reads):
    with declared(Category, indexes=[]):
        found = Product.objects.redis_filter(sku="A-1").select_related("category").get().category.name
    assert (found, reads) == (Product.objects.get(sku="A-1").category.name, ["redis"])


def test_links_whose_index_was_removed_are_not_served(built, reads):
    tag = Tag.objects.create(name="new")
    with declared(Product, indexes=[UniqueIndex("sku"), SetIndex("color")]):
        assert agrees(sku="A-1")
        Product.objects.get(sku="A-1").tags.add(tag)
        assert agrees(tags=tag)
    assert reads == ["redis", "unsupported"]


@pytest.mark.parametrize("other", [{"defer": ["name"]}, {"secret": ["name"]}])
def test_a_copy_that_differs_in_more_does_not_serve(built, reads, other):
    with declared(Product, indexes=USUAL[:3], **other):
        assert Product.objects.redis_filter(sku="A-1").count() == 1
    assert reads == ["not-built"]


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Account": {"indexes": [SortedIndex("api_key")]}})
def test_nor_one_that_holds_what_is_now_withheld(press, configure):
    configure(MODELS={"press.*": {}, "press.Account": {}}, AUTO_REBUILD_ROWS=0)
    assert elsewhere(Account.objects.count) == {"not-built"}


def test_an_earlier_copy_that_is_lost_is_not_rebuilt(built, configure, reads, shared_redis):
    old = mirror_of(Product).store
    with declared(Product, indexes=USUAL[:3]):
        assert agrees(sku="A-1")
        shared_redis.delete(old.live[0].rows)
        assert agrees(sku="A-1") and agrees(sku="A-1")
        respond()
    assert (reads, old.look()[0].next) == (["redis", "not-built", "not-built"], None)


def test_in_the_settings_an_index_comes_on_top_of_a_wildcards(press, configure):
    configure(MODELS={"press.*": {}, "press.Book": {"indexes": [SortedIndex("pages")]}}, AUTO_REBUILD_ROWS=0)
    assert elsewhere(lambda: list(Book.objects.filter(publisher=1).order_by("pk"))) == {"indexes"}


def keys(store):
    with redis_client() as client:
        return {
            key
            for key in client.scan_iter(store.base + "*")
            if store.live[0].id in key or store.live[-1].id in key
        }


@pytest.mark.parametrize("partitions", [1, 3])
def test_a_copy_that_nobody_has_used_for_a_day_goes(built, partitions, reads):
    with declared(Product, indexes=[*USUAL, TextIndex("name")], partitions=partitions):
        build(Product)
        old = mirror_of(Product).store
    for seconds, stays in ((payoff.UNREAD_SECONDS - 60, True), (payoff.UNREAD_SECONDS + 60, False)):
        unused_for(old, seconds)
        unused_for(mirror_of(Product).store, 2 * payoff.UNREAD_SECONDS)
        reviewing.hand_in(as_worker=True, at_once=True)
        assert bool(keys(old)) == stays == bool(old.look()[0].live)
    assert agrees(sku="A-1") and reads == ["redis"]


def test_so_does_that_of_a_model_which_is_no_longer_mirrored(press, configure):
    old = mirror_of(Shop).store
    unused_for(old, payoff.UNREAD_SECONDS + 60)
    configure(MODELS={"press.*": {}, "press.Shop": None})
    assert keys(old) and not registry.find(Shop)
    run("redis_index_worker", "press.Book", "--once")
    assert not keys(old)
