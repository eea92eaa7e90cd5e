"""What a write costs with the mirror, and what the package costs a model that has none.

Each write changes an indexed column. The means include the occasional write that also shortens the log.
`update()` runs nine times, so its p99 is its slowest run.

A `save()` needs a ticket from Redis, the committed row from SQL and a write to Redis, in that order. "The
limit" times those trips alone. The trigger, the two scripts and our Python come on top. Each trip wakes
another process, so the ratio follows the host's load.

A model with no mirror is timed in four processes that have the package and four that do not. The noise is how
far apart the latter are. Such a model passes through the package's execute wrapper, so the last column
switches that on and off, call by call, in one process.
"""

from contextlib import ExitStack
from datetime import date
from functools import partial
from itertools import count
from random import Random
from statistics import median
from time import perf_counter

from django.db import connection
from django.db.models import F

from benchmarks import tables, timing
from benchmarks.report import duration, factor, spread, table
from benchmarks.sections.reads import socket_get
from benchmarks.sides import BYSTANDER, INDEX, ORM, Failed, here, timed

_UPDATES = 9
_PROCESSES = 4


def writes(stage, report):
    sides = {kind: stage.side(kind) for kind in (INDEX, ORM)}
    for side in sides.values():
        side(timing.load, _saves, stage.rows)
    before = stage.redis_seconds()
    with stage.new_side(ORM) as floor:
        floor(timing.load, _saves_with_trips, stage.rows)
        saves = timing.interleave(sides | {"floor": floor}, 4 * stage.seconds)
    spent = zip(before, stage.redis_seconds(), strict=True)
    report.redis_costs["`save()`"] = tuple((now - then) / len(saves[INDEX].seconds) for then, now in spent)
    sides[INDEX](_require_mirrored, list(_spaced(stage.rows)))

    size = min(10_000, stage.rows // 2)
    updates, catch_ups = {kind: timing.Times() for kind in sides}, []
    for turn in range(_UPDATES):
        first = 1 + turn * (stage.rows - size) // _UPDATES
        for kind in list(sides)[:: -1 if turn % 2 else 1]:
            updates[kind].seconds.append(sides[kind](_update, first, size))
        catch_ups.append(sides[INDEX](_require_mirrored, list(range(first, first + size, size // 200))))

    rows = []
    for title, times, goal in (("`save()`", saves, 2.3), (f"`update()` of {size:,} rows", updates, 2)):
        ours, plain = times[INDEX], times[ORM]
        report.at_most(f"{title}, against a plain one", ours.median / plain.median, goal)
        report.compare(title, ours.median, {ORM: plain.median})
        ratios = (factor(ours.median / plain.median), factor(ours.mean / plain.mean))
        rows.append((title, spread(ours), spread(plain), *ratios))
    report.show(
        "writes",
        table(("Median / p99", INDEX, ORM, "Cost, by medians", "Cost, by means"), rows),
        f"After that `update()`, Redis answers again once {duration(median(catch_ups))} of catch-up is done.",
        "The limit: a plain `save()`, two `GET`s on a bare socket and a `SELECT` of the row, with no trigger "
        f"and no other work, takes {duration(saves['floor'].median)}, "
        f"or {factor(saves['floor'].median / saves[ORM].median)} a plain one.",
        f"Measured on {date.today()}, by `python run.py bench writes`.",
    )
    for side in sides.values():
        side(tables.vacuum)


def unmirrored(stage, report):
    rows = []
    with ExitStack() as stack:
        # Two processes that run the same code differ by about as much as the target allows. So take several.
        sides = {
            (kind, number): stack.enter_context(stage.new_side(kind))
            for number in range(_PROCESSES)
            for kind in (BYSTANDER, ORM)
        }
        for title, make in (("`get()`", _gets), ("`save()`", _saves)):
            for side in sides.values():
                side(timing.load, make, stage.rows)
            times = timing.interleave(sides, stage.seconds, 4 * timing.TURNS)
            ours, plain = ([times[kind, n].median for n in range(_PROCESSES)] for kind in (BYSTANDER, ORM))
            extra, noise = 100 * (median(ours) / median(plain) - 1), 100 * (max(plain) / min(plain) - 1)
            report.at_most(f"{title} of a model that is not mirrored, extra time", extra, 2, "%")
            wrapper = 100 * (sides[BYSTANDER, 0](_wrapper_cost, 4 * stage.seconds) - 1)
            shares = (f"{extra:+.1f}%", f"{noise:.1f}%", f"{wrapper:+.1f}%")
            rows.append((title, duration(median(ours)), duration(median(plain)), *shares))
    head = ("Not mirrored, median", "With the package", "Without", "Difference", "Noise", "The wrapper alone")
    report.show("unmirrored", table(head, rows))
    stage.side(ORM)(tables.vacuum)


def _spaced(rows):
    return range(1, rows + 1, rows // 200)


def _gets(rows):
    return [partial(here.model.objects.get, pk=pk) for pk in _spaced(rows)]


def _saves(rows):
    delays = count()

    def save(flight):
        flight.dep_delay = next(delays) % 293  # a prime, so that every save changes an indexed column
        flight.save()

    # As a site's readers would. Writers do not sync a mirror that nobody reads.
    here.before_turn = timing.catch_up if here.kind == INDEX else None
    return [partial(save, flight) for flight in here.model.objects.filter(pk__in=_spaced(rows))]


def _saves_with_trips(rows):
    (get,), cursor = socket_get(), connection.cursor().cursor
    select = f"SELECT * FROM {here.model._meta.db_table} WHERE id = %s"

    def call(save):
        save()
        get()
        cursor.execute(select, [save.args[0].pk]).fetchall()
        get()

    return [partial(call, save) for save in _saves(rows)]


def _wrapper_cost(seconds):
    """The ratio of the medians with and without the execute wrapper, which is switched at random."""
    wrappers, random = connection.execute_wrappers, Random(0)
    if not wrappers:
        raise Failed("The package has no execute wrapper on this connection.")
    taken, deadline = {True: [], False: []}, perf_counter() + seconds
    while perf_counter() < deadline or not all(taken.values()):
        wrapped, call = random.random() < 0.5, next(here.calls)
        connection.execute_wrappers = wrappers if wrapped else []
        started = perf_counter()
        call()
        taken[wrapped].append(perf_counter() - started)
    connection.execute_wrappers = wrappers
    return median(taken[True]) / median(taken[False])


@timed
def _update(first, size):
    started = perf_counter()
    here.model.objects.filter(pk__gte=first, pk__lt=first + size).update(dep_delay=F("dep_delay") + 1)
    return perf_counter() - started


def _require_mirrored(pks):
    """Returns how long it waited for catch-up."""
    started = perf_counter()
    timing.catch_up()
    waited, flights = perf_counter() - started, here.model.objects.filter(pk__in=pks).order_by("pk")
    if timing.columns(list(flights.redis_required())) != timing.columns(list(flights)):
        raise Failed("Redis lacks a write.")
    return waited
