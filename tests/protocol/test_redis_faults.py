"""Whatever happens to Redis, no write fails, no answer is wrong past MAX_LAG, and Redis comes back."""

import asyncio
import logging
import tracemalloc
from contextlib import ExitStack

import pytest
from asgiref.sync import async_to_sync
from django.db.models import Count, QuerySet, Sum

from django_redis_index import NotServed
from django_redis_index.database.connection import Database
from django_redis_index.sync import catchup, rebuild
from django_redis_index.sync.rebuild import reindex
from tests.apps.store.models import Category, Product, Seller, Tag
from tests.support import COLORS, build, eventually, make_products, mirror_of, outages, redis_client
from tests.support.staging import (
    QUERIES,
    agrees,
    drain,
    live,
    recovers,
    right,
    right_after_the_lag,
    save,
    shown,
    snapshot,
    write_in_every_way,
)


@pytest.fixture
def server(own_redis, short_waits, monkeypatch):
    monkeypatch.setattr(catchup, "_TURN_SECONDS", 0.05)
    return own_redis


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.slow
@pytest.mark.parametrize("outage", outages.OUTAGES)
def test_an_outage_during_writes(server, products, outage, configure):
    if outage is outages.silent:
        configure(TIMEOUT=0.25)
    with outage(server):
        write_in_every_way("during")
        right_after_the_lag()
    configure(TIMEOUT=5)
    recovers()


@pytest.mark.slow
@pytest.mark.parametrize("outage", [each for each in outages.OUTAGES if each is not outages.full])
def test_reindex_goes_on_after_an_outage(server, products, outage, monkeypatch, configure):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 2)
    monkeypatch.setattr("django_redis_index.sync.rebuild._COOL_DOWNS", 600)
    if outage is outages.silent:
        configure(TIMEOUT=1.5)  # for the whole run, so long enough for a busy machine
    old, calls = live().id, []

    def progress(rows):
        calls.append(rows)
        if len(calls) == 1:
            fault.enter_context(outage(server))
            write_in_every_way("during")
        elif len(calls) == 2:
            fault.close()

    with ExitStack() as fault:
        assert reindex(mirror_of(Product), progress) == len(products)
    configure(TIMEOUT=5)
    assert live().id != old
    recovers()


@pytest.mark.slow
@pytest.mark.parametrize(("outage", "cause"), [(outages.full, "memory"), (outages.stopped, "Redis")])
def test_reindex_gives_up_on_a_lasting_outage_and_can_be_run_again(
    server, products, outage, cause, monkeypatch
):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 2)
    with ExitStack() as fault:
        once = iter([outage])

        def progress(rows):
            for each in once:
                fault.enter_context(each(server))

        with pytest.raises(NotServed, match=cause):
            reindex(mirror_of(Product), progress)
        write_in_every_way("during")
        right_after_the_lag()
    recovers()
    assert reindex(mirror_of(Product)) == len(products)
    agrees()


@pytest.mark.slow
@pytest.mark.parametrize("first", ["a write", "a read", "an async read"])
def test_a_silent_redis_costs_one_timeout_per_cool_down(own_redis, pk, configure, reads, caplog, first):
    configure(TIMEOUT=0.25, COOL_DOWN=600)
    with own_redis.client() as client:
        before = client.info("stats")["total_connections_received"]
        with outages.silent(own_redis):
            if first != "a write":
                rows = Product.objects.redis_filter()
                assert (rows.count if first == "a read" else async_to_sync(rows.acount))() == 6
                assert reads.pop() == "redis-away"
            for number in range(10):
                save(pk, name=str(number))
                assert shown(pk) == str(number)
        eventually(lambda: client.info("stats")["total_connections_received"] > before)
        assert client.info("stats")["total_connections_received"] == before + 1
    assert reads == ["redis-away"] * 10
    assert ["TimeoutError" in each for each in warnings(caplog)] == [True]


@pytest.mark.slow
def test_an_open_async_connection_times_out_too(own_redis, long_lease, pk, configure, reads, caplog):
    configure(TIMEOUT=0.25, COOL_DOWN=600)

    async def counts():
        first = await Product.objects.redis_required().acount()
        with outages.silent(own_redis):
            return first, await asyncio.wait_for(Product.objects.redis_filter().acount(), 30)

    assert async_to_sync(counts)() == (6, 6)
    assert reads == ["redis", "redis-away"]
    assert ["TimeoutError" in each for each in warnings(caplog)] == [True]


@pytest.mark.slow
def test_an_outage_is_logged_once_over_many_cool_downs(server, products, caplog):
    with outages.stopped(server):
        for _ in range(3):
            assert not right_after_the_lag()
        assert [each.startswith("Redis is away") for each in warnings(caplog)] == [True]


@pytest.mark.slow
def test_a_full_redis_still_answers_and_still_hears_of_writes(own_redis, long_lease, pk):
    with outages.full(own_redis):
        assert right()
        mirror_of(Product).store.void()
        assert right()
        save(pk, name="new")
        mirror_of(Product).lease.void_pending = False  # as in any other process
        assert shown(pk) == "new"


@pytest.mark.slow
def test_cache_clear_is_survived_and_the_cache_is_left_alone(server, through_cache):
    cache = through_cache(server.url)
    make_products(6)
    cache.set("theirs", 1)
    build(Product)
    build(Product)
    write_in_every_way("before")
    assert cache.get("theirs") == 1
    assert [key for key in server.client().scan_iter() if not key.startswith(b"dri:")] == [b":1:theirs"]
    drain()
    cache.clear()
    right()
    recovers()


@pytest.mark.slow
def test_ten_thousand_rows_come_back_by_reads_alone(server):
    make_products(10_000)
    build(Product)
    with outages.flushed(server):
        right()
    eventually(right, 120)
    assert mirror_of(Product).store.rows([live()]) == 10_000


def test_a_lost_mirror_above_the_limit_waits_for_reindex(configure, caplog):
    configure(AUTO_REBUILD_ROWS=5)
    make_products(6)
    build(Product)
    with redis_client() as client:
        client.flushall()
    assert not right()
    assert ["manage.py redis_index_reindex store.Product" in each for each in warnings(caplog)] == [True]
    build(Product)
    agrees()


def every_index():
    """Between them, these read every key that a query can."""

    def best_total(rows):
        if type(rows) is not QuerySet:
            return sum(total for _, total in rows.redis_top("seller", 1, sum="price"))
        return round(max(rows.values_list("seller").annotate(n=Sum("price")).values_list("n"))[0], 2)

    def having(**lookup):
        return lambda rows: list(rows.filter(**lookup).order_by("pk").values_list("pk")[:5])

    return [
        *QUERIES,
        lambda rows: [n for _, n in rows.values_list("category").annotate(n=Count("pk")).order_by("-n")[:3]],
        best_total,
        *(having(color=color) for color in (*COLORS, None)),
        *(having(tags=tag) for tag in (*Tag.objects.all(), None)),
        *(having(category=each) for each in Category.objects.all()),
        having(seller=Seller.objects.first(), price__gt=9),
        lambda rows: rows.exclude(color="red").count(),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("first", ["read", "write"])
def test_any_one_key_may_be_evicted(long_lease, first):
    made = make_products(30)
    Product.objects.bulk_create(Product(sku=f"B-{at}", color="red") for at in range(260))  # for a bitmap
    build(Product)
    queries, rewind = every_index(), snapshot()
    assert right(queries)
    with redis_client() as client:
        keys = sorted(client.scan_iter(mirror_of(Product).store.base + "*"))
        assert {client.type(key) for key in keys if b":set:0:" in key} == {b"set", b"string"}
        for number, key in enumerate(keys):
            rewind()
            drain()
            assert client.delete(key)
            mirror_of(Product).lease.budget.paid_until = 0
            if first == "write":
                save(made[number % 30].pk, color=COLORS[number % 4], price=3 + number)
            right(queries)
            eventually(lambda: right(queries))
    assert len(keys) > 25


@pytest.mark.slow
def test_a_redis_that_evicts_at_random(server):
    make_products(200)
    build(Product)
    with server.client() as client:
        client.config_set("maxmemory-policy", "allkeys-random")
        client.mset({f"filler {number}": bytes(20_000) for number in range(400)})
        for round in range(4):  # each takes about a fifth of all keys
            client.config_set("maxmemory", client.info("memory")["used_memory"] - 1_200_000)
            write_in_every_way(f"round {round}")
            right_after_the_lag()
        assert client.info("stats")["evicted_keys"] > 100
        client.config_set("maxmemory", 0)
    eventually(lambda: right(every_index()))
    recovers()


def test_a_script_that_stops_halfway_leaves_the_mirror_untrusted(long_lease, pk):
    generation = live()
    index = generation.index[generation.layout.sorted[2]]
    with redis_client() as client:
        kept = client.dump(index)
        client.set(index, "not a sorted set")
        save(pk, price=99)  # the row is written, and then the script fails
        client.restore(index, 0, kept, replace=True)
        assert b"99" in client.hget(generation.rows, pk)
    right()
    agrees()


def test_a_damaged_row_does_not_block_catch_up_for_good(long_lease, pk):
    with redis_client() as client:
        client.hset(live().rows, pk, "[")
    save(pk, name="new")
    assert agrees()[0].name == "new"


def test_a_rebuild_pages_by_pk_in_flat_memory(monkeypatch):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 100)
    execute, statements = Database.execute, set()

    def noting(database, sql, params=()):
        statements.add(sql)
        return execute(database, sql, params)

    def peak(numbers):
        Category.objects.bulk_create(Category(name=f"{number:040}") for number in numbers)
        build(Category)
        tracemalloc.start()
        try:
            reindex(mirror_of(Category))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(Database, "execute", noting)
    assert 2 * peak(range(400)) > peak(range(400, 4000))
    assert any("LIMIT 100" in sql for sql in statements)
    assert not any("OFFSET" in sql for sql in statements)
