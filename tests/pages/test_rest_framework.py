"""Django REST framework's views behind the page cache."""

# ruff: noqa: F811

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser
from rest_framework.authentication import BaseAuthentication
from rest_framework.permissions import BasePermission
from rest_framework.response import Response
from rest_framework.views import APIView

from tests.support.pages import after_view, on_both_servers, outcome
from tests.support.pages import empty_site as site  # noqa: F401


class Hello(APIView):
    def get(self, request):
        return Response({"hello": getattr(request.user, "username", ""), "text": "a" * 300})


@on_both_servers
@pytest.mark.parametrize("options", [{}, {"authentication_classes": []}], ids=["with sessions", "without"])
def test_each_format_has_its_own_page(site, options):
    site.serve(Hello.as_view(**options))
    site.keeps_apart({}, {"headers": {"accept": "application/json; indent=2"}})
    assert site.get(headers={"accept": "image/png"}).status_code == 406


def test_the_browsable_api_is_a_page_of_its_own(site, settings):
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "rest_framework"]
    site.serve(Hello.as_view())
    site.keeps_apart({}, {"headers": {"accept": "text/html"}})


@pytest.mark.parametrize(
    "found",
    [(SimpleNamespace(is_authenticated=True, username="ruth"), None), (AnonymousUser(), "a token")],
    ids=["user", "token"],
)
def test_whoever_is_authenticated_by_any_header_neither_gets_nor_stores_a_page(site, found):
    class ByHeader(BaseAuthentication):
        def authenticate(self, request):
            return found if request.META.get("HTTP_X_TOKEN") else None

    site.serve(Hello.as_view(authentication_classes=[ByHeader]))
    site.faithful_hit()
    assert site.refusal(headers={"x-token": "1"}) == "user"


def test_a_permission_that_goes_by_a_header_still_refuses_others(site):
    class HasKey(BasePermission):
        def has_permission(self, request, view):
            return request.headers.get("X-Key") == "right"

    site.serve(Hello.as_view(permission_classes=[HasKey]))
    site.faithful_hit(headers={"x-key": "right"})
    assert [site.get(headers=each).status_code for each in ({}, {"x-key": "wrong"})] == [403, 403]


def test_a_body_that_middleware_makes_of_the_data_is_not_stored(site):
    def envelope(request, response):
        if hasattr(response, "data"):
            response.data = {"result": response.data}
            response.content = response.rendered_content

    site.use(after_view(envelope))
    site.serve(Hello.as_view())
    assert site.refusal() == "rewritten"


def test_compression_does_not_count_as_another_body(site):
    site.use(outer=["django.middleware.gzip.GZipMiddleware"])
    site.serve(Hello.as_view())
    assert site.store(headers={"accept-encoding": "gzip"})["Content-Encoding"] == "gzip"
    assert outcome(site.get()) == "hit"
