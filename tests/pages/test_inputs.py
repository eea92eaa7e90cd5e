"""A page is only for requests that agree in its address, and in all that was read of them."""

# ruff: noqa: F811

import copy
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum
from itertools import count
from types import ModuleType
from uuid import uuid4

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.http import HttpResponse, JsonResponse
from django.urls import path
from django.utils import timezone, translation
from django.utils.cache import patch_vary_headers
from django.utils.functional import SimpleLazyObject
from django.views.decorators.vary import vary_on_cookie, vary_on_headers

from django_redis_index.pages import lookup
from django_redis_index.store import cached_pages
from tests.apps.press.models import Shop
from tests.support.pages import after_view, before_view, facts, html, on_both_servers, outcome
from tests.support.pages import empty_site as site  # noqa: F401

LOCALE = "django.middleware.locale.LocaleMiddleware"
Names = Enum("Names", {"KEY": "HTTP_X_KEY"}, type=str)


def showing(read):
    return lambda request: HttpResponse(repr(read(request)))


def with_key(value):
    return {"headers": {"x-key": value}, "cookies": {"key": value}}


def keeping(read, name="kept"):
    """A middleware that leaves something on the request."""
    return before_view(lambda request: setattr(request, name, read(request)))


def is_removed(request):
    with suppress(KeyError):
        del request.META["HTTP_X_KEY"]
        return True


def in_a_thread(request):
    with ThreadPoolExecutor() as pool:
        return pool.submit(request.META.get, "HTTP_X_KEY").result()


@on_both_servers
def test_each_address_has_its_own_page(site, settings):
    settings.USE_X_FORWARDED_HOST = True
    site.serve(showing(lambda request: (request.build_absolute_uri(), request.GET.dict())))
    others = [{"url": each} for each in ("/a", "/A", "/?a=1&b=2", "/?b=2&a=1", "/a%3Fb", "/a?b")]
    site.keeps_apart({}, {"secure": True}, {"headers": {"x-forwarded-host": "b.example"}}, *others)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("scheme", {"secure": True}),
        ("host", {"HTTP_HOST": "b.example"}),
        ("query", {"url": "/?a=1"}),
        ("script", {"SCRIPT_NAME": "/shop"}),
        ("charset", {"CONTENT_TYPE": "text/plain; charset=latin-1"}),
    ],
)
def test_the_address_counts_though_it_was_read_before_we_watched(site, name, other):
    site.use(before=[keeping(lambda request: [request.build_absolute_uri("/"), request.path, request.GET])])
    site.settings.MIDDLEWARE = [each for each in site.settings.MIDDLEWARE if "common" not in each]
    site.serve(showing(lambda request: repr(request.kept)[::-1]))  # or it would count for being shown
    first = {"url": "/?a=%E9", "HTTP_HOST": "a.example"}
    site.keeps_apart(first, first | other)


def test_a_host_that_is_not_allowed_gets_no_page(site, settings):
    settings.ALLOWED_HOSTS = ["a.example"]
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if "common" not in each]
    site.serve(showing(lambda request: 1))
    assert site.refusal() == "inputs"


def test_each_site_and_each_urlconf_has_its_own_pages(site, settings):
    def choose(request):
        if "other" in request.COOKIES:
            request.urlconf = urls

    urls = ModuleType("other")
    urls.urlpatterns = [path("", showing(lambda request: "other"))]
    site.use(before=[before_view(choose)])
    site.serve(showing(lambda request: getattr(settings, "SITE_ID", None)))
    site.keeps_apart({}, {"cookies": {"other": "1"}})
    settings.SITE_ID = 2
    assert site.get().text == "2"


@on_both_servers
@pytest.mark.parametrize("place", ["outer", "before"])
def test_each_language_has_one_page_however_it_was_asked_for(site, place):
    site.use(**{place: [LOCALE]})
    site.serve(showing(lambda request: translation.gettext("Monday")))
    site.keeps_apart({}, {"headers": {"accept-language": "de"}}, {"cookies": {"django_language": "fr"}})
    response = site.get(headers={"accept-language": "fr,de;q=0.5"})
    assert (outcome(response), response.text) == ("hit", "'lundi'")


def test_i18n_patterns(site, settings):
    site.use(outer=[LOCALE])
    settings.ROOT_URLCONF = urls = ModuleType("urls")
    urls.urlpatterns = i18n_patterns(path("", showing(lambda request: translation.gettext("Monday"))))
    site.keeps_apart({"url": "/de/"}, {"url": "/fr/", "headers": {"accept-language": "de"}})
    assert site.get(headers={"accept-language": "fr"})["Location"] == "/fr/"


@pytest.mark.parametrize(
    ("activate", "read", "values"),
    [
        (translation.activate, translation.get_language, ["de", "fr"]),
        (timezone.activate, timezone.get_current_timezone_name, ["Asia/Tokyo", "Europe/Paris"]),
    ],
    ids=["language", "zone"],
)
def test_what_is_active_counts_whoever_has_chosen_it(site, activate, read, values):
    site.use(before=[before_view(lambda request: activate(request.headers["X-Key"]))])
    site.serve(showing(lambda request: read()))
    site.keeps_apart(*map(with_key, values))


READS = {
    "get": lambda request: request.META.get("HTTP_X_KEY"),
    "item": lambda request: html(request, "{{ request.META.HTTP_X_KEY }}").text,
    "pop": lambda request: request.META.pop("HTTP_X_KEY", None),
    "setdefault": lambda request: request.META.setdefault("HTTP_X_KEY", "b"),
    "contains": lambda request: "HTTP_X_KEY" in request.META,
    "del": is_removed,
    "enum": lambda request: request.META.get(Names.KEY),
    "environ": lambda request: request.environ.get("HTTP_X_KEY"),
    "header": lambda request: request.headers.get("x_KEY"),
    "has_header": lambda request: "X-Key" in request.headers,
    "cookie": lambda request: request.COOKIES.get("key"),
    "copied": lambda request: copy.copy(request).COOKIES.get("key"),
    "thread": in_a_thread,
}


@pytest.mark.parametrize("name", READS)
def test_what_the_view_reads_counts_and_so_does_its_absence(site, name):
    site.serve(showing(READS[name]))
    site.keeps_apart({}, with_key("a"))


@on_both_servers
@pytest.mark.parametrize("name", ["get", "header", "cookie"])
@pytest.mark.parametrize("reader", ["view", "middleware", "lazy"])
def test_each_value_has_its_own_page(site, name, reader):
    read = READS[name]
    if reader == "middleware":
        site.use(keeping(lambda request: [read(request)]))
    elif reader == "lazy":
        site.use(before=[keeping(lambda request: SimpleLazyObject(lambda: [read(request)]))])
    site.serve(showing(read if reader == "view" else lambda request: request.kept[0]))
    site.keeps_apart(with_key("a"), with_key("absent"), with_key(""), {})


def test_an_input_that_only_some_renders_read_counts_for_them(site):
    site.serve(showing(lambda request: request.headers.get("X-Key") and request.COOKIES.get("name")))
    named = [{"headers": {"x-key": "a"}, "cookies": {"name": each}} for each in ("ruth", "sam")]
    site.keeps_apart({}, *named)
    site.store()
    assert [outcome(site.get(**each)) for each in ({}, *named)] == ["hit"] * 3


def test_headers_that_were_parsed_before_we_watched_count(site):
    def parse(request):
        request.accepts("text/html")
        request.META["HTTP_ACCEPT"] = "changed"

    site.use(before=[before_view(parse)])
    site.serve(showing(lambda request: request.accepts("text/html")))
    site.keeps_apart({"headers": {"accept": "text/html"}}, {"headers": {"accept": "image/png"}})


def test_a_view_that_asks_for_the_language_itself_varies_by_its_header(site):
    site.serve(showing(translation.get_language_from_request))
    site.keeps_apart({"headers": {"accept-language": "de"}}, {"headers": {"accept-language": "fr"}})


@on_both_servers
def test_what_nobody_reads_costs_nothing(site):
    site.serve(vary_on_cookie(lambda request: html(request, "{{ user }}")))
    site.store()
    other = {"cookies": {"_ga": "1", "csrftoken": "a" * 32}, "headers": {"user-agent": "b", "x-key": "c"}}
    response = site.get(**other)
    assert (outcome(response), facts(response)) == ("hit", facts(site.plain(**other)))


@pytest.mark.parametrize("by", ["view", "middleware"])
def test_the_headers_in_vary_count(site, by):
    vary = after_view(lambda request, response: patch_vary_headers(response, ["X-Key"]))
    site.use(*[vary] * (by == "middleware"), before=[keeping(READS["get"])])
    view = showing(lambda request: request.kept)
    site.serve(vary_on_headers("X-Key")(view) if by == "view" else view)
    site.keeps_apart(with_key("a"), with_key("b"))


WALKS = [list, len, repr, dict, copy.copy, copy.deepcopy, lambda given: given == {}, lambda given: {**given}]
WALKS += [lambda given: [*given.items()], lambda given: [*given.values()]]
OF_A_DICT = [json.dumps, reversed, lambda given: given | {}, lambda given: {} | given]
OF_A_DICT += [lambda given: given.copy(), lambda given: given.popitem(), lambda given: given != {}]


@pytest.mark.parametrize("source", ["COOKIES", "headers"])
def test_code_that_walks_over_them_all_is_not_stored(site, source):
    for walk in WALKS + OF_A_DICT * (source == "COOKIES"):
        site.serve(showing(lambda request: walk(getattr(request, source))))  # noqa: B023
        assert site.refusal(cookies={"a": "1"}) == "inputs", walk


@pytest.mark.parametrize(
    "work",
    [
        lambda request: [*request.META] and None,
        lambda request: request.META["wsgi.input"] and None,
        lambda request: request.COOKIES.get("two\nlines"),
        lambda request: setattr(request, "COOKIES", {}),
        lambda request: delattr(request, "headers"),
    ],
    ids=["all", "object", "lines", "replaced", "deleted"],
)
def test_middleware_whose_inputs_cannot_be_compared_keeps_pages_out_unless_it_comes_first(site, work):
    site.serve(showing(lambda request: 1))
    site.use(before_view(work))
    assert site.refusal() == "inputs"
    site.use(before=[before_view(lambda request: request.headers and work(request))])
    site.store()


@pytest.mark.parametrize("site", ["asgi"], indirect=True)
def test_the_raw_headers_of_asgi_cannot_be_compared(site):
    site.serve(showing(lambda request: request.scope["headers"]))
    assert site.refusal() == "inputs"


def test_a_page_with_too_many_inputs_is_not_stored(site):
    site.serve(showing(lambda request: [request.COOKIES.get(str(at)) for at in range(lookup.MAX_INPUTS + 1)]))
    assert site.refusal() == "inputs"


def test_a_lookup_gives_up_if_the_inputs_keep_changing(site, monkeypatch):
    names = (b"COOKIES %d" % at for at in count())
    monkeypatch.setattr(cached_pages, "found_in", lambda reply: cached_pages.OtherInputs(next(names)))
    site.serve(showing(lambda request: 1))
    assert site.refusal() == "changing"


SHOWN = {
    "text": lambda request: HttpResponse(request.kept),
    "html": lambda request: html(request, "{{ request.kept }}"),
    "script": lambda request: html(request, "{{ request.kept|escapejs }}"),
    "url": lambda request: html(request, "{{ request.kept|urlencode }}"),
    "json": lambda request: JsonResponse({"name": request.kept}),
}


@pytest.mark.parametrize("name", SHOWN)
def test_a_string_from_middleware_counts_if_the_page_shows_it(site, name):
    site.use(before=[keeping(lambda request: f"Zoë O'Brien {request.headers['X-Key']}")])
    site.serve(SHOWN[name])
    site.keeps_apart(with_key("a"), with_key("b"))


@pytest.mark.parametrize(
    "view",
    [
        lambda request: HttpResponse(str(request.id)),
        lambda request: HttpResponse(request.id.hex),
        lambda request: HttpResponse(headers={"X-Id": request.id}),
    ],
    ids=["body", "hex", "header"],
)
def test_a_requests_id_is_never_shown_to_another(site, view):
    site.use(keeping(lambda request: uuid4(), "id"))
    site.serve(view)
    assert len({facts(site.get()) for _ in range(4)}) == 4
    site.serve(showing(lambda request: 1))
    site.store("/other")


def test_a_row_from_middleware_that_is_not_watched_counts(site):
    site.use(before=[keeping(lambda request: Shop(pk=request.headers["X-Key"]), "tenant")])
    site.serve(showing(lambda request: request.tenant.pk))
    site.keeps_apart(with_key("1"), with_key("2"))


@on_both_servers
def test_the_request_gets_its_own_mappings_back_with_what_was_written(site):
    seen = []
    site.use(before=[after_view(lambda request, response: seen.append(request))])
    site.serve(showing(lambda request: request.META.update(HTTP_X_NEW="1")))
    site.get()
    (request,) = seen
    assert (type(request.META), type(request.COOKIES), request.headers["X-New"]) == (dict, dict, "1")


def test_a_lazy_tenant_that_a_router_is_the_first_to_ask_for_counts(site, settings):
    current = []

    class Router:
        def db_for_write(self, model, **hints):
            return current[-1]["database"] if current else None

    def choose(request):
        request.tenant = SimpleLazyObject(lambda: {"name": request.headers["X-Key"], "database": "default"})
        current.append(request.tenant)

    settings.DATABASE_ROUTERS = [Router()]
    site.use(before_view(choose))
    site.serve(lambda request: HttpResponse(request.tenant["name"]))
    site.keeps_apart({"headers": {"x-key": "a"}}, {"headers": {"x-key": "b"}})


def test_middleware_may_change_the_cookie_header_before_it_is_parsed(site):
    site.use(outer=[before_view(lambda request: request.META.update(HTTP_COOKIE="key=new"))])
    site.serve(lambda request: HttpResponse(request.COOKIES["key"]))
    assert site.get(cookies={"key": "old"}).text == site.plain(cookies={"key": "old"}).text == "new"


def test_a_row_that_a_router_is_the_first_to_ask_for_counts(site, settings):
    current = []

    class Router:
        def db_for_write(self, model, **hints):
            if current:
                bool(current.pop())

    def choose(request):
        request.shop = SimpleLazyObject(lambda: Shop.objects.get(pk=1))
        current[:] = [request.shop]

    settings.DATABASE_ROUTERS = [Router()]
    site.use(before_view(choose))
    site.serve(lambda request: HttpResponse(request.shop.name))
    Shop.objects.create(pk=1)
    site.store()
    Shop.objects.filter(pk=1).update(name="new")
    assert site.get().text == "new"


@pytest.mark.parametrize(("language", "expected"), [("en-us", "hit"), ("de", "cookie")])
def test_middleware_may_name_the_pages_own_language_in_a_cookie(site, language, expected):
    site.use(after_view(lambda request, response: response.set_cookie("django_language", language)))
    site.serve(lambda request: HttpResponse())
    response = [site.get() for _ in range(3)][-1]
    assert (outcome(response), response.cookies["django_language"].value) == (expected, language)
