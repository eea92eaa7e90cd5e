"""The django-debug-toolbar panel, behind the real toolbar."""

import re
from concurrent.futures import ThreadPoolExecutor
from html import unescape
from pathlib import Path
from types import ModuleType

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections
from django.http import HttpResponse
from django.template import Context, Engine
from django.test import AsyncClient, Client
from django.urls import include, path
from django.utils.html import strip_tags

from django_redis_index import CacheGroup, panels, read_scope, signals
from example_project.servers import Redis
from tests.apps.store.models import Product
from tests.support import build, child, make_products
from tests.support.pages import FIRST, LAST

PAGE = "<html><body></body></html>"


@pytest.fixture
def visit(settings, monkeypatch):
    """Requests a view, and then its panel as the toolbar's script does. Returns the page and the panel."""
    # Before the app is installed, and unannounced: its default panels would patch Django for good.
    ours = ["django_redis_index.panels.RedisIndexPanel"]
    monkeypatch.setattr("django.conf.settings.DEBUG_TOOLBAR_PANELS", ours, raising=False)
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "debug_toolbar"]
    settings.DEBUG_TOOLBAR_CONFIG = {"SHOW_TOOLBAR_CALLBACK": lambda request: "hidden" not in request.GET}
    settings.MIDDLEWARE = ["debug_toolbar.middleware.DebugToolbarMiddleware"]
    make_products(12)
    build(Product)

    def request(view, get=None, url="/"):
        urls = ModuleType("urls")
        urls.urlpatterns = [path("", view), path("__debug__/", include("debug_toolbar.urls"))]
        settings.ROOT_URLCONF = urls
        response = (get or Client().get)(url)
        if not (shown := re.search(r'data-request-id="(\w+)"', response.text)):
            return response, None
        query = {"request_id": shown[1], "panel_id": "RedisIndexPanel"}
        return response, Client().get("/__debug__/render_panel/", query).json()["content"]

    return request


def rows(panel):
    return [" ".join(unescape(strip_tags(row)).split()) for row in panel.split("<tr>")[2:]]


def test_lists_each_read_with_its_plan_or_its_reason_and_the_index_to_add(visit):
    def view(request):
        Product.objects.redis_required().filter(sku="A-1").count()
        Product.objects.filter(stock=1).count()
        Product.objects.redis_filter(stock=3).count()
        return HttpResponse(PAGE)

    response, panel = visit(view)
    served, fallen_back = rows(panel)
    assert re.match(r'store.Product Redis indexes [\d.]+ .*UniqueIndex\("sku"\)', served)
    assert re.match(r"store.Product SQL \(no-index\) [\d.]+ .*finds rows by 'stock'", fallen_back)
    assert 'Add SortedIndex("stock")' in fallen_back
    assert re.search(r"WHERE .*stock. = 3", fallen_back)
    assert "Product.objects.redis_filter(stock=3).count()" in fallen_back
    assert "pipeline.py" not in panel
    assert "Redis indexes: 1, SQL: 1 in" in response.text
    assert "Redis index: Redis indexes: 1, SQL: 1" in response["Server-Timing"]


def test_an_async_view(visit):
    async def view(request):
        await Product.objects.redis_required().aget(sku="A-1")
        await Product.objects.redis_filter(stock=3).acount()
        return HttpResponse(PAGE)

    _, panel = visit(view, async_to_sync(AsyncClient().get))
    assert [row.split()[1] for row in rows(panel)] == ["Redis", "SQL"]


def test_values_and_template_lines_are_escaped(visit):
    def view(request):
        template = Engine(debug=True).from_string("<i>{{ rows.count }}</i>")
        template.render(Context({"rows": Product.objects.redis_filter(sku="<i>value</i>")}))
        return HttpResponse(PAGE)

    _, panel = visit(view)
    assert "<i>" not in panel
    assert "&lt;i&gt;value&lt;/i&gt;" in panel
    assert "&lt;i&gt;{{ rows.count }}" in panel


def test_leaves_out_the_reads_of_other_threads(visit):
    def elsewhere():
        try:
            return Product.objects.redis_filter().count()
        finally:
            connections.close_all()

    def view(request):
        with ThreadPoolExecutor() as pool:
            assert pool.submit(elsewhere).result() == 12
        return HttpResponse(PAGE)

    assert "made no read" in visit(view)[1]


def test_counts_the_reads_that_it_does_not_list(visit, monkeypatch):
    monkeypatch.setattr(panels, "_MAX_LISTED", 2)

    def view(request):
        for _ in range(5):
            Product.objects.redis_required().filter(pk__in=[]).count()
        return HttpResponse(PAGE)

    response, panel = visit(view)
    assert [("No row can match." in row) for row in rows(panel)] == [True, True]
    assert "3 more reads are not listed." in panel
    assert ">SQL: 0 in" in response.text


def test_listens_only_while_the_toolbar_is_shown(visit):
    listening = []

    def view(request):
        listening.append(bool(signals.read_served.receivers))
        return HttpResponse(PAGE)

    visit(view)
    visit(view, url="/?hidden")
    assert listening == [True, False]


def test_a_count_and_a_ranking_show_their_own_sql(visit):
    def view(request):
        Product.objects.redis_required().filter(color="red").count()
        Product.objects.redis_required().redis_top("category", 3)
        return HttpResponse(PAGE)

    count, ranking = rows(visit(view)[1])
    assert "SELECT COUNT(*)" in count and "GROUP BY" in ranking


def test_an_empty_range_is_not_credited_to_a_redis_that_is_away(visit, configure):
    with Redis() as server:
        configure(URL=server.url, CLUSTER=False, MAX_LAG=600)
        build(Product)
        Product.objects.redis_filter().count()

    def view(request):
        assert not list(Product.objects.redis_filter(price__gt=5, price__lt=2))
        return HttpResponse(PAGE)

    response, panel = visit(view)
    assert rows(panel)[0].startswith("store.Product nothing was asked") and ">SQL: 0 in" in response.text


@pytest.mark.parametrize("is_async", [False, True])
def test_a_scope_on_two_databases_and_a_cache_group(visit, long_lease, is_async):
    make_products(3, "other")
    build(Product, using="other")
    group = CacheGroup("panel")

    def read(request):
        with read_scope():
            for alias in ("default", "default", "other"):
                Product.objects.using(alias).filter(color="red").count()
        assert [group.get_or_set((), "key", lambda: 1) for _ in range(2)] == [1, 1]
        return HttpResponse(PAGE)

    async def aread(request):
        return await sync_to_async(read)(request)

    response, panel = visit(aread, async_to_sync(AsyncClient().get)) if is_async else visit(read)
    assert [re.split(r" \d+\.\d\d", row)[0] for row in rows(panel)] == [
        "store.Product Redis indexes",
        "store.Product local cache",
        "store.Product (other) Redis indexes",
        "CacheGroup('panel') cache group: miss",
        "CacheGroup('panel') cache group: hit",
    ]
    assert "The local cache of this process holds" in panel
    assert "local cache: 1, Redis indexes: 2, SQL: 0, cache groups: 2" in response.text


@pytest.mark.parametrize("position", [0, 1])
def test_tells_what_the_page_cache_did(visit, settings, configure, position):
    ours = [FIRST, LAST]
    ours.insert(position, *settings.MIDDLEWARE)
    settings.MIDDLEWARE = ours
    configure(PATHS={"/": {"cache": 60}}, RELEASE="one")

    def view(request):
        return HttpResponse(PAGE, headers={"Cache-Control": request.GET.get("control", "")})

    panels = [visit(view)[1] for _ in range(3)]
    assert ("So far nothing" if position else "has stored it") in panels[1]
    assert "has served this page" in panels[2]
    assert "Its Cache-Control says private." in visit(view, url="/?control=private")[1]


def get_for(is_async):
    return async_to_sync(AsyncClient().get) if is_async else None


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("kind", ["sync", "sync under ASGI", "async"])
def test_behind_the_middleware_each_stack_ends_in_the_line_that_read(visit, settings, position, kind):
    settings.MIDDLEWARE = [*[FIRST] * position, *settings.MIDDLEWARE, *[FIRST] * (1 - position)]

    def view(request):
        Product.objects.filter(sku="A-1").count()
        CacheGroup("stack").get_or_set((), "key", lambda: Product.objects.filter(stock=3).count())
        return HttpResponse(PAGE)

    async def aview(request):
        await Product.objects.filter(sku="A-1").acount()
        return await sync_to_async(view)(request)

    _, panel = visit(aview if kind == "async" else view, get_for(kind != "sync"))
    found = rows(panel)
    if kind == "async":
        assert 'await Product.objects.filter(sku="A-1").acount()' in found.pop(0)
    first, group, inner = found
    assert first.endswith('Product.objects.filter(sku="A-1").count()')
    assert "in view(" in group and "in view(" in inner and "in <lambda>(" in inner
    assert f"{Path(panels.__file__).parent}/" not in panel and "dispatcher.py" not in panel


@pytest.mark.parametrize("is_async", [False, True])
def test_a_cache_group_is_listed_while_redis_is_away(visit, own_redis, is_async):
    group = CacheGroup("away")
    own_redis.kill()

    def view(request):
        assert (group.get((), "key"), group.get_or_set((), "key", lambda: 1)) == (None, 1)
        return HttpResponse(PAGE)

    async def aview(request):
        assert (await group.aget((), "key"), await group.aget_or_set((), "key", lambda: 1)) == (None, 1)
        return HttpResponse(PAGE)

    listed = rows(visit(aview if is_async else view, get_for(is_async))[1])
    assert [("cache group: bypassed" in row, "ConnectionError" in row) for row in listed] == [
        (True, True)
    ] * 2


def test_a_served_read_shows_why_the_indexes_refused_as_text(visit):
    def view(request):
        told = {"plan": "take it", "reason": "No <i>index</i>.", "hint": "Run `reindex`."}
        signals.read_served.send(Product, using="default", source="memory", duration=0, sql=str, **told)
        return HttpResponse(PAGE)

    _, panel = visit(view)
    assert "local cache 0.00 take it Why the Redis indexes did not answer: No <i>index</i>." in rows(panel)[0]
    assert "<i>" not in panel and "Run <code>reindex</code>." in panel


@pytest.mark.slow
def test_raw_is_served_and_listed_beside_the_toolbars_own_sql_panel():
    """In a process of its own, since that panel patches the connections for good."""
    make_products(12)
    build(Product)
    output = child(
        """
        import types
        from django.conf import settings
        from django.http import HttpResponse
        from django.test import Client, override_settings
        from django.urls import include, path
        from tests.apps.store.models import Product

        def view(request):
            for _ in range(4):
                assert len(list(Product.objects.raw("SELECT id FROM store_product"))) == 12
            return HttpResponse("<html><body></body></html>")

        settings.DEBUG_TOOLBAR_PANELS = [
            "debug_toolbar.panels.sql.SQLPanel",
            "django_redis_index.panels.RedisIndexPanel",
        ]
        urls = types.ModuleType("urls")
        with override_settings(
            INSTALLED_APPS=[*settings.INSTALLED_APPS, "debug_toolbar"],
            DEBUG_TOOLBAR_CONFIG={"SHOW_TOOLBAR_CALLBACK": lambda request: True},
            MIDDLEWARE=[
                "django_redis_index.middleware.ReadScopeMiddleware",
                "debug_toolbar.middleware.DebugToolbarMiddleware",
            ],
            REDIS_INDEX=settings.REDIS_INDEX | {"MAX_LAG": 600},
            ROOT_URLCONF=urls,
            ALLOWED_HOSTS=["testserver"],
        ):
            urls.urlpatterns = [path("", view), path("__debug__/", include("debug_toolbar.urls"))]
            print(*(Client().get("/")["Server-Timing"] for _ in range(2)), sep="\\n")
        """
    )
    first, second = output.splitlines()
    assert re.search(r"SQL (\d) quer", first)[1] == re.search(r"SQL: (\d)", first)[1] != "0"
    assert "SQL 0 queries" in second and "local cache: 4, SQL: 0" in second
