"""What the tests of cache groups share."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections

from django_redis_index import CacheGroup
from django_redis_index.following import waiting
from django_redis_index.groups import expiry, misses
from django_redis_index.store.transport import Transport

MISS = "miss"


@pytest.fixture
def group():
    yield CacheGroup("things", timeout=600)
    misses.clear()
    expiry.failed_expiries().keys.clear()


@pytest.fixture
def round_trips(monkeypatch):
    """Per exchange with Redis, the names of its scripts."""
    trips = []

    def spy(method):
        def run(self, calls):
            trips.append([call.script.name for call in calls])
            return method(self, calls)

        return run

    for name in ("run", "arun"):
        monkeypatch.setattr(Transport, name, spy(getattr(Transport, name)))
    return trips


@pytest.fixture
def waiters(monkeypatch):
    """The callers that have had to wait for another."""
    found, pause = set(), waiting.Patience.pause

    def spy(self, *outcome):
        if seconds := pause(self, *outcome):
            found.add(self)
        return seconds

    monkeypatch.setattr(waiting.Patience, "pause", spy)
    return found


def peek(cache, group, key="key"):
    """`get()`, without a later `set()` being tied to its miss."""
    found = cache.get(group, key, MISS)
    misses.clear()
    return found


def never():
    raise AssertionError("This should have been a hit.")


def closing_connections(function, *args):
    try:
        return function(*args)
    finally:
        connections.close_all()


def elsewhere(function, *args):
    """Call it in another thread, with its own connections and context."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(closing_connections, function, *args).result(60)
