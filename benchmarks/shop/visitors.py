"""Requests pages through the whole of Django. Runs in a side's process."""

import re
import warnings
from time import perf_counter
from typing import NamedTuple

from django.test import Client
from redis.connection import AbstractConnection

from benchmarks.sides import Failed, here, timed

_TOKEN = re.compile(r'(csrfmiddlewaretoken" value=")\w+')
_CLOCK = re.compile(r'<meta name="created"[^>]*>|\d+\xa0minutes?')


class Page(NamedTuple):
    text: str
    seconds: float
    trips: int  # to Redis


def count_trips():
    send = AbstractConnection.send_packed_command

    def counting(*arguments, **options):
        here.trips += 1
        return send(*arguments, **options)

    here.trips, AbstractConnection.send_packed_command = 0, counting


def arrive():
    """A new visitor, at a server that has been running."""
    if not hasattr(here, "client"):
        count_trips()
        warnings.filterwarnings("ignore", "Whoosh does not handle")
        here.client = Client()
    here.client.cookies.clear()


@timed
def request(address, form=None):
    here.trips, started = 0, perf_counter()
    response = here.client.get(address) if form is None else here.client.post(address, form)
    seconds = perf_counter() - started
    if response.status_code != (200 if form is None else 302):
        raise Failed(f"{address} answered with {response.status_code}.")
    return Page(comparable(response.content), seconds, here.trips)


def listed(text):
    """The pks of the products on a page."""
    return [int(pk) for pk in re.findall(r"/basket/add/(\d+)/", text)]


def comparable(content):
    """The text without what two renders of the same rows may differ in."""
    return _CLOCK.sub("", _TOKEN.sub(r"\1", content.decode()))
