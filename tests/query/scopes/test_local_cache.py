"""Answers in the process's own memory."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.db.models import F

from django_redis_index import read_scope, signals
from django_redis_index.query import local_cache, versions
from django_redis_index.store.transport import Transport
from example_project.servers.redis import ClusterNode
from tests.apps.press.models import Author, Book, Publisher, Shop
from tests.support import build, eventually
from tests.support.judge import facts
from tests.support.press import in_scope

pytestmark = pytest.mark.usefixtures("press")


@read_scope()
def page():
    return [(each.publisher.name, list(each.authors.all())) for each in Book.objects.order_by("pk")[:5]]


@pytest.fixture
def trips(monkeypatch):
    found, run = [], Transport.run
    monkeypatch.setattr(versions, "HELD_SECONDS", 60)
    monkeypatch.setattr(
        Transport, "run", lambda self, calls: found.append(calls[0].script.name) or run(self, calls)
    )
    return found


def test_a_page_takes_one_round_trip_and_after_a_write_only_what_depends_on_it(
    trips, django_assert_num_queries
):
    first = page()
    trips.clear()
    with django_assert_num_queries(0):
        assert facts(page()) == facts(first)
    assert trips == ["versions"]
    Publisher.objects.filter(pk=Book.objects.get(pk=1).publisher_id).update(name="renamed")
    trips.clear()
    assert page()[0][0] == "renamed"
    assert set(trips) == {"versions", "fetch"}


@pytest.mark.parametrize("rows", [Book.objects.all(), Book.objects.annotate(more=F("pages") + 1)])
def test_callers_share_no_instance_and_no_value(rows):
    with read_scope():
        for _ in range(3):
            book = rows.get(pk=1)
            assert (book.title, book.details) == ("book 1", {"tags": [1]})
            book.title = "mine"
            book.details["tags"].append(2)
    assert local_cache.cache().hits == 2


@pytest.mark.only("postgresql")
def test_an_array_from_the_driver_is_not_shared_either():
    from django.contrib.postgres.aggregates import ArrayAgg

    with read_scope():
        for _ in range(3):
            found = Publisher.objects.aggregate(all=ArrayAgg("pk", order_by="pk"))["all"]
            assert found == [1, 2, 3, 4]
            found.clear()
    assert local_cache.cache().hits == 2


@pytest.mark.redis_index(MEMORY_BYTES=60_000)
def test_it_keeps_to_its_limit_and_keeps_what_is_used():
    def favourite():
        return Author.objects.get(pk=1)

    in_scope(favourite)
    for at in range(150):
        in_scope(Book.objects.filter(pk__gt=at).count)
        assert in_scope(favourite) == {"memory"}
    assert 50_000 < local_cache.cache().size <= 60_000
    assert in_scope(Book.objects.filter(pk__gt=0).count) == {"indexes"}


@pytest.mark.redis_index(MEMORY_BYTES=0)
def test_it_can_be_switched_off():
    assert in_scope(page) == in_scope(page) == {"indexes"}


def test_signals_give_its_hit_rate_and_size():
    heard = []

    def note(**details):
        heard.append((details, Book.objects.count()))  # a receiver may query

    signals.read_served.connect(note)
    try:
        with read_scope():
            Book.objects.count(), Book.objects.count()
    finally:
        signals.read_served.disconnect(note)
    details, _ = heard[1]
    assert (len(heard), details["source"], details["hit_rate"], details["size"]) == (
        2,
        "memory",
        0.5,
        local_cache.cache().size,
    )
    assert details["sql"]().startswith("SELECT COUNT(*)")
    assert len(details["queryset"]) == 20


def test_threads_get_their_own_results():
    expected = facts(page())

    def visit(_):
        try:
            return all(facts(page()) == expected for _ in range(20))
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(visit, range(4)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_has_its_own_even_if_a_thread_held_the_lock():
    page()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(local_cache.cache()._lock.acquire).result()
        if not (child := os.fork()):
            os._exit(local_cache.cache().get("key") is not None or local_cache.cache().size)
        pool.submit(local_cache.cache()._lock.release).result()
    assert os.waitpid(child, 0)[1] == 0


def test_a_long_scope_looks_again():
    def rename():
        Book.objects.filter(pk=1).update(title="later")
        connection.close()

    with read_scope(), ThreadPoolExecutor(1) as pool:
        Book.objects.get(pk=1)
        pool.submit(rename).result()
        time.sleep(versions.HELD_SECONDS)
        assert Book.objects.get(pk=1).title == "later"


def test_it_rests_where_writes_outdate_every_answer(trips):
    for pages in range(10):
        Book.objects.filter(pk=1).update(pages=pages)
        trips.clear()
        assert in_scope(lambda: Book.objects.get(pk=1)) == {"indexes"}
    assert trips == ["fetch"]


@pytest.mark.single_redis
def test_a_server_that_refuses_keys_of_several_slots_behind_one_address(configure):
    with ClusterNode() as server, server.client() as client:
        client.execute_command("CLUSTER ADDSLOTS", *range(16384))
        eventually(lambda: client.cluster("INFO")["cluster_state"] == "ok")
        configure(URL=server.url)
        build(Book), build(Shop)
        sources = [in_scope(lambda: (Book.objects.count(), Shop.objects.count())) for _ in range(3)]
    assert "redis-error" in sources[0] and sources[2] == {"memory"}
