"""Throughput of several processes that read random ranges and pages, and write in between.

Queries seldom repeat between two writes, which is the caches' worst case. Throughput is measured in turns of
two seconds. With one `update()` for each read, a write pays for its trigger and its sync, which one read
barely wins back. That case meets its target in some runs.
"""

import random
from collections import Counter
from contextlib import ExitStack
from time import perf_counter

from django.db.models import F

from benchmarks import tables, timing
from benchmarks.queries import Spelling
from benchmarks.report import factor, spread, table
from benchmarks.sides import CACHALOT, INDEX, ORM, PEERS, here, timed

PROCESSES = 4


def mixed(stage, report):
    title = "random ranges and pages, 1 `save()` per 20 reads"
    rates, rows = _measure(stage, (INDEX, ORM, *PEERS), [(_save, 20)], turns=3)[0]
    for kind in (ORM, *PEERS):
        report.faster(f"{title}, throughput against {kind}", rates[INDEX] / rates[kind], 3)
    _note_loss(report, title, rates)
    report.show("mixed", table(("Side", *_HEAD), rows))


def busy(stage, report):
    """cacheops is left out: `update()` does not expire what it has cached."""
    cases = {
        "by pk, 1 per 20 reads": (_update_by_pk, 20),
        "by code, 1 per 20 reads": (_update_by_code, 20),
        "by code, 1 per read": (_update_by_code, 1),
    }
    lines, results = [], _measure(stage, (INDEX, ORM, CACHALOT), cases.values(), turns=2)
    for title, (rates, rows) in zip(cases, results, strict=True):
        _note_loss(report, f"`update()` {title}", rates)
        if title.endswith("per read"):
            share = float(rows[0][4].rstrip("%"))
            fault = f"{share:g}% from Redis" * (share < 95)
            report.faster(
                f"`update()` {title}, throughput against the ORM", rates[INDEX] / rates[ORM], 1, fault
            )
        lines += [(title if row[0] == INDEX else "", *row) for row in rows]
    report.show("busy", table(("`update()`", "Side", *_HEAD), lines))


_HEAD = ("Operations a second", "Read, median / p99", "Write, median / p99", "Reads from Redis", "Our lead")


def _note_loss(report, title, rates):
    report.compare(title, 1 / rates[INDEX], {kind: 1 / rate for kind, rate in rates.items() if kind != INDEX})


def _measure(stage, kinds, cases, turns):
    with ExitStack() as stack:
        teams = {
            kind: [stack.enter_context(stage.new_side(kind)) for _ in range(PROCESSES)] for kind in kinds
        }
        for team in teams.values():
            for number, side in enumerate(team):
                side(_join, number, stage.sample)
        return [_race(teams, write, every, turns, 2 * stage.seconds) for write, every in cases]


def _race(teams, write, every, turns, seconds):
    reads, writes = ({kind: timing.Times() for kind in teams} for _ in range(2))
    rates = Counter()
    for _ in range(turns):
        for kind, team in teams.items():
            if kind == INDEX:  # its lease ran out while the others had their turns
                team[0](timing.catch_up)
            for side in team:
                side.begin(_work, write, every, seconds)
            for side in team:
                read, written, elapsed = side.result()
                reads[kind].add(read)
                writes[kind].add(written)
                rates[kind] += (len(read.seconds) + len(written.seconds)) / elapsed / turns
    timing.require_equal(teams[INDEX][0](_both_answers), "After the traffic")
    rows = []
    for kind, team in teams.items():
        team[0](tables.vacuum)
        share = "" if kind == ORM else f"{1 - reads[kind].misses / len(reads[kind].seconds):.1%}"
        lead = "" if kind == INDEX else factor(rates[INDEX] / rates[kind])
        rows.append((kind, f"{rates[kind]:,.0f}", spread(reads[kind]), spread(writes[kind]), share, lead))
    return rates, rows


# The rest runs in a side's process.


def _join(number, sample):
    here.random, here.sample = random.Random(number), sample
    own = here.random.sample(range(1 + number, sample.rows + 1, PROCESSES), 200)
    here.flights = list(here.model.objects.filter(pk__in=own).order_by("pk"))
    ask = Spelling(here.model, here.kind == INDEX)
    for _ in range(20):
        _read(ask, here.random)


def _read(ask, dice):
    """In equal parts: the count of a delay range, its first page, and one of a destination's 50 newest."""
    kind, low = dice.randrange(3), dice.randrange(-10, 120)
    if kind == 2:
        return list(ask.newest(dice.choice(here.sample.destinations), 20 * dice.randrange(50)))
    delayed = ask.filter(dep_delay__range=(low, low + dice.randrange(5, 60)))
    return list(delayed.order_by("dep_delay", "pk")[:20]) if kind else delayed.count()


def _save(flight, dice):
    flight.dep_delay = dice.randrange(-10, 180)
    flight.save()


def _update_by_pk(flight, dice):
    here.model.objects.filter(pk=flight.pk).update(dep_delay=F("dep_delay") + dice.choice((-1, 1)))


def _update_by_code(flight, dice):
    here.model.objects.filter(code=flight.code).update(dep_delay=F("dep_delay") + dice.choice((-1, 1)))


@timed
def _work(write, every, seconds):
    ask, dice = Spelling(here.model, here.kind == INDEX), here.random
    reads, writes, begun = timing.Times(), timing.Times(), perf_counter()
    while perf_counter() < begun + seconds:
        here.misses = 0
        for _ in range(every):
            started = perf_counter()
            _read(ask, dice)
            reads.seconds.append(perf_counter() - started)
        reads.misses += here.misses
        started = perf_counter()
        write(dice.choice(here.flights), dice)
        writes.seconds.append(perf_counter() - started)
    return reads, writes, perf_counter() - begun


def _both_answers():
    served, plain = Spelling(here.model, True), Spelling(here.model, False)
    served.filter = here.model.objects.redis_required().filter
    return {
        name: [[timing.columns(_read(ask, random.Random(seed)))] for seed in range(60)]
        for name, ask in (("Redis", served), ("SQL", plain))
    }
