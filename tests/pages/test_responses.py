"""Which responses are stored, and that a hit is what Django would have given."""

# ruff: noqa: F811

import gzip
from threading import Lock

import pytest
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.utils import translation
from django.utils.deprecation import MiddlewareMixin
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_exempt
from django.views.decorators.gzip import gzip_page
from django.views.decorators.http import etag

from django_redis_index.pages import lookup, responses
from tests.support.pages import after_view, facts, html, on_both_servers, outcome
from tests.support.pages import empty_site as site  # noqa: F401

LONG = "Hello " * 100


def long(request):
    return HttpResponse(LONG)


def changed(change):
    def view(request):
        change(response := long(request))
        return response

    return view


def header(name, value):
    return lambda response: response.__setitem__(name, value)


class Framed(HttpResponse):
    xframe_options_exempt = True


def in_german(request):
    translation.activate("de")
    return long(request)


VIEWS = {
    "plain": long,
    "empty": lambda request: HttpResponse(),
    "json": lambda request: JsonResponse({"é": 1}),
    "bytes": lambda request: HttpResponse(bytes(range(256)), "image/png"),
    "charset": lambda request: HttpResponse("é", "text/plain", charset="latin-1", reason="Fine"),
    "headers": changed(header("X-Name", "Zoë ☃")),
    "untyped": changed(lambda response: response.headers.pop("Content-Type")),
    "template": lambda request: TemplateResponse(
        request, engines["django"].from_string("{{ request.path }}")
    ),
    "user": lambda request: html(request, "{{ user }}"),
    "session": lambda request: HttpResponse(request.session.get("basket", "empty")),
    "decorated": xframe_options_exempt(long),
    "subclass": lambda request: Framed(),
    "language": in_german,
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_hit_is_what_django_gives(site, name):
    site.use(
        "django.middleware.locale.LocaleMiddleware", outer=["django.middleware.security.SecurityMiddleware"]
    )
    site.serve(VIEWS[name])
    assert "Cache-Control" not in site.faithful_hit()


@pytest.mark.parametrize("by", ["view", "middleware"])
@pytest.mark.parametrize(
    ("code", "change"),
    [
        ("status", lambda response: setattr(response, "status_code", 203)),
        ("cookie", lambda response: response.set_cookie("id", "1")),
        ("cookie", header("set-cookie", "id=1")),
        ("cache-control", header("Cache-Control", "Private")),
        ("cache-control", header("Cache-Control", "max-age=9, no-store")),
        ("cache-control", header("Cache-Control", "no-cache")),
        ("cache-control", header("Cache-Control", "max-age=0")),
        ("cache-control", header("Cache-Control", "max-age=9, s-maxage=0")),
        ("cache-control", header("Vary", "*")),
    ],
)
def test_a_response_that_is_not_for_others_is_not_stored(site, code, change, by):
    site.use(*[after_view(lambda request, response: change(response))] * (by == "middleware"))
    site.serve(changed(change) if by == "view" else long)
    assert site.refusal() == code


@pytest.mark.parametrize(
    ("code", "view"),
    [
        ("streamed", lambda request: StreamingHttpResponse(["a"])),
        ("cache-control", never_cache(long)),
        ("attributes", changed(lambda response: setattr(response, "lock", Lock()))),
        ("size", lambda request: HttpResponse(bytes(responses.MAX_BYTES + 1))),
    ],
)
def test_a_response_that_cannot_be_made_again_is_not_stored(site, code, view):
    site.serve(view)
    assert site.refusal() == code


def test_the_views_own_word_counts_though_middleware_takes_it_back(site):
    site.use(after_view(lambda request, response: response.headers.pop("Cache-Control")))
    site.serve(never_cache(long))
    assert site.refusal() == "cache-control"


def test_a_200_for_an_exception_is_not_stored(site):
    class Apology(MiddlewareMixin):
        def process_exception(self, request, exception):
            return HttpResponse("Sorry")

    site.use(Apology)
    site.serve(lambda request: 1 / 0)
    assert site.refusal() == "status"


@pytest.mark.parametrize(("control", "most"), [("max-age=30", 30), ("max-age=0, s-maxage=50", 50)])
def test_a_page_lasts_no_longer_than_its_own_age(site, control, most):
    site.serve(changed(header("Cache-Control", control)))
    assert most - 10 < int(site.faithful_hit()["Cache-Status"].rpartition("=")[2]) <= most


def test_middleware_changes_a_hit_once_and_for_its_own_visitor(site):
    site.use(after_view(lambda request, response: response.write(request.headers.get("X-Name", ""))))
    site.serve(long)
    site.store(headers={"x-name": "ruth"})
    response = site.get(headers={"x-name": "sam"})
    assert (outcome(response), response.text) == ("hit", LONG + "sam")


@on_both_servers
def test_gzip_middleware_compresses_one_page_for_those_who_ask(site):
    site.use(outer=["django.middleware.gzip.GZipMiddleware"])
    site.serve(long)
    assert gzip.decompress(site.store(headers={"accept-encoding": "gzip"}).content).decode() == LONG
    response = site.get()
    assert (outcome(response), facts(response)) == ("hit", facts(site.plain()))


def test_what_gzip_page_has_compressed_is_not_stored(site):
    site.serve(gzip_page(long))
    site.faithful_hit()
    assert site.refusal(headers={"accept-encoding": "gzip"}) == "encoded"


@on_both_servers
def test_conditional_get_middleware_answers_a_hit_with_304(site):
    site.use(outer=["django.middleware.http.ConditionalGetMiddleware"])
    site.serve(long)
    again = {"if-none-match": site.plain()["ETag"]}
    site.faithful_hit()
    response = site.get(headers=again)
    assert (outcome(response), facts(response)) == ("hit", facts(site.plain(headers=again)))
    assert response.status_code == 304


def test_a_views_own_conditions_are_still_tested(site):
    site.serve(etag(lambda request: "one")(long))
    site.faithful_hit()
    assert site.get(headers={"if-none-match": '"one"'}).status_code == 304
    assert site.get(headers={"if-match": '"two"'}).status_code == 412


def test_another_caches_status_is_kept(site):
    site.serve(changed(header("Cache-Status", "inner; hit")))
    assert site.store()["Cache-Status"].startswith("inner; hit, redis-index; hit")


@pytest.mark.parametrize(("kind", "step"), [(lookup.Lookup, "find"), (responses.Captured, "packed")])
def test_a_fault_of_ours_only_keeps_the_page_out(site, boundary, monkeypatch, kind, step):
    monkeypatch.setattr(kind, step, lambda self: 1 / 0)
    site.serve(long)
    assert [facts(site.get()) for _ in range(3)] == [facts(site.plain())] * 3
    assert site.renders == 4


def test_a_page_that_middleware_answers_with_304_is_stored(site):
    site.use(outer=["django.middleware.http.ConditionalGetMiddleware"])
    site.serve(lambda request: HttpResponse("page", headers={"ETag": '"one"'}))
    assert site.store(headers={"if-none-match": '"one"'}).status_code == 304
    assert (outcome(response := site.get()), response.text) == ("hit", "page")
