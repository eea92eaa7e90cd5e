"""Which requests may get a stored page, and which responses may be stored. Each check raises NotStored."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

from django_redis_index._orm import requests
from django_redis_index.exceptions import NotStored

_TRACING = ("HTTP_SENTRY_TRACE", "HTTP_TRACEPARENT", "HTTP_BAGGAGE")
_TRACE_WORDS = re.compile(rb"[0-9a-f]{32}|sentry-\w+=")
_MAX_AGE = re.compile(r"(?:s-maxage|max-age)=\"?(-?\d{1,12})")


def check_request(meta: Mapping[str, Any], cookies: Container[str]) -> None:
    if settings.SESSION_COOKIE_NAME in cookies:
        raise NotStored("session", "The request has a session cookie.")
    if "HTTP_AUTHORIZATION" in meta:
        raise NotStored("authorization", "The request has an Authorization header.")
    if meta.get("CONTENT_LENGTH") not in (None, "", "0") or "HTTP_TRANSFER_ENCODING" in meta:
        raise NotStored("inputs", "The request has a body.")


def check_visitor(request: HttpRequest) -> None:
    """Before the view, after it, and after all middleware."""
    own = vars(request)
    users = requests.users_of(request)
    if any(getattr(each, "is_authenticated", True) for each in users) or own.get("auth") is not None:
        raise NotStored("user", "The visitor is authenticated.")
    session = own.get("session")
    if session is not None and (getattr(session, "modified", True) or not session.is_empty()):
        raise NotStored("new-session", "It has given the visitor a session.")
    if requests.has_new_messages(request):
        raise NotStored("messages", "It has added a message for the visitor.")
    if requests.has_body(request):
        raise NotStored("inputs", "The request has a body.")


def check_response(response: HttpResponseBase, language: str | None = None, *, final: bool = False) -> None:
    """After the view, and after all middleware. That may name the page's `language` in a cookie.

    django CMS's does so for each new visitor. It will for a hit too, and the language is in the page's key.
    Middleware may also answer with a 304, which keeps the headers and cookies that count here.
    """
    allowed = {settings.CSRF_COOKIE_NAME}
    if (cookie := response.cookies.get(settings.LANGUAGE_COOKIE_NAME)) and cookie.value == language:
        allowed.add(settings.LANGUAGE_COOKIE_NAME)
    if response.status_code != 200 and not (final and response.status_code == 304):
        raise NotStored("status", f"Its status is {response.status_code}.")
    if response.streaming:
        raise NotStored("streamed", "It is streamed.")
    if "Set-Cookie" in response.headers or response.cookies.keys() - allowed:
        raise NotStored("cookie", "It sets a cookie.")
    control = response.get("Cache-Control", "").lower()
    if word := next((each for each in ("private", "no-store", "no-cache") if each in control), ""):
        raise NotStored("cache-control", f"Its Cache-Control says {word}.")
    if max_age(response) <= 0:
        raise NotStored("cache-control", "Its Cache-Control gives it an age of 0.")
    if "*" in varies_by(response):
        raise NotStored("cache-control", "Its Vary is *.")


def check_tracing(meta: Mapping[str, Any], shown: Sequence[bytes]) -> None:
    """A tracer such as Sentry's reads its headers outside all middleware, and may put them into a page."""
    given = " ".join(str(meta.get(each, "")) for each in _TRACING).encode(errors="replace")
    if any(word in part for word in _TRACE_WORDS.findall(given)[:100] for part in shown):
        raise NotStored("inputs", "It shows the trace that the request belongs to.")


def max_age(response: HttpResponseBase) -> float:
    """A shared cache goes by `s-maxage` first."""
    control = response.get("Cache-Control", "").lower()
    found = (
        _MAX_AGE.match(control, control.find("s-maxage"))
        if "s-maxage" in control
        else _MAX_AGE.search(control)
    )
    return int(found[1]) if found else float("inf")


def varies_by(response: HttpResponseBase) -> set[str]:
    return set(response.get("Vary", "").lower().replace(",", " ").split())
