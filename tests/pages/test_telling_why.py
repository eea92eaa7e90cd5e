"""The signal, the adviser and the system checks of the page cache."""

import pytest
from django.core import checks
from django.db import connection
from django.http import HttpResponse
from django.urls import path

from django_redis_index import CacheGroup, _process, signals
from django_redis_index.sync import removal, tally
from tests.apps.press.models import Account, Book
from tests.support import redis_client
from tests.support.admin_site import STATUS, open_site, staff, text
from tests.support.operating import run
from tests.support.pages import FIRST, LAST, USUAL, outcome, title_of_first_book


def with_cookie(request):
    response = HttpResponse()
    response.set_cookie("seen", "1")
    return response


urlpatterns = [
    path("book/", title_of_first_book),
    path("track/<int:pk>/", lambda request, pk: with_cookie(request)),
]


@pytest.fixture
def traffic(site, settings):
    settings.ROOT_URLCONF = __name__
    tally.counters.clear()
    site.store("/book/")
    for number in range(4):
        site.get(f"/track/{number}/?hush={number}")
        site.get("/book/", cookies={"sessionid": "x"})
    site.get("/nowhere/")
    tally.flush()


def test_the_signal_gives_the_outcome_and_the_reason(site):
    told = []

    def note(request, route, outcome, code, reason, hint, duration, **details):
        told.append((request.path, outcome, code, reason))
        assert 0 < duration < 60

    site.serve(title_of_first_book)
    signals.page_answered.connect(note)
    try:
        site.store(), site.get(headers={"Authorization": "Basic x"})
    finally:
        signals.page_answered.disconnect(note)
    assert told == [
        ("/", "not-stored", "first-miss", "A page is stored at its second miss."),
        ("/", "stored", "", ""),
        ("/", "hit", "", ""),
        ("/", "bypassed", "authorization", "The request has an Authorization header."),
    ]


def test_a_receiver_that_raises_harms_no_page(site, caplog):
    def broken(**details):
        raise RuntimeError("broken receiver")

    site.serve(title_of_first_book)
    signals.page_answered.connect(broken)
    try:
        assert site.store().text == "book 1"
    finally:
        signals.page_answered.disconnect(broken)
    assert "broken receiver" in caplog.text


def test_cache_status_keeps_what_another_cache_has_said(site):
    site.serve(lambda request: HttpResponse(headers={"Cache-Status": "origin; hit"}))
    assert site.store()["Cache-Status"] == "origin; hit, redis-index; hit; ttl=599"


def test_the_adviser_lists_the_busiest_routes_that_were_not_stored(traffic):
    found = run("redis_index_advise", "--json").json()
    assert found["pages"] == {"hit": 1, "rechecked": 0, "stored": 1, "not-stored": 5, "bypassed": 4}
    ((route, requests, code),) = [
        (each["route"], each["requests"], each["code"]) for each in found["unstored"]
    ]
    assert (route, requests, code) == ("track/<int:pk>/", 4, "cookie")
    said = run("redis_index_advise").output
    assert "11 pages in the last day" in said and "1. Let the page cache store /track/<int:pk>/" in said
    with redis_client() as client:
        assert not any("hush" in str(client.hgetall(key)) for key in client.scan_iter("*tally*"))


def test_the_adviser_names_what_keeps_requests_from_meeting(site):
    site.serve(lambda request: HttpResponse(request.headers["X-Request-Id"]))
    for number in range(6):
        site.get(headers={"X-Request-Id": str(number)})
    tally.flush()
    assert (
        "must agree in headers['x-request-id']."
        in run("redis_index_advise", "--json").json()["unstored"][0]["reason"]
    )


def test_the_adviser_tells_of_a_page_that_stays_in_its_process(site):
    site.serve(lambda request: HttpResponse(Account.objects.get(api_key="hush-1").pk))
    site.get(), _process.reset()
    assert site.get()["Cache-Status"] == "redis-index; fwd=miss; stored"
    tally.flush(), _process.reset()
    assert site.get()["Cache-Status"] == "redis-index; fwd=miss; stored"
    reasons = {
        each["code"]: each["reason"] for each in run("redis_index_advise", "--json").json()["unstored"]
    }
    assert "a read of press.Account tests a secret" in reasons["in-process"]


@pytest.mark.parametrize("code", ["read", "nested"])
@pytest.mark.parametrize("of_the_database", [False, True])
def test_the_tally_keeps_no_reason_that_may_quote_a_server(site, monkeypatch, code, of_the_database):
    def read():
        if not of_the_database:
            return Book.objects.filter(pk=1).order_by("?").first().title
        with monkeypatch.context() as patched:
            patched.setitem(connection.settings_dict, "HOST", "elsewhere")
            return Book.objects.get(pk=1).title

    def note(reason, **details):
        told.append(reason)

    told, group = [], CacheGroup("part", follow_reads=True)
    site.serve(lambda request: HttpResponse(read() if code == "read" else group.get_or_set((), "key", read)))
    tally.counters.clear()
    signals.page_answered.connect(note)
    try:
        assert outcome(site.get()) == code
    finally:
        signals.page_answered.disconnect(note)
    tally.flush()
    (listed,) = run("redis_index_advise", "--json").json()["unstored"]
    assert ("have changed since it connected" in told[0]) == of_the_database
    assert listed["reason"] == ("Redis or a mirror was not ready." if of_the_database else told[0])


def test_the_admin_lists_them_too(traffic, settings):
    open_site(settings)
    page = text(staff("view_mirrors").get(f"{STATUS}advice/"))
    assert "Served from it: 1" in page and "4 requests for /track/&lt;int:pk&gt;/" in page


def test_the_uninstall_removes_the_pages(traffic):
    for each in removal.shared():
        each.run()
    with redis_client() as client:
        assert [*client.scan_iter("*{pages:*"), *client.scan_iter("*{tally}*")] == []


CACHED = {"*": {"cache": 60}}


@pytest.mark.parametrize(
    ("paths", "middleware", "expected", "words"),
    [
        (CACHED | {"/book/": None, "/track/*": {"post": True}}, [FIRST, *USUAL, LAST], "", ""),
        ({"^/book/$": {}}, [FIRST], "E008", 'Write it as "*"'),
        ({"book/": {}}, [FIRST], "E008", 'Write it as "*"'),
        ({"*": 60}, [FIRST], "E008", "a dict of options"),
        ({"*": {"cahce": 60}}, [FIRST], "E008", "unknown option 'cahce'"),
        ({"*": {"cache": True}}, [FIRST], "E008", "seconds"),
        ({"*": {"cache": 0}}, [FIRST], "E008", "leave that option out"),
        ({"*": {"post": 1}}, [FIRST], "E008", "True or False"),
        (CACHED, [LAST], "E011", "needs ReadScopeMiddleware"),
        (CACHED, [FIRST, LAST, *USUAL], "E011", "would skip django.contrib.sessions"),
        (CACHED, [LAST, FIRST], "E011", "at the end"),
        (CACHED, [FIRST], "W022", "no middleware caches pages"),
        ({"*": None}, [], "W022", "no middleware opens scopes"),
        (CACHED, [FIRST, *USUAL, FIRST, LAST], "W022", "more than once"),
        ({}, [FIRST, LAST], "W022", "no path asks for it"),
        (CACHED, [USUAL[0], FIRST, LAST], "W023", "SessionMiddleware"),
        ({"/book": None}, [FIRST], "W024", 'Did you mean "/book/"?'),
        ({"/track/": None}, [FIRST], "W024", '"/track/*"'),
        ({"/book/?page=*": None}, [FIRST], "W024", "query string"),
    ],
)
def test_system_checks(settings, configure, paths, middleware, expected, words):
    settings.ROOT_URLCONF, settings.MIDDLEWARE = __name__, middleware
    configure(PATHS=paths)
    found = [each for each in checks.run_checks(tags=["caches", "urls"]) if "redis_index" in each.id]
    assert [each.id.rpartition(".")[2] for each in found] == [expected] * bool(expected)
    assert all(words in f"{each.msg} {each.hint}" for each in found)


def test_no_page_is_served_past_a_later_middleware(site, settings):
    site.serve(title_of_first_book)
    site.store()
    settings.MIDDLEWARE = [FIRST, LAST, *USUAL]
    assert outcome(site.get()) == "order"
