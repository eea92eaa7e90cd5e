"""A visitor's own CSRF token and CSP nonce: found in a page by where this render has put them.

We cut out only what was minted here. Any text that users could write, even a valid token of their own, stays
text. Otherwise it could collect other visitors' tokens.
"""

import json
import re
from collections.abc import Iterator
from types import FrameType
from typing import Literal, NamedTuple
from urllib.parse import quote

from django.http import HttpRequest
from django.middleware.csrf import CSRF_TOKEN_LENGTH, rotate_token
from django.utils.html import escape, escapejs

from django_redis_index._orm import requests
from django_redis_index._orm.frames import module_of
from django_redis_index.exceptions import NotStored

_ALTERED = "It has made a {} that is not in its body just as it was made."


class Hole(NamedTuple):
    start: int
    stop: int
    kind: Literal["token", "nonce"]


class _Minted:
    def __init__(self, secret: str, must_show: bool) -> None:
        self.secret, self.must_show, self.mask = secret, must_show, b""

    def note_mask(self, mask: str) -> None:
        self.mask = mask.encode()


class Minting:
    """Watches `get_token()` for one request."""

    def __init__(self, request: HttpRequest) -> None:
        self._request, self.open = request, True
        self._minted: list[_Minted] = []
        self._in_view = self._rotated = self._had_nonce = False
        #: The view has asked for a token, so the visitor must get the cookie.
        self.wants_cookie = False

    def begin_view(self) -> None:
        self._in_view, self._had_nonce = True, bool(requests.nonce_if_made(self._request))

    def make_secret(self) -> None:
        """In the place of `get_token()`, which would use a new secret without reading it from META."""
        rotated = self._rotated
        rotate_token(self._request)
        self._rotated = rotated

    def note_new_secret(self) -> None:
        self._rotated |= self._in_view and self.open

    def watch(self, secret: str, get_token: FrameType) -> str:
        if not self.open:
            return secret
        caller = module_of(get_token.f_back)
        self._minted.append(
            minted := _Minted(secret, self._in_view and caller != "django.views.decorators.csrf")
        )
        self.wants_cookie |= self._in_view
        watched = requests.WatchedSecret(secret)
        watched.on_mask = minted.note_mask
        return watched

    def holes(self, body: bytes, rest: bytes) -> list[Hole]:
        """Raises NotStored if anything of this visitor's might be left. `rest` is all but the body."""
        if self._rotated:
            raise NotStored("token", "It has changed the visitor's CSRF secret.")
        found = {*self._tokens(body), *self._nonces(body)}
        own = {each.encode() for minted in self._minted for each in (minted.secret, minted.mask.decode())}
        if nonce := requests.nonce_if_made(self._request):
            own.update(forms_of(nonce), _long_words(nonce))
        holes = sorted(found)
        if any(each in part for part in (*parts_of(body, holes), rest) for each in own):
            raise NotStored(
                "token", "It has a CSRF token or a nonce in a header, or in a form that cannot be replaced."
            )
        return holes

    def _tokens(self, body: bytes) -> Iterator[Hole]:
        for minted in self._minted:
            found = [
                Hole(start, start + CSRF_TOKEN_LENGTH, "token")
                for start in (_places(minted.mask, body, CSRF_TOKEN_LENGTH) if minted.mask else ())
                if requests.is_token_of(minted.secret, body[start : start + CSRF_TOKEN_LENGTH])
            ]
            if not minted.mask or (minted.must_show and not found):
                hint = "If it only means to set the cookie, use @ensure_csrf_cookie."
                raise NotStored("token", _ALTERED.format("CSRF token"), hint)
            yield from found

    def _nonces(self, body: bytes) -> list[Hole]:
        nonce = requests.nonce_if_made(self._request).encode()
        found = (
            [Hole(at, at + len(nonce), "nonce") for at in _places(nonce, body, len(nonce))] if nonce else []
        )
        if nonce and not (found or self._had_nonce):
            raise NotStored("token", _ALTERED.format("CSP nonce"))
        return found


def parts_of(body: bytes, holes: list[Hole]) -> list[bytes]:
    """What lies before, between and after them."""
    edges = [0, *(edge for hole in holes for edge in hole[:2]), len(body)]
    return [body[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]


def _places(text: bytes, body: bytes, length: int) -> Iterator[int]:
    start = body.find(text)
    while start >= 0:
        yield start
        start = body.find(text, start + length)


def forms_of(text: str) -> set[bytes]:
    """As it is, and as it would be escaped for HTML, JavaScript, JSON or a URL."""
    raw = text.encode(errors="replace")
    escaped = (escape(text), escapejs(text), json.dumps(text)[1:-1], quote(raw), quote(raw, safe=""))
    return {raw, *(each.encode(errors="replace") for each in escaped)}


def _long_words(nonce: str) -> list[bytes]:
    """No escaping changes them. A shorter one could not be told from other text."""
    return re.findall(rb"[A-Za-z0-9]{8,}", nonce.encode())
