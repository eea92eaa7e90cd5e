"""Within the memory budget, the tables that save most are the ones that are copied."""

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_redis_index import conf, read_scope
from django_redis_index.store import ledger
from django_redis_index.sync import payoff, reviewing
from django_redis_index.sync.status import status
from tests.apps.press.models import Author, Book, Publisher, Shop
from tests.support import build, mirror_of
from tests.support.failures import used
from tests.support.operating import run
from tests.support.press import elsewhere, fill, mirrored
from tests.support.reviews import after, keeps, windows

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
    ledger.shares_elsewhere("other", [ledger.Share(10_000_000 - size(Shop) // 2, None)], now, 60)
    after()
    assert (keeps(Author), keeps(Shop), keeps(Publisher)) == ("watched", "watched", "copied")


def test_reindex_keeps_to_the_budget_and_reads_then_decide(room_for_one):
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
