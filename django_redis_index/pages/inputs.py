"""Notes what is read of a request's headers, cookies and environment. A page is only for requests that agree.

An input's name is its source and its key, such as "META HTTP_ACCEPT" or "COOKIES currency".
"""

import sys
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cached_property
from types import FrameType
from typing import Any
from uuid import UUID

from django.db.models import Model
from django.http import HttpHeaders, HttpRequest, parse_cookie

from django_redis_index._orm import requests
from django_redis_index._orm.frames import module_of
from django_redis_index.exceptions import NotStored
from django_redis_index.pages.tokens import Minting, forms_of

_PLAIN = {str, bytes, int, bool, type(None), UUID}
_ABSENT, _COOKIE = object(), "HTTP_COOKIE"
#: Before the view, what these read changes nothing in a page, or has its own place in the address.
_HARMLESS = ("django.middleware.common", "debug_toolbar.")
_LIST_EARLIER = "If its work changes no page, list that middleware before ReadScopeMiddleware."
#: A middleware's attribute of the request counts as an input if the page shows it, and it is this long.
_SHORTEST_SHOWN = 8


def _text(value: Any) -> str | None:
    """None for an object that cannot be compared, such as a socket."""
    parts = value if type(value) in (tuple, list) else [value]
    return "absent" if value is _ABSENT else ascii(value) if _PLAIN.issuperset(map(type, parts)) else None


def _rows_among(attributes: dict[str, Any]) -> dict[str, str]:
    """A row on the request, such as its tenant, may have been chosen by middleware that we do not see."""
    return {
        f"attribute {name}": ascii((row._meta.label, row._state.db, row.pk))
        for name, value in attributes.items()
        if issubclass(type(row := requests.evaluated(value)), Model)
    }


def cookie_names(request: HttpRequest) -> Container[str]:
    """It leaves the request as it is: middleware may still change the header before Django parses that."""
    parsed: Container[str] | None = vars(request).get("COOKIES")
    return parse_cookie(request.META.get(_COOKIE, "")) if parsed is None else parsed


class Inputs:
    """From its creation to `end()`, the request's mappings are ours."""

    def __init__(self, request: HttpRequest, refuse: Callable[[NotStored], None]) -> None:
        self._request, self._refuse = request, refuse
        self.minting = Minting(request)
        own = vars(request)
        #: What middleware has read or chosen before the view, with the values.
        self.earlier = _rows_among(own)
        #: What has been read since.
        self.names: set[str] = set()
        self._noting, self._at_view = True, dict[str, dict[str, Any]]()
        self._cookies_are_read = "COOKIES" in own
        self._given = {"META": request.META, "COOKIES": request.COOKIES}
        if type(own.get("scope")) is dict:
            self._given["scope"] = own["scope"]
        self._mappings = {source: _Noting(given, source, self) for source, given in self._given.items()}
        self._headers = _NotingHeaders(own.get("headers"), self._mappings["META"], self)
        own.update(self._mappings, headers=self._headers)
        if own.get("environ") is self._given["META"]:
            own["environ"] = self._mappings["META"]
        requests.forget_parsed_headers(request)

    def note(self, source: str, key: object, value: object, reader: FrameType) -> None:
        self._cookies_are_read |= source == "COOKIES"
        if not self._noting or self._is_harmless(reader):
            return
        plain_key = str.__str__(key) if issubclass(type(key), str) else key  # an enum formats as its name
        name, text = f"{source} {plain_key}", _text(value)
        if text is None or (source, key) == ("META", requests.CSRF_SECRET) or not name.isprintable():
            self._cannot_compare(f"reads request.{source}[{key!r}]", reader)
        elif self._at_view:
            self.names.add(name)
        else:
            self.earlier.setdefault(name, text)

    def note_changed(self, source: str, keys: Container[str]) -> None:
        """Without us, Django would parse the cookies only when they are first read."""
        own, ours = vars(self._request), self._mappings["COOKIES"]
        if source == "META" and _COOKIE in keys and not self._cookies_are_read and own.get("COOKIES") is ours:
            del own["COOKIES"]
            dict.clear(ours)
            dict.update(ours, self._request.COOKIES)
            own["COOKIES"] = ours

    def note_all(self, source: str, reader: FrameType) -> None:
        self._cookies_are_read |= source == "COOKIES"
        if self._noting and not self._is_harmless(reader):
            self._cannot_compare(f"reads all of request.{source}", reader)

    def _is_harmless(self, reader: FrameType) -> bool:
        module = module_of(reader)
        if module == "django.middleware.csrf":  # each visitor gets a token of their own
            return True
        if module == "django.utils.translation.trans_real":
            callers = (reader.f_back, reader.f_back and reader.f_back.f_back)
            return not self._at_view and "django.middleware.locale" in map(module_of, callers)
        return not self._at_view and module.startswith(_HARMLESS)

    def _cannot_compare(self, what: str, reader: FrameType) -> None:
        self._refuse(
            NotStored("inputs", f"{module_of(reader)} {what}.", "" if self._at_view else _LIST_EARLIER)
        )

    def begin_view(self) -> None:
        """The values count as they are now, whatever the view makes of them."""
        own = vars(self._request)
        for source, ours in (*self._mappings.items(), ("headers", self._headers)):
            if own.get(source) is not ours:
                raise NotStored("inputs", f"A middleware has replaced request.{source}.", _LIST_EARLIER)
        self._at_view = {source: dict(dict.items(each)) for source, each in self._mappings.items()}
        self._at_view["attribute"] = own.copy()
        self._has_headers = "_store" in vars(self._headers)
        self.minting.begin_view()
        multitenant = sys.modules.get("django_multitenant.utils")  # no connection tells its tenants apart
        if multitenant and multitenant.get_current_tenant():
            self.earlier["django-multitenant's tenant"] = ascii(multitenant.get_current_tenant_value())

    def at_view(self, source: str) -> dict[str, Any]:
        return self._at_view[source]

    def values(self, names: Iterable[str]) -> list[str | None]:
        found = []
        for source, _, key in (name.partition(" ") for name in names):
            value = (
                self._header(key) if source == "headers" else self._at_view.get(source, {}).get(key, _ABSENT)
            )
            found.append(_text(value))
        return found

    def _header(self, name: str) -> object:
        if self._has_headers:  # Django takes them from META once
            return requests.header_store(self._headers).get(name, (name, _ABSENT))[1]
        return self._at_view["META"].get(HttpHeaders.to_wsgi_name(name), _ABSENT)

    def note_shown(self, shown: list[bytes]) -> None:
        """A middleware may have given the request something of its own, such as an id."""
        for name, value in self._at_view["attribute"].items():
            if type(value) not in (str, UUID) or name in ("path", "path_info", "_csp_nonce"):
                continue
            forms = forms_of(str(value)) | ({value.hex.encode()} if type(value) is UUID else set())
            if len(str(value)) >= _SHORTEST_SHOWN and any(form in part for form in forms for part in shown):
                self.names.add(f"attribute {name}")

    def stop(self) -> None:
        self._noting = self.minting.open = False

    def end(self) -> None:
        """Give the request its own mappings back, with whatever was written to ours."""
        self.stop()
        own = vars(self._request)
        for source, ours in self._mappings.items():
            given = self._given[source]
            given.clear()
            given.update(dict.items(ours))
            own.update({name: given for name in (source, "environ") if own.get(name) is ours})
        if own.get("headers") is self._headers:
            del own["headers"]


def _of_one(method: Any) -> Callable[..., Any]:
    def noting(self: "_Noting", key: Any, *rest: object) -> object:
        self.inputs.note(self.source, key, dict.get(self, key, _ABSENT), sys._getframe(1))
        result = method(self, key, *rest)
        if method is not dict.get:
            self.inputs.note_changed(self.source, [key])
        return result

    return noting


def _of_all(method: Any) -> Callable[..., Any]:
    def noting(self: "_Noting", *rest: object) -> object:
        self.inputs.note_all(self.source, sys._getframe(1))
        return method(self, *rest)

    return noting


class _Noting(dict[str, Any]):
    __slots__ = ("inputs", "source")

    def __init__(self, given: dict[str, Any], source: str, inputs: Inputs) -> None:
        super().__init__(given)
        self.source, self.inputs = source, inputs

    def __getitem__(self, key: str) -> Any:
        self.inputs.note(self.source, key, dict.get(self, key, _ABSENT), reader := sys._getframe(1))
        value = dict.__getitem__(self, key)
        return self.inputs.minting.watch(value, reader) if requests.is_get_token(reader) else value

    def __contains__(self, key: Any) -> bool:
        self.inputs.note(self.source, key, dict.get(self, key, _ABSENT), reader := sys._getframe(1))
        if requests.is_get_token(reader) and not dict.__contains__(self, key):
            self.inputs.minting.make_secret()
        return dict.__contains__(self, key)

    def update(self, *others: Any, **named: Any) -> None:
        if module_of(sys._getframe(1)) == "django.middleware.csrf":
            self.inputs.minting.note_new_secret()
        dict.update(self, changes := dict(*others, **named))
        self.inputs.note_changed(self.source, changes)

    def __setitem__(self, key: str, value: object) -> None:
        dict.__setitem__(self, key, value)
        self.inputs.note_changed(self.source, [key])

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    get, pop, setdefault, __delitem__ = map(_of_one, (dict.get, dict.pop, dict.setdefault, dict.__delitem__))
    keys, values, items, popitem = map(_of_all, (dict.keys, dict.values, dict.items, dict.popitem))
    __iter__, __reversed__, __len__, __repr__ = map(
        _of_all, (dict.__iter__, dict.__reversed__, dict.__len__, dict.__repr__)
    )
    __eq__, __ne__, __or__, __ror__ = map(_of_all, (dict.__eq__, dict.__ne__, dict.__or__, dict.__ror__))
    copy = _of_all(lambda self: dict(dict.items(self)))


class _NotingHeaders(HttpHeaders):
    def __init__(self, given: HttpHeaders | None, meta: _Noting, inputs: Inputs) -> None:
        self._meta, self._inputs = meta, inputs
        if given is not None:
            vars(self)["_store"] = requests.header_store(given)

    @cached_property
    def _store(self) -> dict[str, tuple[str, str]]:  # type: ignore[override]
        return requests.header_store(HttpHeaders(dict(dict.items(self._meta))))

    def __getitem__(self, key: str) -> str:
        name, reader = key.replace("_", "-").lower(), sys._getframe(1)
        value = self._store.get(name, (name, _ABSENT))[1]
        self._inputs.note("headers", name, value, _reader_of_headers(reader))
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self._inputs.note_all("headers", _reader_of_headers(sys._getframe(1)))
        return super().__iter__()

    def __len__(self) -> int:
        self._inputs.note_all("headers", _reader_of_headers(sys._getframe(1)))
        return super().__len__()

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return HttpHeaders, (HttpHeaders.to_wsgi_names(self),)


def _reader_of_headers(frame: FrameType) -> FrameType:
    """The caller of a mapping's own methods, such as `get()`."""
    while module_of(frame) in ("collections.abc", "_collections_abc", __name__) and frame.f_back:
        frame = frame.f_back
    return frame
