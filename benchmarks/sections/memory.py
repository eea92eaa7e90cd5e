"""Plain querysets that a scope answers from the process's memory.

They run on loopback, and through a proxy that adds 1 ms to each round trip to both servers. Most of such a
read's time is Django's own, which builds the query before the package sees it.
"""

import os
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import count
from math import inf
from time import perf_counter
from timeit import repeat
from unittest.mock import patch

from django.db.models import F
from django.db.models.functions import Length

from benchmarks import queries, timing
from benchmarks.distance import far_away
from benchmarks.queries import Spelling
from benchmarks.report import duration, factor, table
from benchmarks.sides import INDEX, ORM, PEERS, Failed, here

KINDS = (INDEX, ORM, *PEERS)
READS_PER_SCOPE = 20
_NUMBERS = count()


def memory(stage, report):
    rows = []
    for place, goals in (("on loopback", (3, 2)), ("at 1 ms", (5, 4))):
        with ExitStack() as stack:
            reach = (lambda port: stack.enter_context(far_away(port))) if "ms" in place else None
            sides = {kind: stack.enter_context(stage.new_side(kind, reach)) for kind in KINDS}
            for query in queries.READS[:2]:
                title = f"{query.title}, from memory, {place}"
                timing.require_equal(
                    {k: side(_load, query, stage.sample) for k, side in sides.items()}, title
                )
                times = timing.interleave(sides, stage.seconds)
                if times[INDEX].misses:
                    raise Failed(f"{title}: SQL answered. {times[INDEX].reason}")
                each = {kind: times[kind].median / READS_PER_SCOPE for kind in KINDS}
                ratios = each[ORM] / each[INDEX], min(map(each.get, PEERS)) / each[INDEX]
                for rival, ratio, goal in zip(("the ORM", "the better cache"), ratios, goals, strict=True):
                    report.faster(f"{title}, against {rival}", ratio, goal)
                rows.append(
                    (f"{query.title}, {place}", *(duration(each[k]) for k in KINDS), *map(factor, ratios))
                )
    head = (f"Per read, {READS_PER_SCOPE} to a scope", *KINDS, "Against the ORM", "Against the better cache")
    report.show(
        "memory", table(head, rows), *(each(stage, report) for each in (_in_vain, _admission, _counting))
    )


def _in_vain(stage, report):
    with stage.new_side(INDEX) as usual, stage.new_side(INDEX, REDIS_INDEX={"MEMORY_BYTES": 0}) as off:
        taken = {usual: [], off: []}
        for _ in range(max(3, int(150 * stage.seconds))):
            for side, own in taken.items():
                own.append(side(_write_and_read, stage.sample))
    ratio = timing.Times(taken[usual]).median / timing.Times(taken[off]).median
    report.at_most("a scope that finds nothing in memory, against memory off", ratio, 1.1)
    return f"With a write before each, a scope takes {factor(ratio)} the time that it takes with memory off."


def _admission(stage, report):
    """What each rule of `query/admission.py` gains where it applies."""
    gains = []
    with stage.new_side(INDEX) as usual, stage.new_side(INDEX) as without:
        without(_admit_everything)
        for title, work in (("the local cache", _write_and_get), ("the shared cache", _never_again)):
            taken = {usual: [], without: []}
            for _ in range(max(3, int(600 * stage.seconds))):
                for side, own in taken.items():
                    own.append(side(work, stage.sample))
            gains.append(timing.Times(taken[without]).median / timing.Times(taken[usual]).median)
            report.faster(f"admission to {title}, against admitting everything", gains[-1], 1.15)
    return (
        f"Without the rules of admission, a scope with one read that a write has outdated takes "
        f"{factor(gains[0])} the time. One with {READS_PER_SCOPE} reads that are never repeated takes "
        f"{factor(gains[1])}."
    )


def _counting(stage, report):
    with stage.new_side(INDEX) as side:
        share = 100 * side(_share_of_the_tally, stage.sample)
    report.at_most("the tally, of a read from memory", share, 1, "%")
    return f"The tally, with 100 shapes to flush every 5 s, takes {share:.2f}% of a read from memory."


# The rest runs in a side's process.


def _scope():
    if here.kind != INDEX:
        return nullcontext()
    from django_redis_index import read_scope

    return read_scope()


def _in_one_scope(query, sample):
    calls = (query.calls(Spelling(here.model, False), sample) * READS_PER_SCOPE)[:READS_PER_SCOPE]

    def call():
        with _scope():
            for each in calls:
                found = each()
        return found

    return [call]


def _load(query, sample):
    if here.kind == INDEX:
        timing.catch_up()
    return timing.load(_in_one_scope, query, sample)


def _write_and_read(sample):
    timing.catch_up()
    here.model.objects.filter(pk=1).update(dep_delay=F("dep_delay"))
    (call,) = _in_one_scope(queries.READS[0], sample)
    started = perf_counter()
    call()
    return perf_counter() - started


def _admit_everything():
    from django_redis_index.query import admission

    admission.MAX_OUTDATED = admission.MAX_UNUSED = inf


def _timed_scope(reads):
    started = perf_counter()
    with _scope():
        for read in reads:
            read()
    return perf_counter() - started


def _write_and_get(sample):
    timing.catch_up()
    here.model.objects.filter(pk=1).update(dep_delay=F("dep_delay"))
    return _timed_scope([partial(here.model.objects.get, code=sample.codes[0])])


def _never_again(sample):
    timing.catch_up()
    flights = here.model.objects.annotate(letters=Length("tailnum"))
    reads = [
        partial(flights.get, code=sample.codes[0], pk__gt=-next(_NUMBERS) - os.getpid() * 10**6)
        for _ in range(READS_PER_SCOPE)
    ]
    return _timed_scope(reads)


def _share_of_the_tally(sample):
    """Timed by itself: it is far below the noise of a read."""
    from django_redis_index.exceptions import NoIndex
    from django_redis_index.query import reporting
    from django_redis_index.sync import tally

    timing.catch_up()
    (call,) = _in_one_scope(queries.READS[0], sample)
    call()
    whole = min(repeat(call, number=5, repeat=20)) / 5 / READS_PER_SCOPE
    with patch.object(reporting, "count_served") as watched:
        call()
    counting = (
        min(repeat(partial(reporting.count_served, *watched.call_args.args), number=1000, repeat=20)) / 1000
    )

    def flush():
        for at in range(100):
            tally.add(at, tally.refused(here.model, None, NoIndex(f"Shape {at}"))).counts[tally.SQL] += 1
        tally.flush()

    return counting / whole + min(repeat(flush, number=1, repeat=5)) / tally.SECONDS
