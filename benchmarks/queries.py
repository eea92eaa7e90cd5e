"""The measured reads, spelled as a user would. Each function gives the calls that a side cycles through."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from django.db.models import Count

FACETS = {"carrier": "UA", "origin": "EWR"}


class Spelling:
    """The two ways to ask: through the mirror, or through the ORM alone, which is how the caches are used."""

    def __init__(self, model, mirrored):
        flights = model.objects
        self.get = flights.redis_get if mirrored else flights.get
        self.aget = flights.aredis_get if mirrored else flights.aget
        self.filter = flights.redis_filter if mirrored else flights.filter
        self.flights, self.mirrored = flights, mirrored

    def newest(self, dest, offset=0):
        return self.filter(dest=dest).order_by("-scheduled", "-pk")[offset : offset + 20]

    def busiest(self):
        return self.flights.values_list("dest").annotate(n=Count("*")).order_by("-n", "dest")[:10]


def get(ask, sample):
    return [partial(ask.get, code=code) for code in sample.codes]


def page(ask, sample):
    return [lambda dest=dest: list(ask.newest(dest)) for dest in sample.destinations[:10]]


def deep_page(ask, sample):
    return [lambda: list(ask.newest(sample.destinations[0], sample.deep_offset))]


def range_count(ask, sample):
    return [lambda: ask.filter(dep_delay__range=(1, 60)).count()]


def facet_count(ask, sample):
    return [lambda: ask.filter(**FACETS).count()]


def facet_page(ask, sample):
    def call():
        worst = ask.filter(**FACETS, dep_delay__isnull=False).order_by("-dep_delay", "-pk")[:20]
        return [*worst, ask.filter(**FACETS).count()]

    return [call]


def top(ask, sample):
    return [partial(ask.flights.redis_top, "dest", 10) if ask.mirrored else lambda: list(ask.busiest())]


async def _listed(queryset):
    return [each async for each in queryset]


def async_get(ask, sample):
    return [partial(ask.aget, code=code) for code in sample.codes]


def async_page(ask, sample):
    return [lambda dest=dest: _listed(ask.newest(dest)) for dest in sample.destinations[:10]]


def async_count(ask, sample):
    return [lambda: ask.filter(dep_delay__range=(1, 60)).acount()]


def async_top(ask, sample):
    return [partial(ask.flights.aredis_top, "dest", 10) if ask.mirrored else lambda: _listed(ask.busiest())]


def async_many(ask, sample):
    return [lambda: asyncio.gather(*(ask.aget(code=code) for code in sample.codes[:50]))]


class Query(NamedTuple):
    calls: Callable
    title: str
    #: How many times faster it should be than the ORM, and than the better cache's warm hit.
    against_orm: float | None = None
    against_peer: float | None = None
    #: Whether its time should stay the same as the table grows.
    steady: bool = False

    @property
    def name(self):
        return self.calls.__name__


READS = (
    Query(get, "get by unique code", 3.5, 2, steady=True),
    Query(page, "one destination, newest 20", 3.5, 2, steady=True),
    Query(deep_page, "the same at offset {deep_offset:,}", 20, 2, steady=True),
    Query(range_count, "count of a delay range", 20, 2, steady=True),
    Query(facet_count, "count on carrier and origin", 50, 2),
    Query(facet_page, "carrier and origin, worst 20 delays, with the count", 10, 2),
    Query(top, "top 10 destinations", 150, 2, steady=True),
)
ASYNC_READS = (
    Query(async_get, "async get by unique code"),
    Query(async_page, "async newest 20"),
    Query(async_count, "async count of a delay range"),
    Query(async_top, "async top 10"),
    Query(async_many, "50 async gets at once"),
)
