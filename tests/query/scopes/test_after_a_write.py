"""What a scope may still serve once it has written, or has run SQL that may hold a lock."""

from contextvars import copy_context

import pytest
from django.db import connection
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path

from django_redis_index import RedisIndexQuerySet, bulk_writes, read_scope, signals, sql_only
from tests.apps.press.models import Book, Shop
from tests.support import VENDOR
from tests.support.aliases import run
from tests.support.press import in_scope, listening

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


def test_a_template_inside_an_outer_scope_stays_on_sql(visit):
    with read_scope():
        assert visit("write") == (title(), ["scope"])


def test_the_reason_tells_a_write_from_what_may_be_one(visit):
    reasons = []

    def note(reason, **details):
        reasons.append(reason)

    signals.read_fell_back.connect(note)  # until `note` is collected
    visit("write", "read"), visit("lock")
    assert "has written or taken a lock" in reasons[0]
    assert "has run SQL that may write or lock" in reasons[1]


def test_a_scope_that_opens_after_a_write_in_bulk_writes_uses_sql_for_every_table():
    with bulk_writes():
        assert in_scope(title) == {"indexes"}
        STEPS["write"]()
        assert in_scope(title) == {"scope"}


def test_redis_filter_uses_no_cache_where_a_plain_queryset_may_not():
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
        STEPS["write"]()
        assert search() == ["unsupported"]
