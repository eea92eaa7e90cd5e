"""`manage.py redis_index_worker`. No queryset reads first, so the work is the worker's."""

import json
import signal
from contextlib import ExitStack

import pytest
from django.db import connection

from django_redis_index import SetIndex, check_drift
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.sync import rebuild, worker
from django_redis_index.sync.status import status
from tests.apps.store.models import Category, Product
from tests.support import build, eventually, make_products, mirror_of, outside, redis_client
from tests.support.judge import same
from tests.support.operating import await_line, command, declared, live, log_size, run

WORKER = ("redis_index_worker", "store.Product")


@pytest.fixture
def product():
    made = make_products(25)
    build(Product)
    return made[0]


def stored_stock(product):
    generation = live(Product)
    with redis_client() as client:
        text = generation and client.hget(generation.rows, product.pk)
        return text and json.loads(text)[json.loads(client.hget(generation.rows, "")).index("stock")]


def follows(product, stock):
    outside("UPDATE store_product SET stock = %s", [stock])
    return eventually(lambda: stored_stock(product) == stock)


def make_worker(*models, say=lambda line: None):
    return worker.Worker([(mirror_of(each).declaration, mirror_of(each).database) for each in models], say)


def test_once_catches_up_and_exits(product):
    outside("UPDATE store_product SET stock = 50")
    assert run(*WORKER, "--once") == (0, "store.Product: up to date\n", "")
    assert (stored_stock(product), log_size(Product)[0]) == (50, 0)


def test_it_rebuilds_a_lost_mirror_that_is_too_big_for_readers(product, shared_redis, configure):
    configure(AUTO_REBUILD_ROWS=5)
    shared_redis.flushall()
    assert "rebuilt, 25 rows" in run(*WORKER, "--once").output
    assert len(same(Product.objects.all())) == 25


def test_it_builds_a_changed_declaration_but_not_a_mirror_that_nobody_asked_for(product):
    with declared(Product, indexes=[SetIndex("tags")]):
        output = run("redis_index_worker", "store", "--once").output
        assert status(mirror_of(Product)).rows == 25
    assert ("reindex store.Category" in output, live(Category)) == (True, None)


def test_it_leaves_a_rebuild_to_whoever_has_the_lock(product, shared_redis):
    shared_redis.flushall()
    assert rebuild_lock(mirror_of(Product).store.base).take_unless_alive()
    assert "Another process" in run(*WORKER, "--once").output
    assert live(Product) is None


def test_a_rebuild_starves_no_other_mirror_and_can_be_stopped(product, shared_redis, configure, monkeypatch):
    configure(MAX_LAG=0.001)
    build(Category)
    shared_redis.delete(live(Product).rows)
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 5)
    running, fill, backlogs = make_worker(Product, Category), rebuild.fill_page, []

    def page(*args):
        backlogs.append(status(mirror_of(Category)).backlog)
        outside("INSERT INTO store_category (name) VALUES (%s)", [f"new {len(backlogs)}"])
        if len(backlogs) == 3:
            running.stop()
        return fill(*args)

    monkeypatch.setattr(rebuild, "fill_page", page)
    running.run()
    assert (backlogs, status(mirror_of(Product)).building) == ([0, 0, 0], 15)
    assert not rebuild_lock(mirror_of(Product).store.base).held()


def test_a_rebuild_that_fails_is_not_tried_again_at_once(own_redis, monkeypatch):
    make_products(5)
    build(Product)
    with own_redis.client() as client:
        client.flushall()
        client.config_set("maxmemory", 1)
    monkeypatch.setattr(worker, "PAUSE_SECONDS", 0)
    attempts, reindex, said = [], worker.reindex, []
    monkeypatch.setattr(worker, "reindex", lambda *args, **how: attempts.append(1) or reindex(*args, **how))
    running = make_worker(Product, say=said.append)
    for _ in range(3):
        running.run(once=True)
    assert (attempts, "maxmemory" in said[1]) == ([1], True)


@pytest.mark.slow
def test_several_share_the_work_and_each_stops_cleanly(product, shared_redis):
    with ExitStack() as stack:
        first, second, third = (stack.enter_context(command(*WORKER)) for _ in range(3))
        for each in (first, second, third):
            await_line(each, "up to date")
        assert follows(product, 50)
        first.kill()
        shared_redis.flushall()
        assert follows(product, 51)
        second.send_signal(signal.SIGINT)
        assert (second.wait(60), follows(product, 52)) == (0, True)
        third.terminate()
        assert (third.wait(60), third.stdout.read().endswith("Stopped.\n")) == (0, True)
    assert check_drift(Product)[0].clean


@pytest.mark.slow
def test_it_survives_an_outage_and_keeps_the_log_short_meanwhile(own_redis, configure):
    configure(COOL_DOWN=0.1)
    product = make_products(25)[0]
    build(Product)
    with command(*WORKER) as process:
        await_line(process, "up to date")
        own_redis.kill()
        await_line(process, "Redis is away")
        for _ in range(5):
            outside("UPDATE store_product SET stock = 50")
        eventually(lambda: log_size(Product)[0] == 0)
        own_redis.start()
        assert not [line for line in await_line(process, "rebuilt") if "Redis is away" in line]
        assert (stored_stock(product), follows(product, 51)) == (50, True)


@pytest.mark.only("postgresql", "mysql")
def test_it_survives_losing_its_database_connection(product, monkeypatch):
    monkeypatch.setattr(worker, "PAUSE_SECONDS", 0)
    said = []
    running = make_worker(Product, say=said.append)
    if connection.vendor == "postgresql":
        outside("SELECT pg_terminate_backend(%s, 20000)", [connection.connection.info.backend_pid])
    else:
        outside(f"KILL {connection.connection.thread_id()}")
    outside("UPDATE store_product SET stock = 50")
    running.run(once=True)
    running.run(once=True)
    assert (len(said), said[-1], stored_stock(product)) == (2, "store.Product: up to date", 50)
