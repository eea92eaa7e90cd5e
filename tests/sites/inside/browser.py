"""A visitor: follows links, fills in forms and calls the API."""

import html
import re
from copy import deepcopy
from functools import cache
from html.parser import HTMLParser
from urllib.parse import parse_qsl, urljoin, urlsplit

from django.conf import settings
from django.test import Client
from django.urls import Resolver404, resolve

from tests.sites.inside import application

#: With one token for all, most pages are equal byte for byte.
CSRF_SECRET = "a" * 32
_ORIGIN = "http://testserver"
_AVOIDED = ["log_?out", *getattr(application, "AVOIDED", [])]
_LINK = re.compile(
    rf"""\b(?:href|hx-get|data-url|data-select2-url)=(?:"([^"]+)"|'([^']+)'|([^\s"'>]+))"""
    rf"""|["<>]({_ORIGIN}/[^\s"<>]*)"""
)


class Browser(Client):
    def __init__(self, user=None, headers=None, cookies=None):
        super().__init__(enforce_csrf_checks=True, raise_request_exception=False, headers=headers)
        self.cookies.load(cookies or {})
        self.cookies[settings.CSRF_COOKIE_NAME] = CSRF_SECRET
        if user:
            self.force_login(user)
        self._first_cookies = deepcopy(self.cookies)
        self._first_session = dict(self.session.items()) if user else None
        values = {name: cookie.value for name, cookie in self.cookies.items()}
        #: The arguments for this visitor in another process. It sends no SQL of its own there.
        self.credentials = {"headers": headers, "cookies": values}

    def reset(self):
        """Forget the earlier requests, and their messages, since plain Django is sometimes asked twice."""
        self.cookies = deepcopy(self._first_cookies)
        if self._first_session and dict((session := self.session).items()) != self._first_session:
            session.clear()
            session.update(self._first_session)
            session.save()

    def submit(self, url, **changes):
        """Send the page's form that has the first of these fields. It must be accepted."""
        forms = _Forms(self.get(url).text).found
        action, values = next((action, values) for action, values in forms if next(iter(changes)) in values)
        self._expect(self.post(urljoin(url, action), values | changes), 302)

    def press(self, url):
        """Press a button that posts nothing but the CSRF token."""
        self._expect(self.post(url, {"csrfmiddlewaretoken": CSRF_SECRET}), 302)

    def send(self, method, url, **data):
        """Call a JSON API, which must accept that."""
        response = getattr(self, method)(url, data, content_type="application/json")
        self._expect(response, 200, 201, 204)
        return response.json() if response.content else None

    def _expect(self, response, *statuses):
        if response.exc_info:
            raise response.exc_info[1]
        if response.status_code not in statuses:
            errors = re.findall(r"(?s)(?:error|invalid|danger)[^<>]*>.{200}", response.text) or response.text
            raise AssertionError(f"{response.request['PATH_INFO']}: {response.status_code} {errors[:2000]}")


class _Forms(HTMLParser):
    """`found` has each form's action, and the values that a browser would send."""

    def __init__(self, page):
        super().__init__()
        self.found, self._values, self._select, self._textarea = [], {}, {}, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        name, value, kind = attributes.get("name"), attributes.get("value") or "", attributes.get("type")
        if tag == "form":
            self._values = {}
            self.found.append((attributes.get("action") or "", self._values))
        elif tag == "select":
            self._select = attributes
            self._values[name or ""] = []
        elif tag == "option":
            chosen, several = self._values[self._select.get("name") or ""], "multiple" in self._select
            if "selected" in attributes or not (chosen or several):
                chosen[:] = [*chosen, value] if several else [value]
        elif tag == "textarea" and name:
            self._textarea, self._values[name] = name, [""]
        elif tag == "input" and name and kind not in ("submit", "button", "file"):
            chosen = self._values.setdefault(name, [])
            if kind not in ("checkbox", "radio"):
                chosen.append(value)
            elif "checked" in attributes:
                chosen.append(value or "on")

    def handle_data(self, data):
        if self._textarea:
            self._values[self._textarea] = [data.removeprefix("\n")]

    def handle_endtag(self, tag):
        self._textarea = None


def links(url, text, urlconf):
    """Each link into the site, with its view's route and the names of its parameters."""
    for target in dict.fromkeys("".join(groups) for groups in _LINK.findall(text)):
        try:
            parts = urlsplit(urljoin(_ORIGIN + url, html.unescape(target.replace("\\/", "/"))))
        except ValueError:
            continue
        link = f"{parts.path}?{parts.query}" if parts.query else parts.path
        if parts.netloc != "testserver" or any(re.search(pattern, link) for pattern in _AVOIDED):
            continue
        if (route := _route(parts.path, urlconf)) is not None:
            yield link, route, tuple(sorted({name for name, _ in parse_qsl(parts.query)}))


@cache
def _route(path, urlconf):
    if path.startswith(settings.STATIC_URL):
        return None
    try:
        return resolve(path, urlconf).route
    except Resolver404:
        return None
