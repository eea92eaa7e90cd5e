"""What a scope may still serve once it has written, or has run SQL that may hold a lock."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context

import pytest
from django.db import connection, connections, transaction
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path

from django_redis_index import RedisIndexQuerySet, bulk_writes, read_scope, sql_only
from tests.apps.press.models import Author, Book, Pass, Shop, Stock
from tests.support import VENDOR, eventually, mirror_of, outside
from tests.support.aliases import run
from tests.support.press import elsewhere, in_scope, listening
from tests.support.staging import drain

pytestmark = pytest.mark.usefixtures("press", "scope_clock")
#: Each may leave a lock that outlasts its transaction. SQLite has none, so the test adds a function.
LOCKS = {"postgresql": "pg_try_advisory_lock(7)", "mysql": "GET_LOCK('a', 0)", "sqlite": "take_a_lock()"}
UNLOCKS = {"postgresql": "pg_advisory_unlock_all()", "mysql": "RELEASE_ALL_LOCKS()", "sqlite": "1"}


def title():
    return Book.objects.get(pk=1).title


STEPS = {
    "read": title,
    "rename": lambda: Book.objects.filter(pk=1).update(title="renamed"),
    "write": lambda: Shop.objects.filter(pk=1).update(name="other"),
    "lock": lambda: run(connection, f"SELECT {LOCKS[VENDOR]}"),
}
STEPS["inner-lock"], STEPS["inner-write"] = read_scope()(STEPS["lock"]), read_scope()(STEPS["write"])
STEPS["inner-read"] = read_scope()(title)


def view(request):
    for step in request.GET.getlist("step"):
        STEPS[step]()
    return TemplateResponse(request, engines["django"].from_string("{{ title }}"), {"title": title})


urlpatterns = [path("", view)]


@pytest.fixture
def visit(settings, client):
    """Takes these steps in a view. Returns the title that its template shows, and who answered each read."""
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = ["django_redis_index.middleware.ReadScopeMiddleware"]
    if VENDOR == "sqlite":
        connection.connection.create_function("take_a_lock", 0, int)

    def get(*steps):
        with listening() as sources:
            return client.get("/", {"step": steps}).text, sources

    yield get
    run(connection, f"SELECT {UNLOCKS[VENDOR]}")


def test_a_template_shows_what_its_view_has_written_over_what_it_had_read(visit):
    visit()
    assert in_scope(title) == {"memory"}
    assert visit("read", "rename") == (title(), ["memory", "indexes"])
    assert title() == "renamed"


@pytest.mark.parametrize(
    "steps", ["lock write", "write lock", "inner-lock write", "lock inner-write", "write lock write"]
)
def test_a_write_does_not_end_a_lock_that_may_be_held(visit, steps):
    assert visit("write") == (title(), ["indexes"])
    assert visit(*steps.split()) == (title(), ["scope"])


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize("in_a_thread_meanwhile", [False, True])
def test_who_takes_over_a_lock_by_an_update_sees_what_its_last_holder_wrote(in_a_thread_meanwhile):
    """The holder is another program, so only the log knows of its commit. The lease is long."""
    in_scope(title)
    waiting = {
        "postgresql": "SELECT 1 FROM pg_locks WHERE NOT granted",
        "mysql": "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'UPDATE%press_shop%'",
    }[VENDOR]

    def hand_over(holder):
        eventually(lambda: outside(waiting))
        if in_a_thread_meanwhile:  # its poll comes before the handover, so it must not count afterwards
            assert title() == "book 1"
            connection.close()
        holder.execute("UPDATE press_book SET title = 'handed over' WHERE id = 1")
        holder.execute("COMMIT")

    with closing(connections.create_connection("default")) as other, ThreadPoolExecutor(1) as pool:
        holder = other.cursor().cursor
        holder.execute("BEGIN")
        holder.execute("UPDATE press_shop SET name = 'held' WHERE id = 1")
        with read_scope():
            title()
            handed = pool.submit(copy_context().run, hand_over, holder)
            assert STEPS["write"]() == 1
            handed.result()
            with listening() as sources:
                assert title() == "handed over"
    assert sources == ["indexes"]


def searched():
    return Book.objects.filter(title__regex="^changed").count()


def joined():
    return Stock.objects.filter(book__title="changed").count()


@pytest.mark.small_tables
@pytest.mark.parametrize("warm", [in_scope, elsewhere])
@pytest.mark.parametrize("read", [title, searched, joined])
def test_no_source_answers_from_before_the_write(read, warm):
    in_scope(read), warm(Shop.objects.count)
    outside("UPDATE press_book SET title = 'changed' WHERE id = 1")
    with listening() as sources, read_scope():
        STEPS["write"]()
        found = read(), read()
    assert (found, sources[1]) == ((read(), read()), "memory")


def test_an_inner_scope_knows_what_the_outer_one_has_done(visit):
    in_scope(title)
    outside("UPDATE press_book SET title = 'changed' WHERE id = 1")
    assert visit("write", "inner-read") == ("changed", ["indexes", "memory"])
    assert visit("lock", "inner-read")[1] == ["scope", "scope"]


def test_one_poll_covers_the_tables_that_the_page_reads(statements):
    @read_scope()
    def page():
        Pass.objects.all().delete()
        return title(), Shop.objects.count(), Stock.objects.count(), Author.objects.count()

    page(), statements.clear()
    with listening() as sources:
        page()
    assert (sources, len(statements)) == (["memory"] * 4, 1)


def test_a_scope_that_writes_before_each_read_stops_polling(statements):
    drain(Book), in_scope(title), Pass.objects.filter(pk="a").update(token="a"), statements.clear()
    with listening() as sources, read_scope():
        for _ in range(10):
            Pass.objects.filter(pk="a").update(token="a"), title()
    assert (sources, len(statements)) == (["memory"] * 3 + ["scope"] * 7, 3)


def test_a_scope_that_reads_much_between_its_writes_goes_on():
    with listening() as sources, read_scope():
        for _ in range(10):
            Pass.objects.all().delete(), [title() for _ in range(4)]
    assert set(sources) == {"indexes", "memory"}


def test_a_table_that_cannot_catch_up_is_read_from_sql(monkeypatch):
    in_scope(title)
    outside("UPDATE press_book SET title = 'changed' WHERE id = 1")
    mirror_of(Book).store.void(holder="another writer", seconds=60)
    with listening() as sources, read_scope():
        STEPS["write"]()
        assert [title(), title(), Shop.objects.count()] == ["changed", "changed", 3]
    assert sources == ["transaction", "lease", "indexes"]


def test_a_table_that_was_lost_is_rebuilt_though_every_request_writes(shared_redis):
    in_scope(title), shared_redis.flushall()
    with listening() as sources, read_scope():
        Pass.objects.create(token="a")
        title()
    assert sources == ["indexes"]


@pytest.mark.only("postgresql", "mysql")
def test_a_later_transaction_is_served_only_if_nothing_is_left_to_copy():
    in_scope(title), in_scope(Stock.objects.count)
    outside("UPDATE press_book SET title = 'changed' WHERE id = 1")
    with listening() as sources, read_scope():
        STEPS["write"]()
        with transaction.atomic():
            assert (Stock.objects.count(), title()) == (18, "changed")
    assert sources == ["memory", "lease"]


def test_an_open_transaction_on_another_database_keeps_reads_on_sql():
    with listening() as sources, read_scope():
        with transaction.atomic("other"):
            Pass.objects.using("other").create(token="a")
            title()
        title()
    assert sources == ["scope", "indexes"]


def test_without_triggers_the_rest_of_the_scope_uses_sql(configure):
    configure(CAPTURE="signals")
    with listening() as sources, read_scope():
        Pass.objects.create(token="a")
        title()
    assert sources == ["scope"]


def test_a_scope_that_opens_after_a_write_in_bulk_writes_uses_sql_for_every_table():
    with bulk_writes():
        assert in_scope(title) == {"indexes"}
        STEPS["write"]()
        assert in_scope(title) == {"scope"}


def test_redis_filter_uses_no_cache_where_a_plain_queryset_may_not(visit):
    def search():
        with listening() as sources:
            assert RedisIndexQuerySet(Book).redis_filter(title__regex="1").count() == expected
        return sources

    expected = Book.objects.filter(title__regex="1").count()
    with read_scope():
        assert [search(), search()] == [["unsupported"], ["remembered"]]
        assert sql_only()(search)() == ["unsupported"]
        outliving = copy_context()
    assert outliving.run(search) == search() == ["unsupported"]
    with read_scope():
        STEPS["lock"]()
        assert search() == ["unsupported"]
