"""The async forms answer from Redis on the event loop, in any number of loops."""

import asyncio
import threading
import time

import pytest
from asgiref.sync import SyncToAsync, async_to_sync
from django.db import transaction
from django.db.models import Max

from django_redis_index import NotServed
from django_redis_index.sync import upkeep
from example_project.servers import RedisCluster
from tests.apps.store.models import Category, Product, Seller
from tests.support import VENDOR, build, make_products, mirror_of
from tests.support.judge import facts


@pytest.fixture
def products(configure):
    configure(MAX_LAG=60)
    made = make_products(30)
    build(Product, Category, Seller)
    return made


async def everything(queryset, product):
    return [
        await queryset.aget(sku=product.sku),
        await queryset.acount(),
        await queryset.aexists(),
        await queryset.afirst(),
        await queryset.alast(),
        await queryset.alatest("created"),
        await queryset.aearliest("created"),
        await queryset.acontains(product),
        # On SQLite, Django asks the connection how many ids it may send at once.
        await queryset.ain_bulk(None if VENDOR == "sqlite" else [product.pk]),
        await queryset.aaggregate(Max("price")),
        [each async for each in queryset.order_by("price", "pk")[:5]],
        [each async for each in queryset.order_by("pk").select_related("seller").aiterator()],
        [each async for each in queryset.order_by("pk").values_list("sku")],
    ]


def test_no_thread_is_needed_while_redis_answers(products, reads, monkeypatch):
    product = products[3]
    expected = async_to_sync(everything)(Product.objects.filter(category=product.category_id), product)
    monkeypatch.delattr(SyncToAsync, "__call__")
    found = asyncio.run(everything(Product.objects.redis_filter(category=product.category_id), product))
    assert facts(found) == facts(expected)
    assert asyncio.run(Product.objects.aredis_get(sku="A-3")) == product
    assert reads == ["redis"] * (len(found) + 1)


def test_sql_answers_the_rest(products, reads):
    product = products[3]
    found = async_to_sync(everything)(Product.objects.redis_filter(name__regex="3"), product)
    assert facts(found) == facts(async_to_sync(everything)(Product.objects.filter(name__regex="3"), product))
    assert set(reads) == {"unsupported"}
    with pytest.raises(NotServed):
        async_to_sync(Product.objects.redis_filter(name__regex="3").redis_required().acount)()
    with pytest.raises(Product.DoesNotExist):
        async_to_sync(Product.objects.all().aredis_get)(sku="none")


def test_a_read_renews_the_lease_and_sees_a_write(products, reads):
    async def write_and_read():
        await Product.objects.filter(sku__endswith="-3").aupdate(stock=77)
        return await Product.objects.aredis_get(sku="A-3")

    assert async_to_sync(write_and_read)().stock == 77
    assert reads == ["redis"]


def test_a_transaction_in_the_calling_thread_sees_its_own_writes(products, reads):
    with transaction.atomic():
        Product.objects.filter(sku="A-3").update(stock=77)
        assert async_to_sync(Product.objects.all().aredis_get)(sku="A-3").stock == 77
    assert reads == ["transaction"]


def test_prefetching(products, reads):
    async def tags():
        return [
            set(each.tags.all())
            async for each in Product.objects.redis_filter(color="red").prefetch_related("tags")
        ]

    assert async_to_sync(tags)() == [
        set(each.tags.all()) for each in Product.objects.filter(color="red").order_by("pk")
    ]
    assert reads == ["redis"]


def test_many_tasks_in_many_loops_each_get_their_own_answer(products):
    async def several():
        return await asyncio.gather(
            *(Product.objects.redis_required().aget(sku=each.sku) for each in products)
        )

    results = []
    threads = [
        threading.Thread(target=lambda: results.extend(asyncio.run(several()) for _ in range(2)))
        for _ in range(3)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [products] * 6


def test_a_cancelled_read_leaves_no_reply_for_the_next(products):
    async def run():
        for steps in range(1, 8):
            task = asyncio.ensure_future(Product.objects.aredis_get(sku="A-1"))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            assert (await Product.objects.redis_required().aget(sku="A-2")).sku == "A-2"

    asyncio.run(run())


def test_tasks_that_find_no_lease_together_renew_it_once(products, monkeypatch):
    renewals, tend = [], upkeep.renew
    monkeypatch.setattr(upkeep, "renew", lambda *args, **kwargs: renewals.append(tend(*args, **kwargs)))

    async def read_all():
        return await asyncio.gather(*(Product.objects.aredis_get(sku=each.sku) for each in products))

    mirror_of(Product).store.void()
    assert async_to_sync(read_all)() == products
    assert len(renewals) == 1


@pytest.mark.slow
def test_a_blocked_loop_is_not_taken_for_an_outage(products, configure, reads):
    configure(TIMEOUT=0.25)
    Product.objects.redis_required().first()

    async def block():
        await asyncio.sleep(0)
        time.sleep(0.3)

    async def both():
        await Product.objects.aredis_get(sku="A-1")  # connects
        await asyncio.gather(Product.objects.aredis_get(sku="A-1"), block())

    for _ in range(3):
        asyncio.run(both())
    Product.objects.filter(pk=products[0].pk).update(stock=77)
    assert Product.objects.redis_get(pk=products[0].pk).stock == 77
    assert set(reads) == {"redis"}


@pytest.mark.slow
def test_a_cluster_of_one_node_is_used_again_after_a_silence(configure, reads):
    async def go_on(node):
        await Product.objects.aredis_get(sku="A-1")
        node.pause()
        try:
            await Product.objects.aredis_get(sku="A-1")
        finally:
            node.resume()
        await asyncio.sleep(0.3)
        await Product.objects.aredis_get(sku="A-1")

    with RedisCluster(masters=1) as cluster:
        configure(URL=cluster.url, CLUSTER=True, TIMEOUT=0.25, COOL_DOWN=0.2, MAX_LAG=600)
        make_products(3)
        build(Product)
        async_to_sync(go_on)(cluster.nodes[0])
    assert reads == ["redis", "redis-away", "redis"]
