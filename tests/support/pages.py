"""A small site behind the page cache, with Django's usual middleware."""

from functools import wraps
from types import ModuleType

import pytest
from asgiref.sync import iscoroutinefunction
from django.http import HttpResponse
from django.template import engines
from django.test import Client
from django.urls import re_path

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
        (code,) = {outcome(self.get(url, **options)) for _ in range(3)} - {"first-miss"}
        assert self.renders == renders + 3
        return code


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
