"""Where a scope holds, and where plain querysets keep to SQL."""

import asyncio
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from contextvars import copy_context

import pytest
from asgiref.sync import async_to_sync
from django.contrib.admin import AdminSite, FieldListFilter, ModelAdmin
from django.contrib.admin.utils import NestedObjects, get_deleted_objects
from django.contrib.auth.models import AnonymousUser
from django.core.cache.backends.locmem import LocMemCache
from django.core.exceptions import SynchronousOnlyOperation, ValidationError
from django.db import connection, transaction
from django.db.models import F
from django.http import HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import AsyncClient, Client, RequestFactory
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.views.decorators.cache import never_cache

from django_redis_index import CacheGroup, _context, bulk_writes, read_scope, sql_only
from django_redis_index.store.transport import Transport
from django_redis_index.sync import tally
from django_redis_index.testing import redis_away
from tests.apps.press.models import Author, Book, Pass, Publisher, Shop, Stock
from tests.apps.store.models import Product
from tests.support import VENDOR, expire_lease, outside
from tests.support.aliases import run
from tests.support.press import in_scope, listening

pytestmark = pytest.mark.usefixtures("press")
BOOKS = Book._meta.db_table


def title():
    return Book.objects.get(pk=1).title


def uses_sql():
    with CaptureQueriesContext(connection) as captured:
        title()
    return bool(captured)


def unseen_change():
    """Redis has a long lease, so only SQL knows of it."""
    outside(f"UPDATE {BOOKS} SET title = 'changed' WHERE id = 1")


def test_outside_a_scope_nothing_changes():
    with listening() as sources:
        assert uses_sql()
    assert sources == []
    with read_scope():
        assert not uses_sql()
    assert uses_sql()


def test_sql_only_wins_over_scopes_around_and_within():
    with read_scope():
        with sql_only():
            assert uses_sql()
            with read_scope():
                assert uses_sql()
        assert not uses_sql()
        assert sql_only()(uses_sql)()


def test_the_decorators_take_sync_and_async_functions():
    async def aget():
        return (await Book.objects.aget(pk=1)).title

    async def in_a_block():
        async with read_scope():
            return await aget()

    unseen_change()
    assert (
        read_scope()(title)()
        == async_to_sync(read_scope()(aget))()
        == async_to_sync(in_a_block)()
        == "book 1"
    )
    assert async_to_sync(read_scope()(sql_only()(aget)))() == "changed"


def test_a_sync_read_on_an_event_loop_still_raises():
    async def careless():
        with read_scope():
            title()

    in_scope(title)
    with pytest.raises(SynchronousOnlyOperation):
        asyncio.run(careless())


def test_a_task_that_outlives_its_scope_uses_sql():
    with read_scope():
        title()
        context = copy_context()
    assert context.run(uses_sql)


def lock_a_row():
    with transaction.atomic():
        list(Shop.objects.select_for_update())


def call_an_unknown_function():
    if VENDOR == "sqlite":
        connection.cursor().connection.create_function("own", 0, int)
    calls = {"postgresql": "pg_advisory_xact_lock(7)", "mysql": "GET_LOCK('a', 0)", "sqlite": "own()"}
    run(connection, "SELECT " + calls[VENDOR])


ACTS = {
    "a write": lambda: Shop.objects.filter(pk=1).update(name="other"),
    "a write to a table that is left alone": lambda: Pass.objects.create(token="a"),
    "a raw write": lambda: run(connection, f"delete from {Pass._meta.db_table}"),
    "a write in an inner scope": read_scope()(lambda: Pass.objects.create(token="a")),
    "a write inside sql_only()": sql_only()(lambda: Pass.objects.create(token="a")),
    "a function that we do not know": call_an_unknown_function,
    **({} if VENDOR == "sqlite" else {"a row's lock": lock_a_row}),
}


@pytest.mark.parametrize("act", ACTS)
@pytest.mark.parametrize("inner", [nullcontext, read_scope])
def test_after_a_write_or_a_lock_a_read_has_every_earlier_commit(act, inner):
    with read_scope():
        assert not uses_sql()
        unseen_change()
        ACTS[act]()
        with inner():
            assert uses_sql() is (act == "a function that we do not know")
            assert title() == "changed"
    with read_scope():
        assert not uses_sql()


def test_a_write_in_a_thread_of_the_scope_counts():
    with read_scope(), ThreadPoolExecutor(1) as pool:
        unseen_change()
        pool.submit(copy_context().run, lambda: (ACTS["a write"](), connection.close())).result()
        assert title() == "changed"


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize("act", ["a write", "a row's lock"])
def test_a_scope_that_opens_late_in_such_a_transaction_uses_sql(act):
    with transaction.atomic():
        with read_scope():
            assert not uses_sql()
        ACTS[act]()
        with read_scope():
            assert uses_sql()
    with transaction.atomic(), read_scope():
        assert not uses_sql()


@pytest.mark.only("sqlite")
def test_any_sqlite_transaction_uses_sql():
    with read_scope(), transaction.atomic():
        assert uses_sql()


def test_a_scope_inside_bulk_writes_reads_what_was_written():
    in_scope(title)
    with bulk_writes():
        Book.objects.filter(pk=1).update(title="changed")
        assert read_scope()(title)() == "changed"


WRITERS = {
    "refresh_from_db": lambda: Book(pk=1).refresh_from_db(),
    "a deferred field": lambda: Book.from_db("default", ["id"], [1]).title,
    "get_or_create": lambda: Book.objects.get_or_create(pk=1),
    "update_or_create": lambda: Publisher.objects.update_or_create(pk=1),
    "full_clean": lambda: Publisher(name="new").full_clean(),
    "validate_unique": lambda: Publisher(name="new").validate_unique(),
    "clean_fields": lambda: Author(name="a", age=1, publisher_id=1).clean_fields(),
    "delete": lambda: Publisher(pk=3).delete(),
    "a queryset's delete": lambda: Book.objects.filter(pk=2).delete(),
    "set": lambda: Book(pk=2).authors.set([1]),
    "add": lambda: Shop(pk=2).books.add(20),
    "save": lambda: Saving().save(),
}


def test_the_admins_list_of_what_a_deletion_takes_along_is_served(rf, settings):
    settings.ROOT_URLCONF = __name__
    request = rf.get("/")
    request.user = AnonymousUser()
    assert in_scope(lambda: get_deleted_objects([Publisher(pk=1)], request, AdminSite())[1]) <= {
        "indexes",
        "memory",
    }
    assert in_scope(lambda: NestedObjects("default").collect([Shop(pk=1)])) == {"scope"}

    class Checking(ModelAdmin):
        def has_delete_permission(self, request, obj=None):
            return Saving().save()

    site = AdminSite()
    site.register(Publisher, Checking)
    assert "scope" in in_scope(lambda: get_deleted_objects([Publisher(pk=1)], request, site)[1])


class Saving:
    def save(self):
        return title()


@pytest.mark.parametrize("writer", WRITERS)
def test_what_reads_in_order_to_write_or_validate_uses_sql(writer):
    with listening() as sources, read_scope():
        WRITERS[writer]()
    assert set(sources) == {"scope"}


def test_validation_sees_what_redis_does_not_have_yet():
    outside(f"INSERT INTO {Publisher._meta.db_table} VALUES (9, 'new', 0)")
    with read_scope(), pytest.raises(ValidationError):
        Publisher(name="new").full_clean()


def test_a_scope_inside_a_function_named_like_a_writer_serves():
    def update():
        with read_scope():
            return uses_sql()

    assert not update()


def test_a_function_that_opens_a_scope_is_served_whatever_its_name():
    @read_scope()
    @never_cache
    def update(request):
        title(), Saving().save()
        return HttpResponse()

    with listening() as sources:
        update(RequestFactory().get("/"))
    assert sources == ["indexes", "scope"]


def test_the_admins_filters_are_served():
    field, site = Book._meta.get_field("publisher"), AdminSite()
    arguments = (field, RequestFactory().get("/"), {}, Book, ModelAdmin(Book, site), "publisher")
    assert in_scope(lambda: FieldListFilter.create(*arguments).lookup_choices) == {"indexes"}


def test_a_queryset_that_a_cache_pickles_is_served():
    def through_cache():
        cache = LocMemCache("books", {})
        cache.set("all", Book.objects.order_by("pk"))
        return list(cache.get("all"))

    assert in_scope(through_cache) == {"indexes"}


def test_generators_may_leave_their_blocks_out_of_turn():
    def held(block):
        with block:
            yield

    first, second = held(sql_only()), held(sql_only())
    with read_scope():
        next(first), next(second), first.close(), second.close()
        assert not uses_sql()
    assert _context.current().blocks == ()
    assert in_scope(title) == {"memory"}


def test_a_cache_groups_value_comes_from_sql():
    unseen_change()
    with read_scope():
        assert title() == "book 1"
        assert CacheGroup("titles").get_or_set((), "first", title) == "changed"


def test_without_redis_sql_answers():
    in_scope(title)
    with redis_away():
        assert in_scope(title) == {"redis-away"}


def show(request):
    return HttpResponse(title())


async def ashow(request):
    return HttpResponse((await Book.objects.aget(pk=1)).title)


def count_and_show(request):
    Shop.objects.filter(pk=1).update(name=F("name"))
    if "lock" in request.GET:
        ACTS["a function that we do not know"]()
    template = engines["django"].from_string("{{ first }} {{ title }}")
    return TemplateResponse(request, template, {"first": title(), "title": title})


urlpatterns = [
    path("", show),
    path("async", ashow),
    path("own", read_scope()(show)),
    path("counted", count_and_show),
    path("nothing", lambda request: HttpResponse()),
]


@pytest.fixture
def visit(settings, request):
    settings.ROOT_URLCONF = __name__
    settings.MIDDLEWARE = ["django_redis_index.middleware.ReadScopeMiddleware"]
    client = AsyncClient() if getattr(request, "param", "") == "asgi" else Client()

    def call(method, url):
        send = getattr(client, method)

        async def asend():
            return await send(url)

        return (async_to_sync(asend)() if isinstance(client, AsyncClient) else send(url)).content.decode()

    return call


@pytest.mark.parametrize("visit", ["wsgi", "asgi"], indirect=True)
def test_the_middleware_opens_a_scope_for_safe_methods(visit):
    unseen_change()
    for url in ("/", "/async"):
        assert [visit(method, url) for method in ("get", "options")] == ["book 1"] * 2
        assert {visit(method, url) for method in ("post", "put", "patch", "delete")} == {"changed"}
    assert visit("post", "/own") == "book 1"


@pytest.mark.parametrize("visit", ["wsgi", "asgi"], indirect=True)
@pytest.mark.parametrize(("query", "sources"), [("", ["indexes", "memory"]), ("?lock", ["scope", "scope"])])
def test_a_page_that_counts_its_visit_is_served_unless_a_lock_may_be_held(visit, query, sources):
    unseen_change()
    with listening() as found:
        assert visit("get", "/counted" + query) == "changed changed"
    assert found == sources


def test_a_scope_that_reads_nothing_does_no_io(visit, monkeypatch, statements):
    tally.flush()  # the fixtures' writes
    monkeypatch.setattr(Transport, "run", lambda *args: pytest.fail("It asked Redis."))
    monkeypatch.setattr(tally.counters, "due", 0)
    assert visit("get", "/nothing") == ""
    assert statements == []


@pytest.mark.only("postgresql", "mysql")
def test_under_atomic_requests_the_middleware_catches_up_first(visit, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    visit("get", "/")
    unseen_change()
    expire_lease(Book)
    with listening() as sources:
        assert visit("get", "/") == "changed"
    assert sources == ["indexes"]


@pytest.mark.parametrize("wrap", [lambda view: view, async_to_sync], ids=["sync", "async"])
def test_sql_only_covers_the_template_that_its_view_returns(rf, wrap):
    def view(request):
        template = engines["django"].from_string("{{ books.0.title }}")
        return TemplateResponse(request, template, {"books": Book.objects.filter(pk=1)})

    async def async_view(request):
        return view(request)

    unseen_change()
    with read_scope():
        response = wrap(sql_only()(async_view if wrap is async_to_sync else view))(rf.get("/"))
        assert response.render().text == "changed"
        assert title() == "book 1"
    assert pickle.loads(pickle.dumps(response)).text == "changed"


@pytest.mark.parametrize("how", ["create", "bulk_create", "in a transaction"])
def test_a_new_row_is_synced_and_the_lease_stays(statements, how):
    Stock.objects.all().delete()
    assert in_scope(Stock.objects.count) == {"indexes"}
    if how == "bulk_create" and not connection.features.can_return_rows_from_bulk_insert:
        pytest.skip("Django does not learn the pks")
    new = Stock(shop_id=1, book_id=1)
    {
        "create": new.save,
        "bulk_create": lambda: Stock.objects.bulk_create([new]),
        "in a transaction": transaction.atomic(new.save),
    }[how]()
    statements.clear()
    assert (in_scope(lambda: list(Stock.objects.all())), statements) == ({"indexes"}, [])


def test_an_async_generator_may_end_in_another_task():
    async def titles():
        async with read_scope():
            yield await Book.objects.aget(pk=1)

    async def abandon():
        stream = titles()
        first = await asyncio.ensure_future(anext(stream))
        await asyncio.ensure_future(stream.aclose())
        await anext(stream := titles())
        await asyncio.ensure_future(stream.aclose())
        return first.title

    assert copy_context().run(async_to_sync(abandon)) == "book 1"


def test_a_read_that_sql_answers_leaves_no_cycle():
    def view():
        local = Saving()
        list(Book.objects.filter(title__regex="1").order_by("?"))
        return weakref.ref(local)

    in_scope(lambda: bool(view()))
    gc.disable()
    try:
        with read_scope():
            assert view()() is None
    finally:
        gc.enable()


def test_a_fault_in_the_settings_leaves_a_scope_to_sql(configure, boundary, caplog):
    Product.objects.create(sku="1")
    configure(MAX_LAGG=1)
    with read_scope():
        assert Product.objects.count() == 1
    assert "MAX_LAGG" in caplog.text
