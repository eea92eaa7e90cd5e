"""Answers requests with Django's WSGI handler, and tells what became of each. Runs in a side's process."""

import cProfile
import pickle
import pstats
import sys
import warnings
from collections import defaultdict
from functools import cache
from io import BytesIO
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from django.core.handlers.wsgi import WSGIHandler

from benchmarks.shop.visitors import comparable, count_trips
from benchmarks.sides import Failed, here, set_up

HOST, VIEW_HEADER = "testserver", "View-Ran"
HIT, RECHECKED, STORED, RENDERED = "hit", "rechecked", "stored", "rendered"
_profiles = defaultdict(cProfile.Profile)


class Answer(NamedTuple):
    outcome: str
    seconds: float
    trips: int  # to Redis
    text: str


class _Handler(WSGIHandler):
    """Says in a header whether the view ran, which does not rest on any cache's own word."""

    def __init__(self):
        warnings.filterwarnings("ignore", "Whoosh does not handle")
        super().__init__()

    def make_view_atomic(self, view):
        """Django calls it just before the view, once no middleware has answered."""
        self._view_ran = True
        return super().make_view_atomic(view)

    def get_response(self, request):
        self._view_ran = False
        response = super().get_response(request)
        response[VIEW_HEADER] = "yes" if self._view_ran else "no"
        return response


def for_gunicorn(path):
    """The file holds the arguments of `set_up()`."""
    set_up(*pickle.loads(Path(path).read_bytes()))
    return _Handler()


def outcome_of(headers):
    """One of the four outcomes above, or the page cache's code for why it has not stored the page."""
    ran, status = headers[VIEW_HEADER] == "yes", headers.get("Cache-Status")
    if status is None:
        return RENDERED if ran else HIT
    if ran == ("; hit" in status):
        raise Failed(f"Cache-Status is {status!r}, but the view {'ran' if ran else 'did not run'}.")
    return status.partition("detail=")[2] or (STORED if ran else HIT)


@cache
def _handler():
    count_trips()
    return _Handler()


def call(address, cookies=""):
    """Returns the outcome, the seconds from the handler's call to the response's `close()`, and the body."""
    handler, (path, _, query), started = _handler(), address.partition("?"), []
    environ = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "SERVER_NAME": HOST,
        "SERVER_PORT": "80",
        "HTTP_HOST": HOST,
        "HTTP_COOKIE": cookies,
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.url_scheme": "http",
        "wsgi.input": BytesIO(),
    }
    here.trips, began = 0, perf_counter()
    response = handler(environ, lambda *arguments: started.extend(arguments))
    body = b"".join(response)
    response.close()
    seconds = perf_counter() - began
    if not started[0].startswith("200"):
        raise Failed(f"{address} answered with {started[0]}.")
    return outcome_of(dict(started[1])), seconds, body


def ask(address, cookies, times=1, profile=None):
    """`profile` is the title of the profile to add these requests to."""
    answers = []
    for _ in range(times):
        outcome, seconds, body = (
            _profiles[profile].runcall(call, address, cookies) if profile else call(address, cookies)
        )
        answers.append((outcome, seconds, here.trips, body))
    return [Answer(*each[:3], comparable(each[3])) for each in answers]


def reason_for(address, cookies):
    """The page cache's full reason. Timed requests have no receiver, which would add to their time."""
    from django_redis_index.signals import page_answered

    def note(reason, hint, **details):
        told.append(f"{reason} {hint}".strip())

    told = []
    page_answered.connect(note)
    call(address, cookies)
    page_answered.disconnect(note)
    return told[0]


def print_profiles():
    for title, profile in _profiles.items():
        print(f"== Profile of {title}")
        stats = pstats.Stats(profile)
        stats.strip_dirs().sort_stats("tottime").print_stats(25).sort_stats("cumtime").print_stats(60)
    sys.stdout.flush()
