"""Within the memory budget, the tables that save most are the ones that are copied."""

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models import Index

from django_redis_index import conf, read_scope
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.store import ledger
from django_redis_index.sync import budget, payoff, reviewing
from django_redis_index.sync.status import status
from tests.apps.press.models import Author, Book, Publisher, Shop
from tests.support import build, mirror_of
from tests.support.failures import add_books, leave_room, settles, used
from tests.support.operating import live, run
from tests.support.press import elsewhere, fill, in_scope, mirrored
from tests.support.reviews import after, keeps, unused_for, windows

ROWS = 1000


def grow():
    Shop.objects.bulk_create(Shop(pk=pk, name="x" * 20) for pk in range(100, 100 + ROWS))
    Author.objects.bulk_create(Author(pk=pk, name="x" * 20) for pk in range(100, 100 + ROWS))
    build(Shop, Author)


def size(*models):
    return sum(sum(status(mirror_of(each)).memory.values()) for each in models)


def reading(model):
    def traffic():
        for _ in range(payoff.EVIDENCE // 10):
            with read_scope():
                for pk in next(pks):
                    model.objects.get(pk=pk)

    pks = (range(at, at + 10) for at in range(100, 100 + ROWS, 10))
    return traffic


@pytest.fixture
def room_for_one(press, configure):
    grow()
    configure(MIRROR_BYTES=size(Author) + size(Shop) // 2 + 40_000)


def test_the_table_that_saves_more_keeps_its_place_until_another_does(room_for_one):
    windows(1, reading(Author), seconds=reviewing.SWEEP_SECONDS)
    assert (keeps(Author), keeps(Shop), keeps(Publisher)) == ("copied", "watched", "copied")
    assert "other tables save more" in run("redis_index_status", "press.Shop").output
    assert windows(3, reading(Shop)) == ["watched", "watched", "copied"]
    assert (keeps(Author), elsewhere(lambda: Shop.objects.get(pk=1))) == ("watched", {"indexes"})


def test_two_tables_that_save_alike_do_not_take_turns(room_for_one):
    authors, shops = reading(Author), reading(Shop)
    windows(1, authors, seconds=reviewing.SWEEP_SECONDS)
    windows(2, authors)
    assert set(windows(5, lambda: (authors(), shops()))) == {"watched"}


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Shop": {}})
def test_a_named_model_comes_first_whatever_it_saves(room_for_one):
    windows(1, reading(Author), seconds=reviewing.SWEEP_SECONDS)
    assert (keeps(Author), keeps(Shop)) == ("watched", "copied")


def test_the_copies_of_other_databases_count(press, configure):
    grow()
    configure(MIRROR_BYTES=10_000_000)
    now = mirror_of(Shop).store.look()[0].time / 1e6
    ledger.summarize("other", ledger.Summary(now, 10_000_000 - size(Shop) // 2, []))
    after()
    assert (keeps(Author), keeps(Shop), keeps(Publisher)) == ("watched", "watched", "copied")


@pytest.fixture
def two_databases(press, configure):
    """Each has a large table, and there is room for one. Yields the other's mirror."""
    database = database_of(connections["other"])
    before = set(feeds.tables_by_feed(database))
    Shop.objects.using("other").bulk_create(Shop(pk=pk, name="x" * 20) for pk in range(10, 100 + ROWS))
    Shop.objects.bulk_create(Shop(pk=pk, name="x" * 20) for pk in range(100, 100 + ROWS))
    build(Shop)
    configure(MIRROR_BYTES=size(Shop) * 3 // 2)
    build(Shop)
    yield mirror_of(Shop, "other")
    for feed in feeds.tables_by_feed(database).keys() - before:
        feeds.remove(database, feed)


def test_reindex_counts_them_too(two_databases):
    said = run("reindex", "press.Shop", database="other").output
    assert "memory budget has no room for it" in said
    assert (keeps(Shop), status(two_databases).keeps) == ("copied", "watched")


@pytest.mark.parametrize(("idle", "room"), [(budget.IDLE_SECONDS, 1), (payoff.UNREAD_SECONDS, 10)])
def test_an_idle_database_loses_its_copies_to_the_review_of_another(two_databases, configure, idle, room):
    bytes = conf.settings().mirror_bytes
    configure(MIRROR_BYTES=10 * bytes)
    build(Shop, using="other")
    configure(MIRROR_BYTES=room * bytes)
    summary = ledger.summaries()[two_databases.account]
    summary.noted -= idle + 1
    ledger.summarize(two_databases.account, summary)
    windows(1, reading(Shop), seconds=reviewing.SWEEP_SECONDS)
    assert (keeps(Shop), two_databases.store.look()[0].live) == ("copied", None)
    assert [in_scope(Shop.objects.using("other").count) for _ in range(2)] == [{"unsupported"}, {"memory"}]


def test_but_not_one_that_is_in_use_though_it_has_had_no_review(two_databases, configure):
    configure(MIRROR_BYTES=10**8)
    build(Shop, using="other")
    summary = ledger.summaries()[two_databases.account]
    summary.noted -= payoff.UNREAD_SECONDS + 1
    ledger.summarize(two_databases.account, summary)
    ledger.add(two_databases.account, {two_databases.log.feed: {"indexed": 1}}, {})
    after(reviewing.SWEEP_SECONDS)
    assert status(two_databases).keeps == "copied"


def test_a_table_that_only_the_memory_keeps_out_says_so(room_for_one):
    authors, shops = reading(Author), reading(Shop)
    windows(1, authors, seconds=reviewing.SWEEP_SECONDS)
    record = ledger.record(mirror_of(Shop).account, mirror_of(Shop).log.feed)
    record.cause, record.why = "cost", "it had not paid"
    ledger.save(mirror_of(Shop).account, {mirror_of(Shop).log.feed: record})
    windows(4, lambda: (authors(), shops()))
    assert "no room for it in the memory budget" in run("redis_index_status", "press.Shop").output


@pytest.mark.single_redis
@pytest.mark.parametrize("builder", ["the worker", "a reader"])
def test_an_earlier_copy_serves_on_while_there_is_no_room_for_a_second(own_redis, configure, builder):
    configure(MODELS={"press.*": {}}, MAX_LAG=600, MIRROR_BYTES=10**9)
    fill()
    with mirrored(), pytest.MonkeyPatch.context() as patch:
        add_books(1500, width=1000)
        build(Book)
        leave_room(own_redis, 1_500_000)
        patch.setattr(Book._meta, "indexes", [Index(fields=["pages"], name="by_pages")])
        configure()
        if builder == "the worker":
            assert "more room" in run("redis_index_worker", "press.Book", "--once").output
        assert elsewhere(lambda: Book.objects.get(pk=1)) == {"indexes"}
        assert settles(Book) in ("indexes", "memory") and live(Book) is None


def test_other_codes_copies_go_sooner_where_memory_is_short(press, configure):
    grow()
    old, room = mirror_of(Shop).store, size(Shop, Author) + 100_000
    for bytes, stays in ((10 * room, True), (room, False)):
        configure(MODELS={"press.*": {"defer": ["latitude"]}}, MIRROR_BYTES=bytes)
        unused_for(old, budget.IDLE_SECONDS + 60)
        run("redis_index_worker", "press.Shop", "--once")
        assert (bool(old.look()[0].live), keeps(Shop)) == (stays, "copied")


def test_reindex_keeps_to_the_budget_and_reads_then_decide(room_for_one, monkeypatch):
    # The estimate of a row suits the servers that take most memory, and would not fit this room on others.
    monkeypatch.setattr(budget, "_ENTRY_BYTES", 60)
    assert "press.Author: only watched, as Redis has no room" in run("reindex", "press").output
    assert windows(5, reading(Author), Author)[-1] == "copied"
    assert (keeps(Shop), keeps(Book)) == ("watched", "copied")


@pytest.mark.single_redis
def test_by_default_it_is_a_share_of_maxmemory(own_redis, configure):
    configure(MODELS={"press.*": {}})
    fill()
    with mirrored(), own_redis.client() as client:
        Book.objects.bulk_create(Book(pk=pk, publisher_id=1, details="x" * 95_000) for pk in range(100, 200))
        build(Book)
        client.config_set("maxmemory", 2 * used(own_redis))
        after()
        assert keeps(Book) == "copied"
        client.config_set("maxmemory", used(own_redis) + 300_000)
        after(reviewing.SWEEP_SECONDS)
        assert (keeps(Book), keeps(Shop)) == ("watched", "copied")


@pytest.mark.parametrize("given", [-1, "1GB", 0.5])
def test_a_bad_budget_is_named(configure, given):
    with pytest.raises(ImproperlyConfigured, match="MIRROR_BYTES'] must be a whole number"):
        configure(MIRROR_BYTES=given)
        conf.settings()
