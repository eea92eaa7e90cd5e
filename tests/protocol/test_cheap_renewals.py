"""One statement renews every lease, also inside a transaction, and a read never works off a backlog."""

import time
from contextlib import closing

import pytest
from django.core.signals import request_finished
from django.db import connection, connections, transaction

from django_redis_index import signals
from django_redis_index.store import state
from django_redis_index.sync import catchup, examining, replaying, upkeep, worker
from tests.apps.store.models import Category, Product, Seller
from tests.support import VENDOR, build, expire_lease, make_products, mirror_of, outside
from tests.support.operating import log_size
from tests.support.staging import TABLE, agrees, drain, save, shown, stopped, try_catch_up, write_outside

pytestmark = pytest.mark.usefixtures("long_lease")
MODELS = (Category, Seller, Product)


def counts():
    return [model.objects.redis_filter().count() for model in MODELS]


def let_time_pass():
    """As if the leases had run out. Unlike a void, that leaves them in Redis."""
    for model in MODELS:
        mirror = mirror_of(model)
        (view,) = mirror.store.look()
        _, rest = view.own(b"lease").split(b" ", 1)
        with state.transport().client() as client:
            client.hset(view.live.head, b"lease:" + mirror.store.fingerprint, b"%d %b" % (10**15, rest))
        mirror.lease.looked = -1e9


@pytest.fixture
def idle(pk):
    build(*MODELS)
    assert counts() == [4, 3, 6]
    let_time_pass()


@pytest.fixture
def synced():
    found = []

    def note(rows, **details):
        found.append(rows)

    signals.rows_synced.connect(note)
    yield found
    signals.rows_synced.disconnect(note)


def test_one_statement_renews_the_mirrors_that_a_process_reads(idle, statements, reads):
    assert (counts(), reads, len(statements)) == ([4, 3, 6], ["redis"] * 3, 1)


def test_and_those_of_the_worker(idle, statements, reads):
    chosen = [(mirror_of(each).declaration, mirror_of(each).database) for each in MODELS]
    worker.Worker(chosen, lambda line: None)._round()
    assert (counts(), reads, len(statements)) == ([4, 3, 6], ["redis"] * 3, 1)


def test_a_peer_is_not_renewed_over_its_changes(idle, pk, monkeypatch):
    monkeypatch.setattr(catchup, "PEER_SECONDS", 0)
    write_outside(pk, name="new")
    assert Category.objects.redis_filter().count() == 4
    assert shown(pk) == "new"


@pytest.mark.only("postgresql", "mysql")
def test_a_read_does_not_wait_for_a_lock_on_a_peers_table(idle, pk, reads, monkeypatch):
    monkeypatch.setattr(catchup, "PEER_SECONDS", 60)
    write_outside(pk, name="new")
    with closing(connections.create_connection("default")) as other:
        lock = f"BEGIN; LOCK {TABLE}" if VENDOR == "postgresql" else f"LOCK TABLES {TABLE} WRITE"
        other.cursor().cursor.execute(lock)
        locks_the_log = VENDOR == "mysql" and not other.mysql_is_mariadb
        assert (Category.objects.redis_filter().count(), reads) == (
            4,
            ["lease" if locks_the_log else "redis"],
        )
    assert shown(pk) == "new"


def test_a_transaction_renews_what_has_not_changed(idle, reads):
    with transaction.atomic():
        assert (counts(), reads) == ([4, 3, 6], ["redis"] * 3)


def test_a_transaction_does_not_renew_over_a_change(idle, pk, reads):
    write_outside(pk, name="new")
    with transaction.atomic():
        assert (shown(pk), Category.objects.redis_filter().count()) == ("new", 4)
    assert reads == ["lease", "redis"]


@pytest.mark.only("postgresql")
def test_a_renewal_leaves_a_transaction_as_it_was(idle):
    locks = "SELECT count(*) FROM pg_locks WHERE relation::regclass::text LIKE 'django_redis_index%'"
    with transaction.atomic(), connection.cursor() as cursor:
        counts()
        assert outside(locks) == [(0,)]
        cursor.execute("SELECT current_setting('lock_timeout'), pg_current_xact_id_if_assigned()")
        assert cursor.fetchone() == ("0", None)


@pytest.mark.only("postgresql")
def test_a_renewal_that_fails_does_not_abort_the_transaction(idle, reads):
    with closing(connections.create_connection("default")) as other, transaction.atomic():
        other.cursor().cursor.execute("BEGIN; LOCK django_redis_index_change")
        assert (counts(), reads) == ([4, 3, 6], ["lease"] * 3)
        other.close()


def test_a_few_changes_are_synced_once_and_sealed_later(pk, synced, monkeypatch):
    write_outside(pk, name="new")
    drain(), drain()
    assert (shown(pk), synced, log_size(Product)[0]) == ("new", [1], 1)
    monkeypatch.setattr(catchup, "SEAL_SECONDS", -1)
    drain()
    assert (synced, log_size(Product)[0]) == ([1], 0)


def test_a_second_change_of_a_row_is_not_taken_for_the_first(pk):
    for name in ("first", "second"):
        write_outside(pk, name=name)
        drain()
        assert shown(pk) == name


def test_a_change_that_joins_a_sealing_is_not_stepped_over(products, monkeypatch):
    write_outside(products[0], name="noted")
    drain()
    write_outside(products[1], name="not noted")
    monkeypatch.setattr(catchup, "SEAL_SECONDS", -1)
    drain()
    assert shown(products[1]) == "not noted"


@pytest.mark.only("postgresql")
def test_an_old_transaction_that_commits_after_a_sealing_is_found(products):
    with closing(connections.create_connection("default")) as slow:
        cursor = slow.cursor().cursor
        cursor.execute(f"BEGIN; UPDATE {TABLE} SET name = 'slow' WHERE id = {products[0]}")
        write_outside(products[1], name="quick")
        catchup.follow(mirror_of(Product))
        cursor.execute("COMMIT")
    drain()
    assert shown(products[0]) == "slow"


@pytest.mark.only("postgresql")
def test_a_restored_dump_hides_no_change_by_its_transaction_ids(pk):
    outside("UPDATE django_redis_index_feed SET sealed_below = 1e15")
    write_outside(pk, name="new")
    drain()
    assert shown(pk) == "new"


def test_the_catalogue_is_read_in_full_only_now_and_then(pk, statements, monkeypatch):
    drain()
    usual = len(statements)
    monkeypatch.setitem(examining.EXAMINE_SECONDS, VENDOR, -1)
    drain()
    assert (usual, len(statements)) == (1, 4)


def test_a_change_in_several_scripts_hides_its_middle():
    make_products(150)
    build(Product)
    outside(f"UPDATE {TABLE} SET price = 77")
    with stopped(try_catch_up, after="write"), transaction.atomic():
        assert Product.objects.redis_filter(price=77).count() == 150
    assert agrees()


def test_a_change_in_several_syncs_hides_its_middle(products, monkeypatch):
    monkeypatch.setattr(replaying, "SYNC_BATCHES", 1)
    for each in products[:2]:
        write_outside(each, name="new")
        mirror_of(Product).log.seal(mirror_of(Product).database)
    with stopped(try_catch_up, after="write"), transaction.atomic():
        assert [shown(each) for each in products[:2]] == ["new", "new"]


def test_a_catch_up_is_not_refused_for_its_own_void(reads):
    make_products(150)
    build(Product)
    Product.objects.update(price=77)
    assert (Product.objects.redis_filter(price=77).count(), reads) == (150, ["redis"])


@pytest.fixture
def backlog(idle, pk):
    for number in range(replaying.SYNC_BATCHES + 5):
        write_outside(pk, name=str(number))
        mirror_of(Product).log.seal(mirror_of(Product).database)
    return str(number)


def test_a_backlog_is_worked_off_after_the_response(backlog, pk, synced, reads):
    assert (shown(pk), Category.objects.redis_filter().count()) == (backlog, 4)
    assert (reads, synced) == (["lease", "redis"], [])
    request_finished.send(None)
    assert (shown(pk), reads[2:]) == (backlog, ["redis"])


def test_or_bit_by_bit_where_there_are_no_responses(backlog, pk, synced, reads, monkeypatch):
    monkeypatch.setattr(upkeep, "OVERDUE_SECONDS", 0)
    assert {shown(pk) for _ in range(12)} == {backlog}
    assert (reads[:3], reads[-1], synced) == (["lease"] * 3, "redis", [1] * 10)


def test_a_table_that_was_emptied_is_mirrored_again_whatever_its_size(configure, reads):
    configure(AUTO_REBUILD_ROWS=5)
    Category.objects.bulk_create(Category(name=str(at)) for at in range(2500))
    build(Category)
    mirror_of(Category).log.record(mirror_of(Category).database, [None])
    expire_lease(Category)
    deadline = time.monotonic() + 30
    while "redis" not in reads and time.monotonic() < deadline:
        assert Category.objects.redis_filter().count() == 2500
        request_finished.send(None)
    assert (reads[0], reads[-1]) == ("not-built", "redis")


def test_a_writer_only_voids_a_mirror_that_nobody_reads(pk, synced, shared_redis):
    mirror = mirror_of(Product)
    shared_redis.hset(mirror.store.live[0].head, b"seen:" + mirror.store.fingerprint, 1)
    save(pk, name="new")
    assert synced == []
    assert shown(pk) == "new"
