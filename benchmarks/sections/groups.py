"""Expiry of a small and of a large cache group.

The first `expire()` finds every entry current, and is timed once. At the later ones, Redis still holds the
entries.
"""

from contextlib import ExitStack
from functools import cache, partial
from time import perf_counter

from django.core.cache import cache as django_cache

from benchmarks import timing
from benchmarks.report import duration, spread, table
from benchmarks.sides import INDEX, Failed
from example_project.flights import data

_VALUE = ["09:00", "10:30", "14:00"]


def groups(stage, report):
    small, large = 10, 100_000 * stage.rows // data.ROWS
    with ExitStack() as stack:
        sides = {size: stack.enter_context(stage.new_side(INDEX)) for size in (small, large)}
        for size, side in sides.items():
            side.begin(_fill, size)
        for side in sides.values():
            side.result()
        sides[large](timing.load, _hits, large)
        sides[small](timing.load, _plain_hits)
        hits = timing.interleave(sides, stage.seconds)
        first = {size: side(_first_expiry, size) for size, side in sides.items()}
        for size, side in sides.items():
            side(timing.load, _expiries, size)
        later = timing.interleave(sides, stage.seconds)
    ratio = later[large].median / later[small].median
    report.at_most(f"expiry of a cache group of {large:,} entries, against {small}", ratio, 1.3)
    report.compare(
        "a cache group's hit", hits[large].median, {"django-redis's `cache.get()`": hits[small].median}
    )
    rows = [(f"{size:,}", duration(first[size]), spread(later[size])) for size in sides]
    report.show(
        "groups",
        table(("Entries in the group", "First `expire()`", "Later ones, median / p99"), rows),
        f"A hit takes {spread(hits[large])}, and django-redis's `cache.get()` {spread(hits[small])}.",
    )


@cache
def _diary():
    from django_redis_index import CacheGroup

    return CacheGroup("diary", timeout=3600)


def _fill(size):
    _diary().expire(("another",))  # loads the script
    for key in range(size):
        if not _diary().set((size,), key, _VALUE):
            raise Failed("The cache group did not store a value.")


def _hits(size):
    return [partial(_diary().get, (size,), key) for key in range(10)]


def _plain_hits():
    django_cache.set("diary", _VALUE)
    return [partial(django_cache.get, "diary")]


def _first_expiry(size):
    def ends():
        return [_diary().get((size,), key) for key in (0, size - 1)]

    before, started = ends(), perf_counter()
    _diary().expire((size,))
    seconds = perf_counter() - started
    if (before, ends()) != ([_VALUE, _VALUE], [None, None]):
        raise Failed("The entries were not there before the expiry, or still there after it.")
    return seconds


def _expiries(size):
    return [partial(_diary().expire, (size,))]
