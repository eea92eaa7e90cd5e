"""A wildcard's table that outgrows its limit, or cannot be copied, is only watched."""

import pytest

from django_redis_index import bulk_writes, check_drift
from django_redis_index.database.table import Table
from django_redis_index.store import state
from django_redis_index.sync import rebuild, trimming, watching
from django_redis_index.sync.status import status
from tests.apps.press.models import Author, Book, Shop
from tests.support import VENDOR, build, expire_lease, mirror_of, outages, outside, redis_client
from tests.support.failures import (
    SPOILS,
    add_books,
    as_another_process,
    leave_room,
    rows_in_redis,
    settles,
    spoil_a_book,
    visit,
    wait_out,
)
from tests.support.operating import live, run
from tests.support.press import elsewhere, fill, in_scope, mirrored

LIMIT = 30


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(watching, "UNASKED_ROWS", LIMIT)


def is_watched(model, because=""):
    found = status(mirror_of(model))
    return live(model).watches and rows_in_redis(model) == 0 and found.healthy and because in found.detail


def shops():
    return list(Shop.objects.order_by("-pk")[:3])


def by_saves(pks):
    for pk in pks:
        Shop.objects.create(pk=pk)


def in_bulk(pks):
    Shop.objects.bulk_create(Shop(pk=pk) for pk in pks)


def in_an_import(pks):
    with bulk_writes():
        in_bulk(pks)


def by_another_program(pks):
    outside(f"INSERT INTO press_shop (id, name) VALUES {', '.join(f'({pk}, {pk})' for pk in pks)}")
    expire_lease(Shop)


def counts(statements):
    return sum(" counted" in each for each in statements)


@pytest.mark.parametrize("write", [by_saves, in_bulk, in_an_import, by_another_program])
@pytest.mark.parametrize("follower", ["a reader", "the worker"])
def test_a_table_that_passes_the_limit_leaves_redis(small_limit, press, statements, write, follower):
    def follow():
        run("redis_index_worker", "press.Shop", "--once") if follower == "the worker" else in_scope(shops)

    write(range(4, LIMIT + 1))
    follow()
    assert (live(Shop).watches, rows_in_redis(Shop)) == (False, LIMIT)
    write([LIMIT + 1])
    follow()
    assert is_watched(Shop, "more than 30 rows")
    assert counts(statements) == 0
    for pk in (100, 101):
        write([pk])
        assert [in_scope(shops), elsewhere(shops)] == [{"unsupported"}, {"remembered"}]


@pytest.mark.parametrize("write", [by_saves, in_bulk, in_an_import])
def test_and_so_does_one_that_nobody_reads(press, monkeypatch, write):
    monkeypatch.setattr(state, "unread_after", lambda: 0)
    monkeypatch.setattr("django_redis_index.sync.syncing.unread_after", lambda: 1e-6)
    monkeypatch.setattr(trimming, "TRIM_ROWS", 120)
    size = 250 if write is by_saves else 2500
    monkeypatch.setattr(watching, "UNASKED_ROWS", size * 4 // 5)
    write(range(4, size))
    if VENDOR == "sqlite":  # it tells no writer how many rows an INSERT has made, so this takes a later turn
        trimming._turns.clear()
        by_saves([size])
    assert is_watched(Shop)


def test_a_long_backlog_of_updates_is_counted_once_and_changes_nothing(press, monkeypatch, statements):
    in_bulk(range(4, 2001))
    build(Shop)
    monkeypatch.setattr(watching, "UNASKED_ROWS", 2000)
    statements.clear()
    Shop.objects.update(name="new")
    assert (settles(Shop), counts(statements), rows_in_redis(Shop)) == ("memory", 1, 2000)


def test_it_stays_watched_when_it_shrinks_until_reindex(small_limit, press):
    in_bulk(range(4, 40))
    in_scope(shops)
    watcher = live(Shop).id
    Shop.objects.filter(pk__gt=3).delete()
    in_scope(shops)
    assert (live(Shop).id, live(Shop).watches) == (watcher, True)
    build(Shop)
    assert visit(Shop) == "indexes"


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Shop": {}})
def test_a_named_model_stays_also_beside_a_release_that_has_only_the_wildcard(small_limit, press, configure):
    in_bulk(range(4, 40))
    assert (visit(Shop), rows_in_redis(Shop)) == ("indexes", 39)
    configure(MODELS={"press.*": {}})
    in_bulk(range(40, 50))
    assert (visit(Shop), rows_in_redis(Shop)) == ("indexes", 49)


def test_a_gap_in_the_triggers_is_still_noticed(small_limit, press):
    signature = mirror_of(Shop).store.look()[0].of(live(Shop), b"signature")
    in_bulk(range(4, 40))
    in_scope(shops)
    assert mirror_of(Shop).store.look()[0].of(live(Shop), b"signature") == signature
    assert is_watched(Shop)


@pytest.mark.parametrize("finder", ["a writer", "a reader", "the worker", "the drift check", "a rebuild"])
@SPOILS
def test_a_value_that_does_not_fit_turns_up_later(press, finder, caplog, monkeypatch):
    with spoil_a_book():
        expire_lease(Book)
        if finder == "a writer":
            Book.objects.filter(pk=2).update(pages=1)
        elif finder == "the worker":
            assert run("redis_index_worker", "press.Book", "--once").code == 0
        elif finder == "the drift check":
            assert run("redis_index_check_drift", "press").code == 0
        else:
            if finder == "a rebuild":
                with redis_client() as client:
                    client.flushall()
            visit(Book)
        assert is_watched(Book, "its rows cannot be copied")
        assert "press.Book is now only watched" in caplog.text
        assert settles(Book) == "memory"
        mirror_of(Book).store.mark_broken(live(Book), "a test has said so")
        with monkeypatch.context() as patch:
            patch.setattr(Table, "page", lambda *args: pytest.fail("Only reindex tries the rows again."))
            assert (settles(Book), is_watched(Book)) == ("memory", True)
    build(Book)
    assert (visit(Book), check_drift(Book)[0].checked) == ("indexes", 20)


def test_readers_do_not_undo_the_reindex_that_copies_it_again(press):
    mirror = mirror_of(Book)
    watching.watch_instead(mirror, watching.NO_ROOM)
    mirror.store.mark_broken(live(Book), "a test has said so")
    rebuild.begin(mirror, mirror.store.look(), [0])
    assert (settles(Book), rows_in_redis(Book)) == ("memory", 20)


def test_so_does_an_error_that_nobody_expected(press, boundary, monkeypatch):
    monkeypatch.setattr(Table, "fetch", lambda *args: {}["surprise"])
    Book.objects.filter(pk=2).update(pages=1)
    assert is_watched(Book, "KeyError: 'surprise'")


@pytest.mark.redis_index(MODELS={"press.*": {}, "press.Book": {}})
@SPOILS
def test_a_named_model_waits_for_the_value_to_be_corrected(press):
    with spoil_a_book():
        expire_lease(Book)
        assert (visit(Book), live(Book).watches) == ("database", False)


@pytest.fixture
def wild(own_redis, configure):
    configure(MODELS={"press.*": {}}, MAX_LAG=600)
    fill()
    with mirrored():
        yield own_redis


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru", "volatile-lru"])
def test_a_lost_table_that_no_longer_fits(wild, policy):
    add_books(9000)
    with wild.client() as client:
        client.flushall()
    leave_room(wild, 4_000_000, policy)
    assert (visit(Author), settles(Book)) == ("indexes", "memory")
    assert is_watched(Book, "no room")
    assert visit(Author) == "memory"


@pytest.mark.slow
def test_a_table_whose_changes_a_full_redis_keeps_refusing(wild):
    outside("UPDATE press_book SET pages = 7")
    expire_lease(Book)
    with outages.full(wild):
        for watched in (False, False, True):
            as_another_process(Book)
            visit(Book)
            assert live(Book).watches is watched
            if not watched:
                wait_out(Book)
    assert is_watched(Book, "no room")
