"""What goes into the two caches, and what happens when it cannot."""

import pytest
from asgiref.sync import async_to_sync
from cachetools import LRUCache
from django.db import connection, connections, transaction

from django_redis_index import RedisIndexQuerySet, read_scope
from django_redis_index.query import local_cache
from django_redis_index.signals import read_fell_back
from django_redis_index.testing import redis_away
from tests.apps.press.models import Book
from tests.support import expire_lease, mirror_of
from tests.support.press import elsewhere, in_scope, listening

pytestmark = pytest.mark.usefixtures("press")
books = Book.objects.order_by("pk")


def by_index():
    return books.get(pk=1)


def by_sql():
    return books.get(title__regex="book 1$")


def test_a_query_that_django_knows_to_be_empty_is_nobodys_read():
    empty = books.filter(pk__in=[])
    reads = [lambda: list(empty.all()), empty.count, empty.exists, empty.values_list("pk").first]
    assert [in_scope(each) for each in reads] == [set()] * 4
    with listening() as sources:
        marked = RedisIndexQuerySet(Book).redis_filter(pk__in=[])
        assert (list(marked.all()), marked.count(), marked.exists()) == ([], 0, False)
    assert "unsupported" not in sources


def test_so_is_one_that_it_finds_empty_as_it_compiles():
    assert in_scope(lambda: list(books.filter(pk=10**30, title__regex="."))) == set()
    with listening() as sources, read_scope():
        assert RedisIndexQuerySet(Book).redis_filter(pages=10**30).count() == 0
    assert sources == ["none"]


def test_a_redis_filter_neither_reads_nor_fills_the_local_cache():
    marked, plain = RedisIndexQuerySet(Book).redis_filter, Book.objects.filter
    with listening() as sources, read_scope():
        counts = [each(publisher=1).count() for each in (marked, plain, marked, plain)]
        assert marked(pk=99).first() is None
    assert counts == [plain(publisher=1).count()] * 4
    assert sources == ["indexes", "indexes", "indexes", "memory", "indexes"]


def test_a_redis_filter_below_a_writer_does_not_use_the_shared_cache():
    def save():
        return RedisIndexQuerySet(Book).redis_filter(title__regex="1").count()

    with listening() as sources, read_scope():
        save(), save()
    assert sources == ["unsupported"] * 2


def test_an_async_redis_filter_uses_the_shared_cache():
    @read_scope()
    async def read():
        return await RedisIndexQuerySet(Book).redis_filter(title__regex="1").acount()

    expected = books.filter(title__regex="1").count()
    with listening() as sources:
        assert async_to_sync(read)() == async_to_sync(read)() == expected
    assert sources == ["unsupported", "remembered"]


def test_it_does_so_in_a_thread_since_catching_up_on_the_loop_would_fail():
    @read_scope()
    async def read():
        return await RedisIndexQuerySet(Book).redis_filter(title__regex="1").acount()

    expire_lease(Book)
    with listening() as sources:
        assert async_to_sync(read)() == books.filter(title__regex="1").count()
    assert (sources, in_scope(by_index)) == (["unsupported"], {"indexes"})


def test_an_async_ranking_keeps_the_reason_of_the_indexes():
    rows, heard = RedisIndexQuerySet(Book), []

    def note(code, reason, hint, **rest):
        heard.append((code, reason, hint))

    read_fell_back.connect(note)
    assert read_scope()(rows.redis_top)("pages") == async_to_sync(read_scope()(rows.aredis_top))("pages")
    assert heard[0] == heard[1] and "Leaderboard" in heard[0][2]


@pytest.mark.parametrize("rows", [books.none(), books.filter(pk__in=[]), books[3:3], books.filter(pk=10**30)])
def test_a_query_that_can_have_no_rows_is_explained(rows):
    with read_scope():
        assert RedisIndexQuerySet(Book, rows.query).redis_explain().startswith(("Redis: ", "SQL: "))


def test_an_answer_of_too_many_rows_is_not_kept(monkeypatch):
    monkeypatch.setattr(local_cache, "MAX_ROWS", 3)
    for rows, first in ((books.filter(pk__lt=9), "indexes"), (books.filter(title__regex="."), "unsupported")):
        few, many = (lambda rows=rows, stop=stop: list(rows[:stop]) for stop in (3, 4))
        assert [in_scope(each) for each in (few, few, many, many)] == [{first}, {"memory"}, {first}, {first}]


@pytest.mark.redis_index(MEMORY_BYTES=32_000)
def test_nor_one_that_would_crowd_out_the_others():
    for rows in (books.filter(pk__lt=21), books.filter(pk__lt=21).values_list("title", "price")):
        assert [in_scope(lambda rows=rows: list(rows.all())) for _ in range(2)] == [{"indexes"}] * 2


def test_an_interruption_while_an_answer_is_stored_passes_and_empties_the_cache(monkeypatch):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    in_scope(by_index)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LRUCache, "__setitem__", interrupted)
        read_scope()(books.count)()
    assert in_scope(by_index) == {"indexes"}


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("name", ["driver", "time zone"])
def test_a_process_whose_driver_gives_other_values_has_its_own_answers(monkeypatch, name):
    in_scope(by_sql)
    assert elsewhere(by_sql) == {"remembered"}
    if name == "driver":
        monkeypatch.setattr(connection.Database, "__name__", "another")
    else:
        monkeypatch.setattr(connections["default"], "timezone_name", "Asia/Tokyo")
    assert elsewhere(by_sql) == {"unsupported"}


@pytest.mark.only("postgresql", "mysql")
def test_a_commit_does_not_fail_because_its_answer_cannot_be_stored():
    in_scope(by_index)
    outage = redis_away()
    try:
        with transaction.atomic():
            assert in_scope(by_sql) == {"unsupported"}
            outage.__enter__()
    finally:
        outage.__exit__(None, None, None)
    assert in_scope(by_sql) == {"memory"}


def test_redis_required_waits_where_another_read_would_leave_the_catch_up_for_later():
    expire_lease(Book)
    mirror_of(Book).lease.budget.paid_until = float("inf")
    assert in_scope(by_index) == {"lease"}
    assert RedisIndexQuerySet(Book).redis_required().get(pk=1).title == by_index().title
