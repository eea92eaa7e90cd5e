"""A long-lived process of the site, which answers the crawler's requests."""

import pickle
import re
import sys
import traceback
from collections import Counter
from contextlib import suppress

from django.apps import apps
from django.contrib import admin
from django.core.cache import caches
from django.db import connections
from django.db.backends.signals import connection_created
from django.middleware import csrf
from django.urls import NoReverseMatch, reverse

from tests.sites.inside import application, site
from tests.sites.inside.browser import CSRF_SECRET, Browser, links


class Server:
    def __init__(self):
        self._sources, self._reasons = Counter(), Counter()
        csrf._get_new_csrf_string = lambda: CSRF_SECRET
        self._page = None
        if site.mode != "plain":
            from django_redis_index import signals

            signals.read_served.connect(self._served)
            signals.read_fell_back.connect(self._fell_back)
            signals.page_answered.connect(self._answered)

    def _answered(self, outcome, code, reason, **details):
        if code == "shadow":  # its reason begins with the outcome that it would have had
            outcome, reason = re.search(r"'(.*?)'\. ?(.*)", reason).groups()
            code = "first-miss" if "second miss" in reason else outcome * bool(reason)
        self._page = f"{code}: {reason}" if code and code != "first-miss" else code or outcome

    def _served(self, source, **details):
        self._sources[source] += 1

    def _fell_back(self, code, reason, **details):
        if code == "shadow":
            self._sources[reason.split("'")[1]] += 1
        else:
            self._reasons[code, str(reason)] += 1

    def hand_in_counts(self):
        from django_redis_index.sync import tally

        tally.flush()

    def arrive(self):
        self._visitors = {"anonymous": Browser()}

    def log_in(self):
        self._visitors = {"anonymous": Browser(), **application.visitors(Browser)}

    def credentials(self):
        return {name: browser.credentials for name, browser in self._visitors.items()}

    def arrive_as(self, credentials):
        self._visitors = {name: Browser(**each) for name, each in credentials.items()}

    def leave_log(self, sql):
        """Run that on each connection, now and later, unseen by Django and the package."""

        def run(connection, **details):
            connection.connection.cursor().execute(sql)

        connections.close_all()
        connection_created.connect(run, weak=False)
        for connection in connections.all():
            connection.ensure_connection()

    def start_marking(self):
        from tests.sites.inside.marks import Marks

        self._marks = Marks()

    def marks(self):
        return self._marks.own, self._marks.reads

    def open_and_unlist_status_page(self):
        """Its entry in the admin's menu is the one difference that the package means to make."""
        if apps.is_installed("django.contrib.admin"):
            with suppress(NoReverseMatch):
                response = self.get("admin", reverse("admin:django_redis_index_feed_changelist"))
                assert response["status"] == 200, response["traceback"]
                admin.site.unregister(apps.get_model("django_redis_index.Feed"))

    def clear_caches(self):
        for cache in caches.all():
            cache.clear()

    def reset(self, visitor):
        self._visitors[visitor].reset()

    def edit(self, text):
        application.edit_with_site(self._visitors, text)

    def edit_row(self, number):
        application.edit_row(number)

    def visit(self, visitor, url):
        self.reset(visitor)
        response = self.get(visitor, url)
        return response["status"], response["links"]

    def get(self, visitor, url):
        self._sources.clear()
        self._reasons.clear()
        response = self._visitors[visitor].get(url)
        if not site.shadow:
            del response["Cache-Status"]
        body = b"".join(response) if response.streaming else response.content
        head = [response.status_code, *(f"{name}: {value}" for name, value in response.items())]
        head += [f"Set-Cookie: {name}" for name in sorted(response.cookies)]
        if error := response.exc_info:
            head.append(repr(error[0]))
        text = "\n".join([*map(str, head), "", body.decode(errors="backslashreplace")])
        found = []
        if site.mode == "plain":
            assert "django_redis_index" not in sys.modules
            redirect = f' href="{response.get("Location", "")}"'
            found = list(links(url, text + redirect, getattr(response.wsgi_request, "urlconf", None)))
        return {
            "status": response.status_code,
            "text": text,
            "traceback": "".join(traceback.format_exception(*error, limit=-15)) if error else "",
            "links": found,
            "page": self._page,
            "sources": self._sources,
            "reasons": self._reasons,
        }


def serve(calls, answers):
    server = Server()
    while calls.peek():
        method, arguments = pickle.load(calls)
        pickle.dump(getattr(server, method)(*arguments), answers)
        answers.flush()
