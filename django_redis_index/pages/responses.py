"""A view's response as it is stored, and as a hit makes it again. This is part of the stored format."""

import gzip
import pickle
import re
import zlib
from http.cookies import Morsel
from itertools import chain, zip_longest
from typing import Any, NamedTuple

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.csrf import get_token
from django.utils import translation
from django.views.decorators.csrf import ensure_csrf_cookie
from msgspec import Struct, msgpack
from msgspec.structs import replace

from django_redis_index._boundary import is_interruption
from django_redis_index._orm import requests
from django_redis_index.exceptions import NotStored
from django_redis_index.pages import rules
from django_redis_index.pages.tokens import Minting, parts_of
from django_redis_index.query import local_cache

MAX_BYTES = 4_000_000  # of a body, before it is compressed
_NONCES = re.compile(r"'nonce-([^']+)'")
_POLICIES = ("Content-Security-Policy", "Content-Security-Policy-Report-Only")


class Page(Struct, frozen=True, array_like=True):
    parts: bytes  # of its body, compressed
    holes: list[str]  # what goes between them: "token" or "nonce"
    headers: dict[str, str]
    charset: str | None
    reason: str | None
    attributes: bytes  # pickled
    wants_csrf_cookie: bool
    #: A decorator has set that cookie, as it does where no middleware would.
    sets_csrf_cookie: bool
    #: The session was looked at, for which the middleware adds `Vary: Cookie`.
    accessed_session: bool
    looked_up_user: bool
    language: str | None  # that the view has left active


_pages = msgpack.Decoder(Page)


class Captured:
    """What the view has returned, before middleware changes it. Raises NotStored if it is not for others."""

    def __init__(self, request: HttpRequest, response: Any, minting: Minting) -> None:
        rules.check_visitor(request)
        rules.check_response(response)
        if "Content-Encoding" in response.headers:
            raise NotStored("encoded", "Its view has compressed it.", "Leave that to GZipMiddleware.")
        self.body: bytes = response.content
        if len(self.body) > MAX_BYTES:
            raise NotStored("size", "It is larger than 4 MB.")
        self.vary, self._has_data = rules.varies_by(response), "data" in vars(response)
        headers, attributes = dict(response.items()), _pickled(requests.added_attributes(response))
        self.rest = ascii(headers).encode() + attributes
        holes = minting.holes(self.body, self.rest)
        self.parts = parts_of(self.body, holes)
        cookie = response.cookies.get(settings.CSRF_COOKIE_NAME)
        if cookie and not (minting.wants_cookie and _is_as_django_sets_it(cookie, request)):
            raise NotStored("cookie", "It sets the CSRF cookie in a way of its own.")
        accessed = bool(getattr(vars(request).get("session"), "accessed", False))
        self._page = Page(
            b"",
            [hole.kind for hole in holes],
            headers,
            *requests.chosen_charset_and_reason(response),
            attributes,
            minting.wants_cookie,
            bool(cookie),
            accessed,
            bool(requests.users_of(request)),
            translation.get_language(),
        )

    def check_final(self, request: HttpRequest, final: HttpResponseBase) -> None:
        """Raises NotStored unless the middleware would do the same for a hit."""
        rules.check_visitor(request)
        rules.check_response(final, self._page.language, final=True)
        for nonce in _NONCES.findall(" ".join(final.get(each, "") for each in _POLICIES)):
            if any(nonce.encode() in each for each in (*self.parts, self.rest)):
                raise NotStored("token", "It has a CSP nonce that neither Django nor django-csp has made.")
        if self._has_data and _decoded(final) != self.body:  # a hit has no `data` to make another body of
            raise NotStored("rewritten", "A middleware has changed the body of a response that has `data`.")

    def packed(self) -> bytes:
        return msgpack.encode(replace(self._page, parts=zlib.compress(msgpack.encode(self.parts), 3)))


def _is_as_django_sets_it(cookie: Morsel[str], request: HttpRequest) -> bool:
    usual = {
        name: getattr(settings, f"CSRF_COOKIE_{name.upper()}") or ""
        for name in ("domain", "path", "secure", "httponly", "samesite")
    }
    return cookie.value == dict.get(request.META, requests.CSRF_SECRET) and usual.items() <= cookie.items()


def _pickled(attributes: dict[str, object]) -> bytes:
    try:
        return pickle.dumps(attributes) if attributes else b""
    except Exception as error:  # it runs the application's code, such as a queryset's on an event loop
        if is_interruption(error):
            raise
        raise NotStored(
            "attributes", f"One of its attributes cannot be pickled: {', '.join(attributes)}."
        ) from None


def _decoded(response: Any) -> bytes:
    content: bytes = response.content
    return gzip.decompress(content) if response.get("Content-Encoding") == "gzip" else content


class _Parts(NamedTuple):
    parts: list[bytes]
    size: int


def _decompressed(packed: bytes) -> list[bytes]:
    """That would take a tenth of each hit's time, so the process keeps them."""
    if (kept := local_cache.cache().peek(packed)) is None:
        parts = msgpack.decode(plain := zlib.decompress(packed))
        local_cache.cache().put(
            packed, kept := _Parts(parts, len(packed) + len(plain) + 50 * len(parts) + 500)
        )
    found: list[bytes] = kept.parts
    return found


def parts_in(packed: bytes) -> list[bytes]:
    """The body, around its tokens."""
    return _decompressed(_pages.decode(packed).parts)


def response_for(request: HttpRequest, packed: bytes) -> HttpResponse:
    """The page, with this visitor's own token and nonce. Raises NotStored if it is not for them."""
    page = _pages.decode(packed)
    if page.looked_up_user:  # as the view would. Middleware that we do not see may have left a lazy one.
        requests.look_up_user(request)
        rules.check_visitor(request)
    has_token = page.wants_csrf_cookie or "token" in page.holes

    def view(request: HttpRequest) -> HttpResponse:
        token = get_token(request).encode() if has_token else b""
        own = [token if kind == "token" else requests.make_nonce(request).encode() for kind in page.holes]
        body = b"".join(chain.from_iterable(zip_longest(_decompressed(page.parts), own, fillvalue=b"")))
        return HttpResponse(body, reason=page.reason, charset=page.charset, headers=page.headers)

    response = (ensure_csrf_cookie(view) if page.sets_csrf_cookie else view)(request)
    if "content-type" not in map(str.lower, page.headers):
        del response["Content-Type"]
    if page.attributes:
        vars(response).update(pickle.loads(page.attributes))
    if page.accessed_session and "session" in vars(request):
        request.session.accessed = True
    if page.language != translation.get_language():
        translation.activate(page.language) if page.language else translation.deactivate_all()
    return response
