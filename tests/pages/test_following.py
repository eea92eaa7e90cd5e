"""A page is served until a read that made it would answer differently."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, connections
from django.db.models import F
from django.http import HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.test import AsyncClient
from django.test.utils import CaptureQueriesContext

from django_redis_index import CacheGroup, _process, sql_only
from django_redis_index.store import cached_pages
from example_project.servers import Redis
from tests.apps.press.models import Account, Author, Book, Shop
from tests.support import eventually, expire_lease, mirror_of, outside, redis_client
from tests.support.group_cases import closing_connections
from tests.support.pages import before_view, outcome, title_of_first_book
from tests.support.press import mirrored
from tests.support.staging import stopped


def shown(response):
    return outcome(response), response.text


def retitle(pk, title):
    Book.objects.filter(pk=pk).update(title=title)


def test_a_page_is_stored_at_its_second_miss(site):
    site.serve(title_of_first_book)
    statuses = [site.get()["Cache-Status"] for _ in range(3)]
    assert statuses == [
        "redis-index; fwd=miss; detail=first-miss",
        "redis-index; fwd=miss; stored",
        "redis-index; hit; ttl=599",
    ]
    assert site.renders == 2


@pytest.mark.single_redis
@pytest.mark.parametrize("atomic", [False, True])
def test_a_hit_is_one_round_trip_and_no_statement(site, round_trips, statements, monkeypatch, atomic):
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", atomic)
    site.serve(
        lambda request: HttpResponse([request.headers.get("X-A"), *Book.objects.get(pk=2).authors.all()])
    )
    site.store()
    round_trips.clear(), statements.clear()
    with CaptureQueriesContext(connection) as queries:
        assert outcome(site.get()) == "hit"
    assert (round_trips, statements, list(queries)) == ([["page_get", "versions"]], [], [])


@pytest.mark.parametrize(
    "write",
    [
        lambda: retitle(1, "new"),
        lambda: Book.objects.filter(title__startswith="book").update(title="new"),
        lambda: Book(pk=1, title="new", publisher_id=1).save(),
        lambda: connection.cursor().execute("UPDATE press_book SET title = 'new'"),
    ],
)
def test_a_write_through_django_shows_at_once(site, write):
    site.serve(title_of_first_book)
    site.store()
    write()
    response = site.get()
    assert (response["Cache-Status"], response.text) == ("redis-index; fwd=stale; stored", "new")
    assert shown(site.get()) == ("hit", "new")


def test_a_write_by_another_program_shows_once_the_lease_has_run_out(site):
    site.serve(title_of_first_book)
    site.store()
    outside("UPDATE press_book SET title = 'new' WHERE id = 1")
    assert shown(site.get()) == ("hit", "book 1")
    expire_lease(Book)
    assert shown(site.get()) == ("stored", "new")


@pytest.mark.redis_index(MAX_LAG=0.3)
def test_hits_alone_keep_the_leases_fresh(site):
    site.serve(title_of_first_book)
    site.store()
    outside("UPDATE press_book SET title = 'new' WHERE id = 1")
    time.sleep(0.3)
    assert site.get().text == "new"


@pytest.mark.redis_index(MAX_LAG=2)
def test_a_hit_renews_a_lease_that_is_mostly_spent(site):
    def age():
        return mirror_of(Book).store.look()[0].lease_age

    site.serve(title_of_first_book)
    expire_lease(Book), site.store()
    time.sleep(max(0, 1.55 - age()))
    assert (outcome(site.get()), age() < 1.5) == ("hit", True)


def test_a_write_to_another_row_needs_no_render_and_keeps_the_timeout(site):
    site.serve(title_of_first_book)
    site.store()
    time.sleep(1.01)
    retitle(2, "new")
    assert site.get()["Cache-Status"].endswith("; detail=rechecked")
    again = site.get()
    assert (*shown(again), site.renders) == ("hit", "book 1", 2)
    assert int(again["Cache-Status"].rpartition("=")[2]) <= 598


def test_a_write_to_another_table_needs_no_check(site):
    site.serve(title_of_first_book)
    site.store()
    Shop.objects.update(name="new")
    assert outcome(site.get()) == "hit"


def test_another_process_serves_and_rechecks_the_page(site):
    site.serve(
        lambda request: HttpResponse(
            [request.COOKIES.get("a"), *Author.objects.filter(books=2).values_list("name")]
        )
    )
    text = site.store().text
    _process.reset()
    assert shown(site.get()) == ("hit", text)
    Author.objects.create(pk=99, name="new")
    _process.reset()
    assert shown(site.get()) == ("rechecked", text)


def test_a_page_that_has_tested_a_secret_stays_in_its_process(site):
    site.serve(
        lambda request: HttpResponse(headers={"X-Key": Account.objects.get(api_key=request.GET["k"]).api_key})
    )
    assert site.store("/?k=hush-1")["X-Key"] == "hush-1"
    with redis_client() as client:
        assert not any(b"hush" in each for key in page_hashes(client) for each in client.hvals(key))
    _process.reset()
    assert [outcome(site.get("/?k=hush-1")) for _ in range(2)] == ["stored", "hit"]


def test_the_timeout_ends_a_page(site, configure):
    configure(PATHS={"*": {"cache": 0.5}})
    site.serve(lambda request: HttpResponse(str(site.renders)))
    assert site.store().text == "2"
    time.sleep(0.5)
    assert shown(site.get()) == ("stored", "3")


def test_the_reads_of_a_template_count(site):
    template = engines["django"].from_string("{{ books.0.title }}")
    site.serve(lambda request: TemplateResponse(request, template, {"books": Book.objects.order_by("pk")}))
    site.store()
    retitle(1, "new")
    assert shown(site.get()) == ("stored", "new")


def test_a_page_that_is_gone_is_dropped(site):
    site.serve(
        lambda request: HttpResponse(status=200 if Shop.objects.filter(name="shop 1").exists() else 404)
    )
    site.store()
    Shop.objects.filter(pk=1).update(name="closed")
    assert [site.get()["Cache-Status"] for _ in range(2)] == [
        "redis-index; fwd=stale; detail=status",
        "redis-index; fwd=miss; detail=status",
    ]


def test_a_write_during_the_render_is_not_missed(site):
    @site.serve
    def view(request):
        title = Book.objects.get(pk=1).title
        if site.renders == 2:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(closing_connections, retitle, 1, "new").result()
        return HttpResponse(title)

    assert [shown(site.get()) for _ in range(3)][1:] == [("stored", "book 1"), ("stored", "new")]


def test_what_middleware_has_read_before_the_view_is_in_the_key(site):
    site.use(before_view(lambda request: setattr(request, "shop", Shop.objects.get(pk=1))))
    site.serve(lambda request: HttpResponse(request.shop.name))
    site.store()
    Shop.objects.filter(pk=2).update(name="other")
    assert outcome(site.get()) == "hit"
    Shop.objects.filter(pk=1).update(name="new")
    assert site.get().text == "new"


@pytest.mark.parametrize("follows", [False, True])
def test_a_cache_groups_value_in_the_page_counts(site, follows):
    group = CacheGroup("part", follow_reads=follows)
    site.serve(
        lambda request: HttpResponse(group.get_or_set((), "key", lambda: Book.objects.get(pk=1).title))
    )
    site.store()
    retitle(1, "new")
    assert shown(site.get()) == (("stored", "new") if follows else ("hit", "book 1"))
    retitle(1, "newer")
    group.expire()
    assert shown(site.get()) == ("stored", "newer")


@pytest.mark.parametrize(
    ("code", "work"),
    [
        ("write", lambda: Shop.objects.update(name=F("name"))),
        ("read", lambda: connection.cursor().execute("SELECT 1")),
        ("read", lambda: list(Book.objects.order_by("?")[:1])),
        ("sql-only", sql_only()(lambda: Book.objects.count())),
    ],
)
def test_a_page_whose_reads_cannot_be_followed_is_rendered_each_time(site, code, work):
    site.serve(lambda request: HttpResponse(str(work())))
    assert site.refusal() == code


@pytest.mark.parametrize(
    "work", [lambda: Shop.objects.update(name=F("name")), lambda: connection.cursor().execute("SELECT 1")]
)
def test_a_write_or_raw_sql_before_the_view_bypasses_the_cache_unless_it_comes_before_the_scope(site, work):
    middleware = before_view(lambda request: work() and None)
    site.serve(title_of_first_book)
    site.use(middleware)
    assert site.refusal() in ("write", "read")
    site.use(before=[middleware])
    site.store()


def test_a_request_under_sql_only_gets_no_stored_page(site):
    site.serve(title_of_first_book)
    site.store()
    with sql_only():
        assert (outcome(site.get()), site.renders) == ("sql-only", 3)


def test_a_request_that_a_view_makes_of_its_own_site_counts_as_part_of_it(site):
    site.serve(
        lambda request: (
            title_of_first_book(request) if request.GET else HttpResponse(site.get("/?inner=1").content)
        )
    )
    site.store("/?inner=1"), site.store()
    retitle(1, "new")
    assert site.get().text == "new"


def test_under_asgi(site):
    @site.serve
    async def view(request):
        return HttpResponse((await Book.objects.aget(pk=1)).title + request.headers.get("X-A", ""))

    def get(**headers):
        return shown(async_to_sync(AsyncClient().get)("/", headers=headers))

    assert [get() for _ in range(3)] == [(each, "book 1") for each in ("first-miss", "stored", "hit")]
    assert get(x_a="!") == ("first-miss", "book 1!")
    retitle(2, "new")
    assert get() == ("rechecked", "book 1")
    retitle(1, "new")
    assert get() == ("stored", "new")


def test_under_asgi_a_queryset_on_the_response_only_keeps_it_out(site):
    @site.serve
    async def view(request):
        response = HttpResponse("page")
        response.books = Book.objects.all()
        return response

    assert shown(async_to_sync(AsyncClient().get)("/")) == ("read", "page")


@pytest.fixture
def waiters(waiters, monkeypatch):
    """No turn runs out during the test."""
    monkeypatch.setattr(cached_pages, "TURN_SECONDS", 60)
    return waiters


@pytest.mark.parametrize("stale", [False, True])
def test_of_many_who_miss_together_one_renders(site, waiters, stale):
    crowd = Event()

    @site.serve
    def view(request):
        if crowd.is_set():
            eventually(lambda: len(waiters) == 5)
        return title_of_first_book(request)

    if stale:
        site.store()
    retitle(1, "new")
    renders = site.renders
    crowd.set()
    with ThreadPoolExecutor(6) as pool:
        responses = list(pool.map(closing_connections, [site.get] * 6))
    assert sorted(map(shown, responses)) == [("hit", "new")] * 5 + [("stored", "new")]
    assert site.renders == renders + 1


def test_a_page_that_was_replaced_before_our_turn_is_not_rendered_again(site):
    site.serve(title_of_first_book)
    site.store(), retitle(1, "new")
    with stopped(site.get, before="page_turn"):
        site.get()
    assert site.renders == 3


def test_nobody_waits_for_a_page_that_could_not_be_stored(site, waiters):
    @site.serve
    def view(request):
        if site.renders > 1:
            eventually(lambda: site.renders == 3)
        return HttpResponse(status=404)

    site.get()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(closing_connections, [site.get] * 2))
    assert (site.renders, waiters) == (3, set())


def test_a_render_that_raises_ends_its_turn(site, waiters, settings):
    settings.DEBUG_PROPAGATE_EXCEPTIONS = True
    site.serve(lambda request: HttpResponse(str(1 / (site.renders - 1))))
    with pytest.raises(ZeroDivisionError):
        site.get()
    assert (site.get().text, waiters) == ("1.0", set())


def test_each_release_has_its_own_pages(site, configure):
    site.serve(lambda request: HttpResponse(site.settings.REDIS_INDEX["RELEASE"]))
    site.store()
    configure(RELEASE="two")
    assert site.store().text == "two"
    configure(RELEASE="one")
    assert shown(site.get()) == ("hit", "one")


def page_hashes(client):
    return [key for key in client.scan_iter("dri:{pages:*") if key.endswith((b"newer", b"older"))]


def test_an_entry_that_the_sites_key_has_not_signed_is_a_miss(site):
    site.serve(lambda request: HttpResponse(headers={"X-A": "honest"}))
    site.store()
    with redis_client() as client:
        for key in page_hashes(client):
            client.hset(
                key,
                mapping={
                    name: each.replace(b"honest", b"forged") for name, each in client.hgetall(key).items()
                },
            )
    response = site.get()
    assert (outcome(response), response["X-A"]) == ("stored", "honest")


def test_query_strings_stay_within_the_budget_and_single_visits_displace_nothing(site, configure):
    configure(PAGE_BYTES=200_000)
    site.serve(lambda request: HttpResponse(request.GET.urlencode()))
    site.store()
    for number in range(300):
        site.get(f"/?x={number}")
    assert outcome(site.get()) == "hit"
    for number in range(1200):
        site.get(f"/?y={number // 2}")
    with redis_client() as client:
        stored = sum(len(each) for key in page_hashes(client) for each in client.hvals(key))
    assert 20_000 < stored < cached_pages.usage() <= 200_000


def test_a_page_past_the_size_limit_is_not_stored(site, configure):
    configure(PAGE_BYTES=100_000)
    site.serve(lambda request: HttpResponse(" ".join(str(each**7) for each in range(1000))))
    assert site.refusal() == "size"


@pytest.mark.slow
def test_with_redis_full_or_away_pages_render_as_usual(site, configure):
    site.serve(title_of_first_book)
    with Redis() as server, server.client() as client:
        configure(URL=server.url, CLUSTER=False)
        with mirrored():
            site.store()
            for share in (1.1, 0.5):
                client.config_set("maxmemory", int(client.info("memory")["used_memory"] * share))
                assert shown(site.get()) == ("hit", "book 1")
                assert shown([site.get(f"/?{share}") for _ in range(3)][-1]) == ("full", "book 1")
            retitle(1, "new")
            assert site.get().text == "new"
            server.stop()
            assert shown(site.get()) == ("redis-away", "new")
