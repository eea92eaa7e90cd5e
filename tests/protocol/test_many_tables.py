"""With many tables, a renewal only extends the leases of those that have not changed."""

from contextlib import closing

import pytest
from django.db import connections, transaction

from django_redis_index import read_scope
from django_redis_index.database import postgresql_log
from django_redis_index.query import versions
from django_redis_index.store import state
from django_redis_index.sync import catchup, mirror, peers, worker
from tests.apps.press.models import Account, Author, Book, Publisher, Remark, Shop, Stock
from tests.support import mirror_of, outside, redis_client
from tests.support.press import elsewhere
from tests.support.staging import stopped

MODELS = (Publisher, Author, Book, Remark, Shop, Stock, Account)


def let_time_pass():
    """As if the leases had run out. Unlike a void, that leaves them in Redis."""
    with redis_client() as client:
        for each in map(mirror_of, MODELS):
            (head,) = each.store.look()
            if lease := head.own(b"lease"):
                _, rest = lease.split(b" ", 1)
                client.hset(head.live.head, b"lease:" + each.store.fingerprint, b"%d %b" % (10**15, rest))
            each.lease.looked, each.lease.busy_until = -1e9, 0
            each.lease._checked.clear()


def leased():
    return {each for each in MODELS if mirror_of(each).store.look()[0].lease_age < 600}


def renew():
    """As the reader of one table does."""
    first = mirror_of(Publisher)
    catchup.catch_up(first, 100, peers=peers.of(first))


def shops():
    return list(Shop.objects.order_by("pk"))


@pytest.fixture(autouse=True)
def quiet(press, monkeypatch):
    monkeypatch.setattr(peers, "FEW", 0)
    monkeypatch.setattr(postgresql_log, "MANY_FEEDS", 2)
    monkeypatch.setattr(postgresql_log, "_BYTES_PER_FEED", 10**9)
    for each in MODELS:
        elsewhere(each.objects.count)
        catchup.catch_up(mirror_of(each), 100)  # on SQLite, a later table's triggers change every catalogue
    for _ in range(2):
        let_time_pass()
        renew()
    let_time_pass()


def test_they_are_extended_with_no_look_at_their_heads(monkeypatch):
    looked, look = [], state.look
    monkeypatch.setattr(state, "look", lambda stores, *turn: looked.extend(stores) or look(stores, *turn))
    renew()
    assert (len(looked), leased()) == (1, set(MODELS))


@pytest.mark.parametrize("sealed", [False, True])
def test_a_table_that_has_changed_is_not(sealed):
    outside("UPDATE press_shop SET name = 'new'")
    if sealed:
        mirror_of(Shop).log.seal(mirror_of(Shop).database)
    renew()
    assert (leased(), elsewhere(shops)) == (set(MODELS) - {Shop}, {"indexes"})


def test_nor_one_that_is_voided_after_the_poll():
    with stopped(renew, before="extend"):
        Shop.objects.filter(latitude=None).update(name="new")
    assert (leased(), elsewhere(shops)) == (set(MODELS) - {Shop}, {"indexes"})


def test_nor_a_lease_of_another_servers(shared_redis):
    store = mirror_of(Shop).store
    since, _, rest = store.look()[0].own(b"lease").split(b" ", 2)
    shared_redis.hset(store.live[0].head, b"lease:" + store.fingerprint, b"%b other %b" % (since, rest))
    renew()
    assert leased() == set(MODELS) - {Shop}


def test_nor_a_feed_that_is_paused():
    outside("UPDATE django_redis_index_feed SET paused = TRUE WHERE name = %s", [mirror_of(Shop).log.feed])
    renew()
    assert leased() == set(MODELS) - {Shop}


def test_a_lease_is_dated_from_before_the_poll():
    with stopped(renew, after="aging"):
        later = mirror_of(Shop).store.look()[0].time
    assert 10**15 < int(mirror_of(Shop).store.look()[0].own(b"lease").split()[0]) < later


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    "ddl",
    [
        "ALTER TABLE press_shop DISABLE TRIGGER USER; ALTER TABLE press_shop ENABLE TRIGGER USER",
        "ALTER TABLE press_shop ALTER name DROP NOT NULL; ALTER TABLE press_shop ALTER name SET NOT NULL",
        "ALTER TABLE press_shop ENABLE ROW LEVEL SECURITY; ALTER TABLE press_shop DISABLE ROW LEVEL SECURITY",
        "CREATE UNIQUE INDEX extra ON press_shop (name)",
    ],
)
def test_a_change_in_the_catalogue_is_noticed(ddl, scratch):
    scratch.sql(ddl, "DROP INDEX IF EXISTS extra")
    renew()
    assert leased() == set(MODELS) - {Shop}


@pytest.mark.only("postgresql")
def test_a_poll_asks_no_more_than_it_must(statements):
    def asked():
        let_time_pass()
        statements.clear()
        renew()
        assert leased() == set(MODELS)
        return len(statements), any("unnest" in each for each in statements)

    outside("SELECT pg_current_xact_id()")
    assert asked() == (2, False)
    assert (1, False) in (asked() for _ in range(20))  # the server writes its WAL now and then


@pytest.mark.only("postgresql")
def test_a_commit_of_a_transaction_that_was_open_at_the_last_poll_is_found():
    with closing(connections.create_connection("default")) as slow:
        cursor = slow.cursor().cursor
        cursor.execute("BEGIN; SET LOCAL synchronous_commit = off; UPDATE press_shop SET name = 'slow'")
        outside("SELECT pg_current_xact_id()")
        renew()
        cursor.execute("COMMIT")
    let_time_pass()
    renew()
    assert (leased(), elsewhere(shops)) == (set(MODELS) - {Shop}, {"indexes"})


def test_a_transaction_and_the_worker_extend_them_too():
    with transaction.atomic():
        catchup.keep_fresh(peers.split(list(map(mirror_of, MODELS))))
    assert leased() == set(MODELS)
    outside("UPDATE press_shop SET name = 'new'")
    let_time_pass()
    worker.Worker(mirror.select(["press"]), lambda line: None)._round()
    assert (leased(), elsewhere(shops)) == (set(MODELS), {"indexes"})


def test_a_new_process_soon_takes_along_the_tables_that_it_has_not_read_yet():
    mirror.invalidate()
    peers._places.clear()
    for each in MODELS[:3]:
        assert leased() < set(MODELS)
        elsewhere(each.objects.count)
    assert leased() == set(MODELS)


def test_of_many_tables_only_those_that_were_just_read_are_taken_along(monkeypatch):
    monkeypatch.setattr(peers, "_MANY", 3)
    peers._places.clear()
    for each in map(mirror_of, MODELS[3:]):
        each.last_reads[each] -= 601
    monkeypatch.setattr(peers, "READ_LATELY", 6000)
    renew()
    assert leased() == set(MODELS[:3])


def test_a_route_with_many_tables_fetches_the_versions_of_those_that_it_usually_reads(monkeypatch):
    @read_scope()
    def view(*models):
        for each in models:
            each.objects.count()

    monkeypatch.setattr(versions, "_FEW_TABLES", 3)
    view(*MODELS)
    for _ in range(10):
        view(Shop, Book)
    fetched, fetch = [], state.versions
    monkeypatch.setattr(state, "versions", lambda stores: fetched.append(len(stores)) or fetch(stores))
    view(Shop, Book)
    assert fetched == [2]
