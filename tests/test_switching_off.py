"""ENABLED False for a whole site, and bulk_writes() for one import."""

import pytest
from django.db import transaction

from django_redis_index import CacheGroup, NotServed, bulk_writes, check_drift, signals
from tests.apps.store.models import Category, Product
from tests.support import build, child, eventually, make_products
from tests.support.judge import same
from tests.support.operating import live, run


def test_switched_off_nothing_connects_and_sql_answers(own_redis, configure, reads):
    make_products(5)
    build(Product)
    configure(ENABLED=False)
    with own_redis.client() as client:
        before = client.info()["total_commands_processed"]
        product = Product.objects.create(sku="new", category=Category.objects.first())
        Product.objects.exclude(pk=product.pk).delete()
        assert Product.objects.redis_get(sku="new") == product
        assert Product.objects.redis_top("category") == [(product.category_id, 1)]
        assert reads == ["disabled", "disabled"]
        assert CacheGroup("off", timeout=60).get_or_set((1,), "key", lambda: 7) == 7
        assert "ENABLED" in Product.objects.redis_filter().redis_explain()
        with pytest.raises(NotServed, match="ENABLED"):
            Product.objects.redis_required().count()
        commands = ("reindex", "check_drift", "redis_index_status")
        outcomes = [run(name, "store.Product") for name in commands]
        assert [(each.code, "ENABLED" in each.output + each.error) for each in outcomes] == [
            (1, True),
            (2, True),
            (1, True),
        ]
        assert run("check", "--database", "default").code == 0
        assert client.info()["total_commands_processed"] == before + 1


def test_switched_on_again_it_catches_up_without_a_rebuild(configure):
    make_products(5)
    build(Product)
    generation = live(Product).id
    configure(ENABLED=False)
    Product.objects.update(price=50)
    configure(ENABLED=True)
    eventually(lambda: Product.objects.redis_required().filter(price=50).count() == 5)
    assert (check_drift(Product)[0].clean, live(Product).id) == (True, generation)


@pytest.fixture
def synced(configure):
    configure(MAX_LAG=60)  # so that only the end of the block can make the writes visible
    build(Category, Product)
    found = []

    def note(rows, **details):
        found.append(rows)

    signals.rows_synced.connect(note)
    yield found
    signals.rows_synced.disconnect(note)


def test_an_import_syncs_in_batches_and_reads_its_own_writes(synced, reads):
    with bulk_writes():
        for at in range(20):
            Category.objects.create(name=f"c{at}")
        assert (Category.objects.redis_filter().count(), Product.objects.redis_filter().count()) == (20, 0)
        assert reads == ["transaction", "redis"]
        assert len(synced) < 3
    assert len(same(Category.objects.all())) == 20
    assert len(synced) < 4


@pytest.mark.slow
def test_another_process_sees_the_import_once_it_has_ended(synced):
    bulk_writes()(Category.objects.create)(name="decorated")
    code = "from tests.apps.store.models import Category; print(Category.objects.redis_required().get().name)"
    assert child(code) == "decorated"


def test_an_import_that_fails_still_shows_what_it_committed(synced):
    with pytest.raises(ZeroDivisionError), bulk_writes():
        Category.objects.create(name="kept")
        with transaction.atomic():
            Category.objects.create(name=1 / Category.objects.filter(name="none").count())
    assert [each.name for each in same(Category.objects.all())] == ["kept"]


@pytest.mark.parametrize(
    "order",
    [(bulk_writes, transaction.atomic), (transaction.atomic, bulk_writes), (bulk_writes, bulk_writes)],
)
def test_it_nests_with_transactions_and_with_itself(synced, order):
    with order[0]():
        Category.objects.create(name="outer")
        with order[1]():
            Category.objects.create(name="inner")
        assert Category.objects.redis_filter().count() == 2
        Category.objects.create(name="after")
    assert len(same(Category.objects.all())) == 3
