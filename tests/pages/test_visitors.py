"""Only an anonymous visitor's page is stored, and only an anonymous visitor gets a stored one."""

# ruff: noqa: F811

from io import BytesIO
from types import SimpleNamespace

import pytest
from django.contrib import messages
from django.contrib.auth.models import AnonymousUser, User
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.test import Client
from django.utils.functional import SimpleLazyObject

from tests.support.pages import FIRST, LAST, USUAL, after_view, before_view, html, on_both_servers, outcome
from tests.support.pages import empty_site as site  # noqa: F401

ruth = SimpleNamespace(is_authenticated=True, username="ruth")
both_engines = pytest.mark.parametrize("engine", ["db", "signed_cookies"])


def greeting(request):
    return html(request, "Hello {{ user.username }}{% for each in messages %}, {{ each }}{% endfor %}")


def hello(request):
    return HttpResponse("Hello")


def doing(work):
    return lambda request: (work(request), hello(request))[1]


@on_both_servers
@both_engines
def test_a_visitor_who_has_logged_in_neither_gets_nor_stores_a_page(site, settings, engine):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{engine}"
    site.serve(greeting)
    (client := Client()).force_login(User.objects.create(username="ruth"))
    assert site.refusal(cookies=client.cookies) == "session"
    assert site.faithful_hit().text == "Hello "
    response = site.get(cookies=client.cookies)
    assert response["Cache-Status"] == "redis-index; fwd=bypass; detail=session"
    assert response.text == "Hello ruth"


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("session", {"cookies": {"sessionid": ""}}),
        ("authorization", {"headers": {"authorization": "Bearer x"}}),
        ("inputs", {"CONTENT_LENGTH": "1"}),
        ("inputs", {"headers": {"transfer-encoding": "chunked"}}),
    ],
)
def test_a_request_of_somebodys_own_passes_a_stored_page(site, code, options):
    site.serve(hello)
    site.store()
    assert site.refusal(**options) == code


def test_credentials_that_middleware_adds_count(site):
    site.use(before_view(lambda request: request.META.update(HTTP_AUTHORIZATION="Bearer x")))
    site.serve(hello)
    assert site.refusal() == "authorization"


@pytest.mark.parametrize("method", ["head", "post", "options"])
def test_only_a_get_is_looked_up(site, method):
    site.serve(lambda request: HttpResponse(headers={"X-Method": request.method}))
    site.store()
    response = getattr(Client(), method)("/", content_type="text/plain")
    assert (response["X-Method"], "Cache-Status" in response) == (method.upper(), False)


@pytest.mark.parametrize("lazy", [False, True], ids=["eager", "lazy"])
def test_a_user_from_middleware_that_is_not_watched_gets_no_stored_page(site, settings, lazy):
    def authenticate(request):
        user = ruth if "jwt" in request.COOKIES else AnonymousUser()
        request.user = SimpleLazyObject(lambda: user) if lazy else user

    site.use(before=[before_view(authenticate)])
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if "auth" not in each]
    site.serve(greeting)
    site.store()
    response = site.get(cookies={"jwt": "1"})
    assert (outcome(response), response.text) == ("user", "Hello ruth")


def test_a_remote_user_gets_no_stored_page(site, settings):
    settings.AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.RemoteUserBackend"]
    site.use("django.contrib.auth.middleware.RemoteUserMiddleware")
    site.serve(greeting)
    site.faithful_hit()
    assert [site.get(REMOTE_USER="ruth").text for _ in range(3)] == ["Hello ruth"] * 3
    assert site.get().text == "Hello "


@pytest.mark.parametrize("where", ["before", "view", "after"])
@pytest.mark.parametrize(
    ("code", "work"),
    [
        ("user", lambda request: setattr(request, "user", ruth)),
        ("user", lambda request: setattr(request, "auth", "a token")),
        ("new-session", lambda request: request.session.update({"basket": 1})),
        ("messages", lambda request: messages.info(request, "Welcome")),
    ],
    ids=["user", "auth", "session", "message"],
)
def test_what_makes_a_visitor_somebody_keeps_the_page_out(site, settings, code, work, where):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
    around = {"before": [before_view(work)], "after": [after_view(lambda request, response: work(request))]}
    site.use(*around.get(where, ()))
    site.serve(doing(work) if where == "view" else hello)
    assert site.refusal() == code


def test_a_visitor_whom_middleware_gives_a_message_gets_no_stored_page(site):
    queued = []
    site.use(before_view(lambda request: queued and messages.info(request, queued.pop())))
    site.serve(lambda request: HttpResponse(list(messages.get_messages(request))))
    site.store()
    queued.append("welcome")
    assert site.get().text == "welcome"


def test_a_user_whom_the_view_shows_counts_though_middleware_forgets_them(site):
    site.use(after_view(lambda request, response: setattr(request, "user", AnonymousUser())))
    site.serve(doing(lambda request: setattr(request, "user", ruth)))
    assert site.refusal() == "user"


@both_engines
def test_each_visitor_gets_the_session_that_the_view_starts(site, settings, engine):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{engine}"
    site.serve(doing(lambda request: request.session.set_test_cookie()))
    assert site.refusal() == "new-session"
    assert site.get().cookies["sessionid"].value


def test_a_session_that_is_not_in_the_usual_cookie_counts(site):
    def from_header(request):
        request.session = type(request.session)(request.headers.get("X-Session"))

    site.use(before_view(from_header))
    site.serve(hello)
    assert site.refusal(headers={"x-session": "k" * 32}) == "new-session"


@on_both_servers
def test_a_waiting_message_is_shown_to_its_visitor_alone(site):
    site.serve(doing(lambda request: messages.info(request, "saved")))
    cookies = site.get().cookies
    site.serve(greeting)
    site.faithful_hit()
    for _ in range(3):
        response = site.get(cookies=cookies)
        assert (response.text, response.cookies["messages"].value) == ("Hello , saved", "")
    assert site.get().text == "Hello "


def test_a_hit_passes_all_other_middleware(site):
    banned = set()
    site.use(before_view(lambda request: banned and HttpResponse(status=429)))
    site.serve(hello)
    site.store()
    banned.add("everybody")
    response = site.get()
    assert (response.status_code, outcome(response)) == (429, "no-view")


def test_nothing_is_cached_unless_ours_is_the_last_middleware(site, settings):
    settings.MIDDLEWARE = [FIRST, LAST, *USUAL]
    site.serve(hello)
    assert site.refusal() == "order"


@pytest.mark.parametrize("options", [{"PAGE_BYTES": 0}, {"ENABLED": False}, {"PATHS": {}}])
def test_a_setting_switches_it_off(site, configure, options):
    site.serve(hello)
    site.store()
    configure(**options)
    assert "Cache-Status" not in site.get()


def test_reading_an_empty_body_keeps_no_page_out_and_an_unannounced_one_gets_none(site):
    site.serve(lambda request: HttpResponse(request.body))

    def get(body):
        scope = {"path": "/", "method": "GET", "headers": [(b"host", b"testserver")]}
        response = WSGIHandler().get_response(ASGIRequest(scope, BytesIO(body)))
        return outcome(response), response.content

    assert [get(b"") for _ in range(3)][-1] == ("hit", b"")
    assert [get(b"mine") for _ in range(3)] == [("inputs", b"mine")] * 3
