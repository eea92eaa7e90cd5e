"""Where Redis cannot help, the database is left in peace: by every process, until something has changed."""

import pytest
from django.db import ProgrammingError
from django.db.models import Q

from django_redis_index import check_drift
from django_redis_index.database.log import Log
from django_redis_index.database.site import trigger_prefix
from django_redis_index.database.table import Table
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.query import versions
from django_redis_index.store.locks import trimming_turn
from django_redis_index.store.transport import Transport
from django_redis_index.sync import backoff, lease, rebuild, trimming, worker
from django_redis_index.sync.status import status
from tests.apps.press.models import Author, Book, Shop
from tests.apps.store.models import Category, Product, Seller
from tests.support import build, child, expire_lease, make_products, mirror_of, outages, outside, redis_client
from tests.support.failures import (
    add_books,
    as_another_process,
    leave_room,
    notes,
    rows_in_redis,
    settles,
    visit,
    wait_out,
)
from tests.support.operating import declared, live, run
from tests.support.press import fill, in_scope, mirrored

SERVED = ("indexes", "memory")


def stays_quiet(model, statements):
    """No process sends a statement of ours, however often it looks."""
    statements.clear()
    for _ in range(3):
        as_another_process(model)
        assert visit(model) not in SERVED
    assert statements == []


def worker_of(*models, say=lambda line: None):
    return worker.Worker([(mirror_of(each).declaration, mirror_of(each).database) for each in models], say)


def work(running, rounds=1):
    for _ in range(rounds):
        for tracked in running._tracked:
            tracked.due = 0
        running._round()


@pytest.fixture
def products(long_lease):
    make_products(6)
    build(Product)


@pytest.fixture
def too_large(configure, shared_redis):
    configure(AUTO_REBUILD_ROWS=5, MAX_LAG=600)
    make_products(6)
    build(Product)
    shared_redis.flushall()


def test_a_mirror_that_was_never_built_costs_one_look(long_lease, statements):
    make_products(6)
    assert visit(Product) == "not-built"
    stays_quiet(Product, statements)
    build(Product)
    assert visit(Product) in SERVED


def test_a_table_that_is_too_large_for_readers_is_counted_once(too_large, statements, caplog):
    assert visit(Product) == "not-built"
    assert sum("count(*), " in each and " counted" in each for each in statements) == 1
    stays_quiet(Product, statements)
    for text in (caplog.text, status(mirror_of(Product)).detail):
        assert "more than 5 rows (AUTO_REBUILD_ROWS)" in text
        assert "redis_index_reindex store.Product" in text


@pytest.mark.parametrize("command", [["redis_index_reindex"], ["redis_index_worker", "--once"]])
def test_readers_see_by_redis_that_another_process_has_rebuilt_it(too_large, command):
    visit(Product)
    child(f"from django.core.management import call_command; call_command(*{command}, 'store.Product')")
    mirror_of(Product).lease.pause(None)  # two seconds later
    assert (visit(Product), notes(Product)) == ("indexes", {})


def test_a_new_process_only_finds_the_tables(too_large):
    visit(Product)
    code = """
        from django_redis_index.database.connection import Database
        from tests.apps.store.models import Product
        from tests.support import mirror_of
        mirror_of(Product)
        before = Database.statements[0]
        print(Product.objects.redis_filter().count(), Database.statements[0] - before)
    """
    assert child(code) == "6 0"


def test_a_higher_limit_ends_the_wait(too_large, configure):
    visit(Product)
    configure(AUTO_REBUILD_ROWS=6)
    assert visit(Product) == "indexes"


def test_a_new_declaration_is_not_bound_by_the_old_ones_wait(too_large):
    visit(Product)
    with declared(Product, condition=Q(sku="A-0")):
        assert Product.objects.redis_filter(sku="A-0").redis_required().count() == 1


def test_one_reader_looks_after_the_log_for_all(too_large, statements):
    visit(Product)
    trimming._turns.clear()
    stays_quiet(Product, statements)


def test_and_with_one_poll_for_all_the_mirrors_that_wait(statements, shared_redis):
    models = (Product, Category, Seller)
    for model in models:
        visit(model)
    for model in models:  # a minute later
        trimming._turns[mirror_of(model).declaration, "default"].due = 0
        shared_redis.delete(trimming_turn(mirror_of(model).store.base, 1).name)
    statements.clear()
    assert ({visit(model) for model in models}, len(statements)) == ({"not-built"}, 1)


def failing(monkeypatch, owner, name, error):
    """Returns the list of calls."""
    calls = []

    def fail(*args):
        calls.append(args)
        raise error

    monkeypatch.setattr(owner, name, fail)
    return calls


def lose_triggers(monkeypatch):
    mirror = mirror_of(Product)
    mirror.database.drop_triggers(trigger_prefix(mirror.log.feed))
    expire_lease(Product)
    return failing(monkeypatch, Log, "install", ProgrammingError("must be owner of the table"))


def break_rebuild(monkeypatch):
    with redis_client() as client:
        client.flushall()
    return failing(monkeypatch, Table, "page", RedisIndexError("must be corrected"))


def break_catch_up(monkeypatch):
    outside("UPDATE store_product SET stock = 77")
    expire_lease(Product)
    return failing(monkeypatch, Table, "fetch", RedisIndexError("must be corrected"))


def meet_a_bug(monkeypatch):
    outside("UPDATE store_product SET stock = 77")
    expire_lease(Product)
    return failing(monkeypatch, Table, "fetch", TypeError("must be a bug"))


@pytest.mark.parametrize("who", ["readers", "the worker"])
@pytest.mark.parametrize("fault", [lose_triggers, break_rebuild, break_catch_up, meet_a_bug])
def test_a_repair_that_fails_is_tried_ever_less_often(
    products, boundary, statements, fault, who, monkeypatch
):
    def attempt():
        as_another_process(Product)
        if who == "readers":
            visit(Product)
        else:
            work(worker_of(Product))

    monkeypatch.setattr(backoff, "DELAYS", (0, 100, 400, 1600))
    visit(Product)
    with monkeypatch.context() as patch:
        calls, waits = fault(patch), []
        attempt()
        for _ in range(4):
            before = len(calls)
            attempt()
            assert len(calls) > before
            trimming.after_fallback(mirror_of(Product).declaration, "default", backoff.Waiting(""))
            mirror_of(Product).trusted_until = float("inf")
            stays_quiet(Product, statements)
            before = len(calls)
            attempt()
            assert len(calls) == before
            found = status(mirror_of(Product))
            assert (found.healthy, "must be" in found.detail, "next attempt" in found.detail) == (
                False,
                True,
                True,
            )
            waits.append(round(wait_out(Product), -2))
    assert waits == [100, 400, 1600, 1600]
    attempt()
    assert (visit(Product) in SERVED, notes(Product), check_drift(Product)[0].clean) == (True, {}, True)


def test_one_failure_stops_no_other_process(products, monkeypatch):
    with monkeypatch.context() as patch:
        break_catch_up(patch)
        assert visit(Product) == "database"
    as_another_process(Product)
    assert (visit(Product), notes(Product)) == ("indexes", {})


def test_reindex_ends_any_wait(products, monkeypatch):
    with monkeypatch.context() as patch:
        break_catch_up(patch)
        for _ in range(2):
            as_another_process(Product)
            visit(Product)
    build(Product)
    assert (visit(Product), notes(Product)) == ("indexes", {})


def test_a_stalled_mirror_is_not_caught_up_beside_another(products, monkeypatch):
    build(Category)
    visit(Product)
    calls = break_catch_up(monkeypatch)
    visit(Product)
    calls.clear()
    as_another_process(Product)
    mirror_of(Product).lease.looked = 0
    expire_lease(Category)
    assert (visit(Category), calls) == ("indexes", [])


def test_the_worker_sends_one_poll_for_all_the_mirrors_that_wait(statements):
    running = worker_of(Product, Category, Seller)
    work(running)
    statements.clear()
    work(running, 3)
    assert statements == []
    running._trim_due = 0
    work(running)
    assert len(statements) == 1


@pytest.mark.slow
def test_a_full_redis_takes_the_note(own_redis, products, statements):
    outside("UPDATE store_product SET stock = 77")
    expire_lease(Product)
    with outages.full(own_redis):
        for _ in range(2):
            as_another_process(Product)
            assert visit(Product) == "redis-error"
        stays_quiet(Product, statements)
        assert "maxmemory" in status(mirror_of(Product)).detail


@pytest.fixture
def crowded(own_redis, configure):
    """Books that take about 7 MB, and are named in the settings."""
    configure(MODELS={"press.*": {}, "press.Book": {}}, MAX_LAG=600)
    fill()
    add_books(9000)
    with mirrored():
        yield own_redis


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru", "volatile-lru"])
@pytest.mark.parametrize("who", ["readers", "the worker"])
def test_what_does_not_fit_goes_and_waits_for_more_room(crowded, statements, policy, who):
    def attempt():
        if who == "the worker":
            worker_of(Book).run(once=True)
        return settles(Book)

    with crowded.client() as client:
        client.flushall()
        leave_room(crowded, 4_000_000, policy)
        assert (visit(Author), attempt(), rows_in_redis(Book)) == ("indexes", "not-built", 0)
        assert (client.info("stats")["evicted_keys"] == 0) or policy == "volatile-lru"
        wait_out(Book)
        stays_quiet(Book, statements)
        assert "once there is more room" in status(mirror_of(Book)).detail
        Author.objects.filter(pk=1).update(age=99)
        assert visit(Author) == "indexes"
        leave_room(crowded, 30_000_000, policy)
        assert attempt() in SERVED


@pytest.mark.slow
def test_a_reindex_that_runs_out_of_room_leaves_no_partial_copy(crowded):
    serving = live(Book).id
    leave_room(crowded, 3_000_000)
    code, _, error = run("redis_index_reindex", "press.Book", "--force")
    assert (code, "maxmemory" in error) == (1, True)
    assert (live(Book).id, rows_in_redis(Book), visit(Book)) == (serving, 9020, "indexes")


@pytest.mark.slow
def test_a_mirror_that_is_evicted_again_and_again_is_rebuilt_ever_less_often(own_redis, products, statements):
    with own_redis.client() as client:
        client.set("filler", bytes(3_000_000))
        leave_room(own_redis, -1_000_000, "allkeys-lru")
        client.ping()
        leave_room(own_redis, 20_000_000, "allkeys-lru")
        client.flushall()
        for _ in range(2):
            as_another_process(Product)
            assert visit(Product) == "indexes"
            client.delete(live(Product).rows)
            expire_lease(Product)
        assert visit(Product) == "not-built"
        stays_quiet(Product, statements)
        assert "keeps evicting" in status(mirror_of(Product)).detail


def test_each_slice_of_a_rebuild_does_not_count_the_rows_again(
    products, shared_redis, statements, monkeypatch
):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 1)
    shared_redis.flushall()
    assert settles(Product) in SERVED
    assert sum(" counted" in each for each in statements) == 1


@pytest.mark.single_redis
def test_mirrors_that_wait_for_reindex_cost_a_page_one_look_at_redis(configure, monkeypatch):
    configure(MODELS={"press.*": {}}, MAX_LAG=600)
    monkeypatch.setattr(versions, "HELD_SECONDS", 60)
    monkeypatch.setattr(lease, "PAUSE_SECONDS", 60)
    sent, send, read = [], Transport.run, (Author, Book, Shop)

    def page():
        sent.clear()
        assert in_scope(lambda: [each.objects.count() for each in read]).isdisjoint(SERVED)

    page()
    monkeypatch.setattr(Transport, "run", lambda self, calls: sent.append(calls) or send(self, calls))
    page()
    assert len(sent) == 1

    monkeypatch.setattr(lease, "PAUSE_SECONDS", 0)
    for model in read:
        mirror_of(model).lease.pause(mirror_of(model).lease.paused())
        mirror_of(model).store.end_turn()
    page()
    assert {len(calls) for calls in sent} == {1}  # none takes the others along
