"""What the page cache assumes of Django's insides. A failure here names what a new Django has changed."""

import sys
from contextlib import nullcontext
from io import BytesIO

import django
import pytest
from asgiref.sync import async_to_sync
from django.contrib import messages
from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.messages.middleware import MessageMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.handlers.asgi import ASGIRequest
from django.core.handlers.wsgi import WSGIRequest
from django.db import connection
from django.http import HttpHeaders, HttpResponse, JsonResponse
from django.middleware.csrf import get_token
from django.template import engines
from django.template.response import TemplateResponse
from django.test.utils import CaptureQueriesContext
from django.utils.functional import SimpleLazyObject, cached_property
from rest_framework.decorators import api_view
from rest_framework.response import Response

from django_redis_index._orm import connections, requests


@pytest.fixture
def visit(rf):
    request = rf.get("/")
    for middleware in (SessionMiddleware, AuthenticationMiddleware, MessageMiddleware):
        middleware(HttpResponse).process_request(request)
    return request


def test_get_token_reads_the_secret_from_meta_and_masks_it_by_iterating(visit):
    class Meta(dict):
        def __getitem__(self, key):
            readers.append((key, requests.is_get_token(sys._getframe(1))))
            return secret

    readers, masks, secret = [], [], requests.WatchedSecret("a1" * 16)
    secret.on_mask, visit.META = masks.append, Meta({requests.CSRF_SECRET: ""})
    token = get_token(visit)
    assert (readers, masks) == ([(requests.CSRF_SECRET, True)], [token[:32]])
    assert requests.is_token_of("a1" * 16, token.encode())
    assert not any(requests.is_token_of("b2" * 16, each) for each in (token.encode(), b"short", b"." * 64))


def test_a_lazy_object_tells_whether_it_was_evaluated():
    lazy = SimpleLazyObject(lambda: "value")
    assert (requests.evaluated(lazy), str(lazy), requests.evaluated(lazy)) == (None, "value", "value")


@pytest.mark.skipif(django.VERSION < (6, 0), reason="its policies came with Django 6.0")
def test_the_nonce_is_lazy_and_on_the_request(visit):
    from django.middleware.csp import ContentSecurityPolicyMiddleware, get_nonce

    ContentSecurityPolicyMiddleware(HttpResponse).process_request(visit)
    assert requests.nonce_if_made(visit) == ""
    assert requests.make_nonce(visit) == requests.nonce_if_made(visit) == str(get_nonce(visit)) != ""


@pytest.mark.parametrize("look_up", [lambda visit: visit.user.pk, lambda visit: async_to_sync(visit.auser)()])
def test_a_user_who_was_looked_up_stays_on_the_request(visit, look_up):
    assert requests.users_of(visit) == []
    look_up(visit)
    del visit.user
    assert [each.is_anonymous for each in requests.users_of(visit)] == [True]


def test_our_own_look_at_the_user_leaves_no_trace_in_the_session(visit):
    requests.look_up_user(visit)
    assert requests.users_of(visit) and not visit.session.accessed


def test_a_new_message_shows(visit):
    assert not requests.has_new_messages(visit)
    messages.info(visit, "Hello")
    assert requests.has_new_messages(visit)


@pytest.mark.parametrize("body", [b"", b"unannounced"])
def test_a_body_shows_before_and_after_it_is_read(body):
    request = ASGIRequest({"path": "/", "method": "GET"}, BytesIO(body))
    assert (requests.has_body(request), request.body, requests.has_body(request)) == (
        bool(body),
        body,
        bool(body),
    )


@pytest.mark.parametrize("kind", [WSGIRequest, ASGIRequest])
def test_a_request_keeps_nothing_of_its_headers_that_we_do_not_know(visit, kind):
    kept = {name for name in dir(kind) if isinstance(getattr(kind, name), cached_property)}
    vars(visit).update(dict.fromkeys(kept))
    requests.forget_parsed_headers(visit)
    assert kept & vars(visit).keys() == {"GET", "COOKIES", "headers", "_current_scheme_host"}


def test_headers_are_kept_by_their_names_in_lower_case():
    headers = HttpHeaders({"HTTP_X_KEY": "a"})
    assert (
        vars(headers) == {"_store": requests.header_store(headers)} == {"_store": {"x-key": ("X-Key", "a")}}
    )


def test_a_response_has_no_attribute_of_its_own_that_we_do_not_know(visit):
    template = TemplateResponse(visit, engines["django"].from_string("")).render()
    for response in (JsonResponse({}), template, api_view()(lambda request: Response(1))(visit).render()):
        response.text, response.close()
        response.added = 1
        assert requests.added_attributes(response) == {"added": 1}


def test_a_response_keeps_the_charset_and_the_reason_that_were_chosen():
    assert requests.chosen_charset_and_reason(HttpResponse()) == (None, None)
    assert requests.chosen_charset_and_reason(HttpResponse(charset="ascii", reason="A")) == ("ascii", "A")


@pytest.mark.parametrize("logged", [False, True])
def test_a_backends_own_statement_is_told_from_the_projects(monkeypatch, logged):
    def note(execute, *call):
        found.append(connections.is_sent_by_a_backend(sys._getframe()))
        return execute(*call)

    found = []
    log = CaptureQueriesContext(connection) if logged else nullcontext()
    with log, connection.cursor() as cursor, monkeypatch.context() as patch:
        patch.setitem(vars(cursor.db), "execute_wrappers", [note])
        connection.introspection.get_table_list(cursor)
        cursor.execute("SELECT 1")
    assert found == [True, False]
