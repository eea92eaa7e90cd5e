"""Each visitor gets a CSRF token and a CSP nonce of their own."""

# ruff: noqa: F811

import base64
import re
import secrets

import django
import pytest
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token, rotate_token
from django.test import Client
from django.views.decorators.csrf import csrf_protect, ensure_csrf_cookie, requires_csrf_token

from tests.support.pages import after_view, before_view, facts, html, on_both_servers, outcome
from tests.support.pages import empty_site as site  # noqa: F401

SECRET = "s3cret" * 5 + "xy"
RETURNING = {"csrftoken": SECRET}


def form(request):
    return html(request, "é {% csrf_token %} {{ request.GET.text }} {{ csrf_token }}")


def tokens_in(response):
    return re.findall(r"\b[A-Za-z0-9]{64}\b", response.text)


def is_accepted(site, token, cookies):
    """By a view that Django protects."""
    urls, client = site.settings.ROOT_URLCONF, Client(enforce_csrf_checks=True)
    site.serve(csrf_protect(lambda request: HttpResponse()))
    client.cookies.load(cookies)
    status = client.post("/", {"csrfmiddlewaretoken": token}).status_code
    site.settings.ROOT_URLCONF = urls
    return status == 200


def without_the_middleware(settings):
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if "csrf" not in each]


@pytest.mark.parametrize(
    ("site", "decorator", "middleware"),
    [
        ("wsgi", None, True),
        ("asgi", None, True),
        ("wsgi", csrf_protect, True),
        ("wsgi", csrf_protect, False),
        ("asgi", csrf_protect, False),
        ("wsgi", ensure_csrf_cookie, True),
        ("wsgi", ensure_csrf_cookie, False),
        ("wsgi", requires_csrf_token, False),
    ],
    indirect=["site"],
)
@pytest.mark.parametrize("first", [{}, {"csrftoken": "f" * 32}], ids=["by a new one", "by a returning one"])
def test_a_hits_token_is_its_visitors_alone(site, settings, decorator, middleware, first):
    if not middleware:
        without_the_middleware(settings)
    site.serve(decorator(form) if decorator else form)
    theirs = site.faithful_hit(cookies=first).cookies
    for cookies in ({}, RETURNING, {"csrftoken": "malformed"}):
        hit = site.get(cookies=cookies)
        assert (outcome(hit), facts(hit)) == ("hit", facts(site.plain(cookies=cookies)))
        assert (hit.cookies["csrftoken"].value == SECRET) == (cookies is RETURNING)
        token, again = tokens_in(hit)
        assert token == again and is_accepted(site, token, hit.cookies)
        assert not is_accepted(site, token, theirs)


@pytest.mark.parametrize("middleware", [True, False])
def test_ensure_csrf_cookie_gives_each_visitor_a_cookie(site, settings, middleware):
    settings.CSRF_COOKIE_SECURE, settings.CSRF_COOKIE_DOMAIN = True, ".example"
    if not middleware:
        without_the_middleware(settings)
    site.serve(ensure_csrf_cookie(lambda request: HttpResponse()))
    assert site.faithful_hit().cookies["csrftoken"].value != site.get().cookies["csrftoken"].value


def test_a_token_that_nothing_protects_sets_no_cookie(site, settings):
    without_the_middleware(settings)
    site.serve(form)
    assert not site.faithful_hit().cookies


def test_a_page_without_a_token_sets_no_cookie(site):
    site.serve(csrf_protect(lambda request: HttpResponse()))
    assert not site.faithful_hit(cookies=RETURNING).cookies


def test_a_token_that_middleware_has_made_is_replaced_too(site):
    site.use(before_view(lambda request: setattr(request, "token", get_token(request))))
    site.serve(lambda request: HttpResponse(request.token * ("shown" in request.GET)))
    site.faithful_hit(), site.faithful_hit("/?shown")
    assert is_accepted(site, site.get("/?shown", cookies=RETURNING).text, RETURNING)


def test_a_token_in_the_session_keeps_only_its_own_pages_out(site, settings):
    settings.CSRF_USE_SESSIONS = True
    site.serve(form)
    assert site.refusal() == "new-session"
    response = site.get()
    assert is_accepted(site, tokens_in(response)[0], response.cookies)
    site.serve(lambda request: HttpResponse())
    site.faithful_hit("/other")


def test_a_users_text_with_a_valid_token_of_their_own_stays_as_it_is(site):
    (request := HttpRequest()).META["CSRF_COOKIE"] = SECRET
    url = f"/?text={(planted := get_token(request))}"
    site.serve(form)
    site.store(url, cookies=RETURNING)
    hit = site.get(url)
    own, text, _ = tokens_in(hit)
    assert (outcome(hit), text) == ("hit", planted)
    assert is_accepted(site, own, hit.cookies)


def with_cookie(view, change):
    def changing(request):
        change(response := view(request))
        return response

    return changing


UNREPLACEABLE = {
    "encoded": ("token", lambda request: HttpResponse(base64.b64encode(get_token(request).encode()))),
    "unused": ("token", lambda request: HttpResponse(len(get_token(request)))),
    "cut": (
        "token",
        lambda request: html(request, "{{ csrf_token }} {{ csrf_token|slice:':40' }}" + "." * 30),
    ),
    "header": (
        "token",
        lambda request: HttpResponse(token := get_token(request), headers={"X-Token": token}),
    ),
    "rotated": ("token", lambda request: rotate_token(request) or form(request)),
    "secret": ("inputs", lambda request: HttpResponse(request.META.get("CSRF_COOKIE"))),
    "own_cookie": ("cookie", with_cookie(form, lambda response: response.set_cookie("csrftoken", "a" * 32))),
    "other_cookie": (
        "cookie",
        with_cookie(
            csrf_protect(form), lambda response: response.cookies["csrftoken"].update({"path": "/a"})
        ),
    ),
}


@pytest.mark.parametrize("name", UNREPLACEABLE)
def test_a_token_that_cannot_be_replaced_keeps_the_page_out(site, name):
    code, view = UNREPLACEABLE[name]
    site.serve(view)
    assert site.refusal() == site.refusal("/again", cookies=RETURNING) == code


def test_a_page_that_shows_the_cookie_is_for_its_visitor_alone(site):
    site.serve(lambda request: HttpResponse(request.COOKIES["csrftoken"]))
    site.keeps_apart({"cookies": RETURNING}, {"cookies": {"csrftoken": "f" * 32}})


def test_a_nonce_of_the_projects_own_keeps_the_page_out(site):
    def policy(request, response):
        response["Content-Security-Policy"] = f"script-src 'nonce-{request.nonces[0]}'"

    site.use(
        before_view(lambda request: setattr(request, "nonces", [secrets.token_hex()])), after_view(policy)
    )
    site.serve(lambda request: HttpResponse(request.nonces[0]))
    assert site.refusal() == "token"


@pytest.fixture
def csp(site, settings):
    if django.VERSION < (6, 0):
        pytest.skip("its policies came with Django 6.0")
    from django.utils.csp import CSP

    settings.SECURE_CSP = {"script-src": [CSP.SELF, CSP.NONCE]}
    options = {"context_processors": ["django.template.context_processors.csp"]}
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"OPTIONS": options}]
    site.use(outer=["django.middleware.csp.ContentSecurityPolicyMiddleware"])


@on_both_servers
def test_each_hit_has_a_nonce_of_its_own_in_its_body_and_its_policy(site, csp):
    site.serve(lambda request: html(request, "{{ csp_nonce }} {{ csrf_token }} {{ csp_nonce }}"))
    hits = [site.faithful_hit(), site.get()]
    assert len({hit.text.split()[0] for hit in hits}) == 2
    for hit in hits:
        nonce, token, again = hit.text.split()
        assert nonce == again and f"'nonce-{nonce}'" in hit["Content-Security-Policy"]
        assert is_accepted(site, token, hit.cookies)


def test_a_views_own_policy_is_kept_and_gets_no_needless_nonce(site, csp):
    from django.utils.csp import CSP
    from django.views.decorators.csp import csp_override

    site.serve(csp_override({"img-src": [CSP.SELF, CSP.NONCE]})(lambda request: HttpResponse()))
    assert site.faithful_hit()["Content-Security-Policy"] == "img-src 'self'"


@pytest.mark.parametrize(
    ("nonce", "source"),
    [
        ("abcdef-ghijkl-mnopqr-s", "{{ csp_nonce }} {{ csp_nonce|escapejs }}"),
        ("abcdefghijkl-mnopqrstu", "{{ csp_nonce }} {{ csp_nonce|cut:'-' }}"),
        ("abcdefghijkl-mnopqrstu", "{{ csp_nonce|upper }}"),
    ],
    ids=["escaped", "cut", "altered"],
)
def test_a_nonce_that_cannot_be_replaced_keeps_the_page_out(site, csp, monkeypatch, nonce, source):
    monkeypatch.setattr(secrets, "token_urlsafe", lambda size: nonce)
    site.serve(lambda request: html(request, source))
    assert site.refusal() == "token"
