"""The cursor and the lease never claim more than Redis holds."""

import threading
import time
from contextlib import closing, suppress

import pytest
from django.db import connection, connections, transaction

from django_redis_index import NotServed
from django_redis_index.database.log import Log
from django_redis_index.store.transport import Transport
from django_redis_index.sync import catchup, replaying
from tests.apps.store.models import Product
from tests.support import build, mirror_of, outside, redis_client
from tests.support.judge import Rows, same
from tests.support.staging import (
    TABLE,
    agrees,
    drain,
    going_back,
    live,
    save,
    shown,
    snapshot,
    stopped,
    try_catch_up,
    write_outside,
)

pytestmark = pytest.mark.usefixtures("long_lease")


def seal():
    mirror = mirror_of(Product)
    assert mirror.log.seal(mirror.database)


def void():
    mirror_of(Product).store.void()


def rename_all(name):
    """A write whose pks are not known, so that it voids the lease."""
    Product.objects.filter(stock__gte=0).update(name=name)


def test_the_cursor_goes_back_with_the_rows(pk):
    write_outside(pk, name="new")
    rewind = snapshot()
    with stopped(try_catch_up, after="write"):
        rewind()
    drain()
    assert agrees()[0].name == "new"


def test_the_cursor_does_not_step_over_a_batch_that_redis_lost(products, monkeypatch):
    monkeypatch.setattr(replaying, "SYNC_BATCHES", 1)
    for each in products[:2]:
        write_outside(each, name="new")
        seal()
    rewind = snapshot()
    with stopped(try_catch_up, before="ticket", nth=2):
        rewind()
    drain()
    assert [each.name for each in agrees()[:2]] == ["new", "new"]


def test_no_lease_is_granted_while_batches_are_left(products):
    for each in products[:2]:
        write_outside(each, name="new")
        seal()
    void()
    try_catch_up(budget=1)
    assert shown(products[1]) == "new"


def test_no_lease_is_granted_once_redis_has_lost_the_batches(pk):
    write_outside(pk, name="new")
    void()
    rewind = snapshot()
    with stopped(try_catch_up, before="renew"):
        rewind()
    assert shown(pk) == "new"


def test_a_write_that_voids_ends_the_lease(pk):
    rename_all("new")
    assert shown(pk) == "new"


def test_a_catch_up_that_began_before_a_void_grants_no_lease(pk):
    with stopped(try_catch_up, before="renew"):
        rename_all("new")
    assert shown(pk) == "new"


def test_the_void_counter_is_noted_before_the_log_is_read(pk):
    with stopped(try_catch_up, before="look"):
        rename_all("new")
    assert shown(pk) == "new"


@pytest.fixture
def short_lease(long_lease, configure):
    configure(MAX_LAG=0.2)


def test_a_lease_runs_out(short_lease, pk):
    write_outside(pk, name="new")
    time.sleep(0.2)
    assert shown(pk) == "new"


def test_a_slow_catch_up_grants_a_lease_as_old_as_its_start(short_lease, pk):
    with stopped(try_catch_up, before="renew"):
        write_outside(pk, name="new")
        time.sleep(0.2)
    assert shown(pk) == "new"


def test_a_lease_from_the_future_is_not_trusted_and_is_replaced(pk, reads):
    field = b"lease:" + mirror_of(Product).store.fingerprint
    with redis_client() as client:
        since, rest = client.hget(live().head, field).split(b" ", 1)
        client.hset(live().head, field, b"%d %b" % (int(since) + 3600 * 10**6, rest))
    write_outside(pk, name="new")
    assert (shown(pk), reads) == ("new", ["redis"])


@pytest.mark.slow
def test_a_lease_from_another_server_is_not_trusted(own_redis, pk, reads):
    own_redis.client().save()
    save(pk, name="new")
    own_redis.restart()
    assert (shown(pk), reads) == ("new", ["redis"])


def test_writes_that_redis_lost_are_replayed_from_the_log(products):
    with going_back():
        save(products[0], name="new")
        Product.objects.filter(pk=products[1]).delete()
        drain()
    generation = live().id
    drain()
    assert agrees()[0].name == "new"
    assert live().id == generation


def test_a_writer_that_missed_redis_still_reads_its_own_write(pk, monkeypatch):
    def away(transport, calls):
        raise NotServed("redis-away", "Redis is away.")

    with monkeypatch.context() as patch:
        patch.setattr(Transport, "run", away)
        save(pk, name="new")
    assert shown(pk) == "new"


@pytest.mark.only("postgresql", "mysql")
def test_a_change_that_commits_after_a_later_one_is_not_lost(products, monkeypatch):
    append = Log._append
    with closing(connections.create_connection("default")) as slow:
        cursor = slow.cursor().cursor
        cursor.execute("BEGIN")
        cursor.execute(f"UPDATE {TABLE} SET name = 'slow' WHERE id = {products[0]}")
        write_outside(products[1], name="quick")

        def commit_in_the_middle_of_sealing(*arguments):
            cursor.execute("COMMIT")
            return append(*arguments)

        monkeypatch.setattr(Log, "_append", commit_in_the_middle_of_sealing)
        seal()
        monkeypatch.undo()
    drain()
    assert [each.name for each in agrees()[:2]] == ["slow", "quick"]


def test_a_reader_does_not_wait_for_another_sealer_and_gives_the_turn_back(pk, reads):
    for _ in range(20):  # too many to leave unsealed
        rename_all("new")
    with closing(connections.create_connection("default")) as sealer:
        cursor = sealer.cursor().cursor
        cursor.execute("BEGIN")
        cursor.execute("UPDATE django_redis_index_feed SET last_batch = last_batch")
        assert shown(pk) == "new"
        cursor.execute("ROLLBACK")
    mirror_of(Product).lease.budget.paid_until = 0
    assert (shown(pk), reads) == ("new", ["lease", "redis"])


def test_one_reader_at_a_time_catches_up(pk, reads, monkeypatch):
    monkeypatch.setattr(catchup, "_TURN_SECONDS", 60)
    rename_all("new")
    with stopped(lambda: shown(pk), before="renew"):
        assert (shown(pk), reads) == ("new", ["lease"])
    assert reads == ["lease", "redis"]


def test_catch_up_waits_for_the_end_of_a_transaction(pk):
    write_outside(pk, stock=1)
    seal()
    void()
    with suppress(ZeroDivisionError), transaction.atomic():
        with connection.cursor() as cursor:  # unseen, as the write of a stored procedure would be
            cursor.cursor.execute(f"UPDATE {TABLE} SET name = 'undone' WHERE id = {pk}")
        shown(pk)
        raise ZeroDivisionError
    assert agrees()[0].name == "Product 0"


def test_a_transaction_that_found_no_lease_gets_one_when_it_commits(pk, reads):
    rename_all("new")
    for _ in range(2):
        with transaction.atomic():
            shown(pk)
    assert reads == ["lease", "redis"]


@pytest.mark.only("postgresql", "mysql")  # on SQLite the writer holds the one lock anyway
def test_no_lease_is_granted_until_a_manual_commit_may_have_happened(pk):
    written, commit, committed, leave = (threading.Event() for _ in range(4))

    def write():
        with closing(connection):
            transaction.set_autocommit(False)
            save(pk, name="new")
            written.set()
            commit.wait(60)
            transaction.commit()
            committed.set()
            leave.wait(60)

    thread = threading.Thread(target=write)
    thread.start()
    try:
        assert written.wait(60)
        shown(pk)
        commit.set()
        assert committed.wait(60)
        assert shown(pk) == "new"
    finally:
        commit.set()
        leave.set()
        thread.join()


@pytest.mark.only("sqlite")
def test_no_lease_is_granted_between_a_void_and_its_late_commit(products):
    def write():
        with connection.cursor() as cursor:  # SQLite commits this only once the rows are fetched
            cursor.execute(f"UPDATE {TABLE} SET name = 'new' RETURNING id")
            cursor.fetchall()

    with stopped(write, after="void"):
        shown(products[0])
    assert shown(products[0]) == "new"


def test_a_cursor_behind_the_oldest_batch_means_a_rebuild(products):
    generation = live().id
    write_outside(products[0], name="pruned")
    seal()
    outside("DELETE FROM django_redis_index_batch")
    write_outside(products[1], name="kept")
    seal()
    void()
    assert same(Rows(Product).filter(pk=products[0]))[0].name == "pruned"
    assert live().id != generation


@pytest.mark.parametrize("batches_since", [0, 1, 2])
def test_a_database_that_went_back_in_time_means_a_rebuild(products, batches_since):
    feed = mirror_of(Product).log.feed
    ((number, token),) = outside(
        "SELECT last_batch, token FROM django_redis_index_feed WHERE name = %s", [feed]
    )
    save(products[0], name="lost")
    seal()
    drain()
    write_outside(products[0], name="restored")
    outside("DELETE FROM django_redis_index_change")
    outside("DELETE FROM django_redis_index_batch WHERE number > %s", [number])
    outside(
        "UPDATE django_redis_index_feed SET last_batch = %s, token = %s WHERE name = %s",
        [number, token, feed],
    )
    for _ in range(batches_since):
        write_outside(products[1], stock=1)
        seal()
    void()
    assert agrees()[0].name == "restored"


def test_a_catch_up_that_meets_a_switch_does_not_call_the_mirror_lost(pk):
    def catch_up():
        with pytest.raises(NotServed) as refusal:
            catchup.catch_up(mirror_of(Product), 10)
        assert refusal.value.code == "lease"

    with stopped(catch_up, before="renew"):
        build(Product)
