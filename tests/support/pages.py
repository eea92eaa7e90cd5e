"""A small site behind the page cache, with Django's usual middleware."""

import re
from functools import wraps
from types import ModuleType

import pytest
from asgiref.sync import async_to_sync, iscoroutinefunction
from django.http import HttpResponse
from django.template import engines
from django.test import AsyncClient, Client
from django.urls import re_path
from django.utils import timezone, translation

from tests.apps.press.models import Book

FIRST = "django_redis_index.middleware.ReadScopeMiddleware"
LAST = "django_redis_index.middleware.PageCacheMiddleware"
USUAL = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]


class Site:
    def __init__(self, settings, monkeypatch):
        self.settings, self._monkeypatch, self.renders = settings, monkeypatch, 0
        self.use()

    def use(self, *middleware, outer=(), before=()):
        """`middleware` comes after the usual ones, `outer` ahead of them, and `before` ahead of ours too."""
        listed = [*before, FIRST, *outer, *USUAL, *middleware, LAST]
        self.settings.MIDDLEWARE = [each if isinstance(each, str) else self._named(each) for each in listed]

    def _named(self, factory):
        self._monkeypatch.setitem(globals(), name := f"made_{id(factory)}", factory)
        return f"{__name__}.{name}"

    def serve(self, view):
        """At every path. Also a decorator."""

        def counted(request):
            self.renders += 1
            return view(request)

        async def acounted(request):
            self.renders += 1
            return await view(request)

        urls = ModuleType("urls")
        urls.urlpatterns = [re_path("", wraps(view)(acounted if iscoroutinefunction(view) else counted))]
        self.settings.ROOT_URLCONF = urls
        return view

    def get(self, url="/", cookies=None, **options):
        """As a new visitor."""
        client = Client()
        client.cookies.load(cookies or {})
        return client.get(url, **options)

    def store(self, url="/", **options):
        """Ask until the page is a hit, which is returned. The view must not run for that."""
        assert [outcome(self.get(url, **options)) for _ in range(2)][-1] in ("stored", "hit")
        renders, response = self.renders, self.get(url, **options)
        assert (outcome(response), self.renders) == ("hit", renders)
        return response

    def refusal(self, url="/", **options):
        """The one code for which none of three requests is stored. The view must run for each."""
        renders = self.renders
        codes = {outcome(self.get(url, **options)) for _ in range(3)} - {"first-miss"}
        assert (len(codes), self.renders) == (1, renders + 3), codes
        return codes.pop()

    def plain(self, url="/", **options):
        """What Django gives without our middleware."""
        listed = self.settings.MIDDLEWARE
        self.settings.MIDDLEWARE = [each for each in listed if each not in (FIRST, LAST)]
        try:
            return self.get(url, **options)
        finally:
            self.settings.MIDDLEWARE = listed

    def faithful_hit(self, url="/", **options):
        """Like `store()`. The hit must be what Django gives."""
        hit = self.store(url, **options)
        assert facts(hit) == facts(self.plain(url, **options))
        return hit

    def keeps_apart(self, *visitors):
        """Each is the options of a request. Once the others' pages are stored, it must still get its own."""
        expected = [facts(self.plain(**each)) for each in visitors]
        assert len(set(map(repr, expected))) == len(visitors)
        for each, own in zip(visitors, expected, strict=True):
            assert facts(self.get(**each)) == own
            assert facts(self.store(**each)) == own
        assert [facts(self.get(**each)) for each in visitors] == expected


class AsgiSite(Site):
    def get(self, url="/", cookies=None, **options):
        client = AsyncClient()
        client.cookies.load(cookies or {})
        return async_to_sync(client.get)(url, **options)


def facts(response):
    """All that a visitor gets, apart from the time, our own header and the values of tokens and nonces."""
    headers = {name.lower(): value for name, value in response.items() if name != "Cache-Status"}
    cookies = {name: dict(each, expires="") for name, each in response.cookies.items()}
    text = repr((response.status_code, response.reason_phrase, sorted(headers.items()), cookies))
    text += repr((response.charset, response.content))
    for nonce in re.findall(r"'nonce-([^']+)'", headers.get("content-security-policy", "")):
        text = text.replace(nonce, "NONCE")
    return re.sub(r"\b[A-Za-z0-9]{64}\b", "TOKEN", text)


def outcome(response):
    """By its Cache-Status: "hit", "rechecked", "stored", or the code of the reason why not."""
    last = response["Cache-Status"].rpartition("; ")[2]
    return "hit" if last.startswith("ttl=") else last.removeprefix("detail=")


def html(request, source, **context):
    return HttpResponse(engines["django"].from_string(source).render(context, request))


def title_of_first_book(request):
    return HttpResponse(Book.objects.get(pk=1).title)


def before_view(work):
    """A middleware that does this with each request. If it returns a response, that is the answer."""
    return lambda get_response: lambda request: work(request) or get_response(request)


def after_view(work):
    def factory(get_response):
        def middleware(request):
            work(request, response := get_response(request))
            return response

        return middleware

    return factory


@pytest.fixture
def site(press, configure, settings, monkeypatch):
    configure(PATHS={"*": {"cache": 600}}, RELEASE="one")
    settings.ALLOWED_HOSTS = ["*"]
    return Site(settings, monkeypatch)


@pytest.fixture
def empty_site(configure, settings, monkeypatch, request):
    """It has no mirrors, which take most of a test's time. Its parameter may be "asgi"."""
    configure(PATHS={"*": {"cache": 600}}, RELEASE="one")
    settings.ALLOWED_HOSTS = ["*"]
    with translation.override(settings.LANGUAGE_CODE), timezone.override(None):  # requests leave theirs on
        yield (AsgiSite if getattr(request, "param", "") == "asgi" else Site)(settings, monkeypatch)


on_both_servers = pytest.mark.parametrize("site", ["wsgi", "asgi"], indirect=True)
