"""What Django's requests, responses and middleware keep to themselves, and the page cache must know."""

import sys
from collections.abc import Callable, Iterator
from io import SEEK_END
from types import FrameType
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware import csrf
from django.utils.functional import LazyObject, empty

CSRF_SECRET = "CSRF_COOKIE"  # its name in META
_masking = csrf._mask_cipher_secret.__code__  # type: ignore[attr-defined]
#: What responses have for their own sake: Django's plain and template ones, and Django REST framework's.
_OWN_ATTRIBUTES = frozenset(
    """
    headers cookies closed status_code text _charset _container _handler_class _reason_phrase
    _resource_closers _has_been_logged
    render template_name context_data using _post_render_callbacks _request _is_rendered
    data exception content_type accepted_renderer accepted_media_type renderer_context
    """.split()  # noqa: SIM905
)


def is_get_token(frame: FrameType) -> bool:
    return frame.f_code is csrf.get_token.__code__


class WatchedSecret(str):
    """A CSRF secret for `get_token()`. It tells the random half with which the new token starts."""

    on_mask: Callable[[str], None]

    def __iter__(self) -> Iterator[str]:
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code is not _masking:
            frame = frame.f_back
        if frame and isinstance(mask := frame.f_locals.get("mask"), str):
            self.on_mask(mask)
        return super().__iter__()


def is_token_of(secret: str, token: bytes) -> bool:
    whole = len(token) == csrf.CSRF_TOKEN_LENGTH and token.isalnum()
    return whole and csrf._unmask_cipher_token(token.decode()) == secret  # type: ignore[attr-defined]


def evaluated(value: Any) -> Any:
    """What a lazy object stands for, or None if nobody has asked for that yet."""
    while issubclass(type(value), LazyObject):
        value = value._wrapped
    return None if value is empty else value


def nonce_if_made(request: HttpRequest) -> str:
    """Django and django-csp both keep it under this name."""
    return str(evaluated(vars(request).get("_csp_nonce")) or "")


def make_nonce(request: HttpRequest) -> str:
    own = vars(request)
    return str(own["csp_nonce"] if "csp_nonce" in own else own.get("_csp_nonce", ""))


def users_of(request: HttpRequest) -> list[Any]:
    """Those that somebody has looked up. Looking one up would change the response's Vary."""
    found = (evaluated(vars(request).get(name)) for name in ("user", "_cached_user", "_acached_user"))
    return [each for each in found if each is not None]


def look_up_user(request: HttpRequest) -> None:
    """Without a trace in the session, which would change the response's Vary."""
    session = vars(request).get("session")
    accessed = getattr(session, "accessed", None)
    getattr(vars(request).get("user"), "is_authenticated", None)
    if session is not None and accessed is False:
        session.accessed = False


def has_new_messages(request: HttpRequest) -> bool:
    return bool(getattr(vars(request).get("_messages"), "added_new", False))


def has_body(request: HttpRequest) -> bool:
    """Under ASGI, it may have one that no header announces."""
    stream: Any = vars(request).get("_stream")
    if stream is None or stream.closed or not stream.seekable():
        return bool(vars(request).get("_body"))
    position, size = stream.tell(), stream.seek(0, SEEK_END)
    stream.seek(position)
    return bool(size or vars(request).get("_body"))


def forget_parsed_headers(request: HttpRequest) -> None:
    """So that whoever needs them reads the headers again."""
    for name in ("accepted_types", "accepted_types_by_precedence"):
        vars(request).pop(name, None)


def header_store(headers: Any) -> dict[str, tuple[str, str]]:
    """By each name in lower case, the name and the value."""
    store: dict[str, tuple[str, str]] = headers._store
    return store


def added_attributes(response: HttpResponseBase) -> dict[str, object]:
    """Those that a view, a decorator or a subclass has given it, for middleware to read."""
    inherited = {
        name: value
        for kind in reversed(type(response).__mro__)
        if not kind.__module__.startswith(("django.", "rest_framework."))
        for name, value in vars(kind).items()
        if not (name.startswith(("__", "_abc_")) or callable(value) or hasattr(value, "__get__"))
    }
    found = inherited | vars(response)
    return {name: value for name, value in found.items() if name not in _OWN_ATTRIBUTES}


def chosen_charset_and_reason(response: HttpResponse) -> tuple[str | None, str | None]:
    return vars(response)["_charset"], vars(response)["_reason_phrase"]
