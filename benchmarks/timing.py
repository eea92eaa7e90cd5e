"""Times calls in short turns, side after side, so that a change in the machine's load hits all alike."""

import asyncio
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle
from statistics import fmean, median
from time import perf_counter, process_time, sleep

from django.db.models import Model

from benchmarks.queries import Spelling
from benchmarks.sides import INDEX, Failed, here, timed

TURNS = 40


@dataclass
class Times:
    seconds: list[float] = field(default_factory=list)
    #: Reads that SQL answered, and the mirror's reason for the last of them.
    misses: int = 0
    reason: str = ""
    #: The process's CPU time, for all the calls.
    cpu: float = 0.0

    @property
    def median(self):
        return median(self.seconds)

    @property
    def mean(self):
        return fmean(self.seconds)

    @property
    def p99(self):
        return sorted(self.seconds)[len(self.seconds) * 99 // 100]

    def add(self, other):
        self.seconds += other.seconds
        self.cpu += other.cpu
        self.misses, self.reason = self.misses + other.misses, other.reason or self.reason


def total(several):
    whole = Times()
    for each in several:
        whole.add(each)
    return whole


def ratio(theirs, ours):
    """Of two sides' times, as the median over their rounds."""
    return median(a.median / b.median for a, b in zip(theirs, ours, strict=True))


def interleave(sides, seconds, turns=TURNS):
    """Runs what each side was last given by `load()`. Takes and returns a dict."""
    return {name: total(each) for name, each in rounds(sides, seconds, turns).items()}


def rounds(sides, seconds, turns):
    """As `interleave()`, with the times of each turn kept apart."""
    times, names = {name: [] for name in sides}, list(sides)
    for turn in range(turns):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(sides[name](_turn, seconds / turns))
    return times


def require_equal(answers, title):
    (first, expected), *others = answers.items()
    if not all(expected):
        raise Failed(f"{title}: an answer of {first} is empty, which would prove nothing.")
    for name, found in others:
        for ours, theirs in zip(expected, found, strict=True):
            if ours != theirs:
                raise Failed(f"{title}: {first} and {name} differ.\n{ours}\n{theirs}")


# The rest runs in a side's process.


def load(make, *arguments):
    """Takes the calls that `make(*arguments)` returns, and runs each once. Returns their answers.

    They are awaited if the name of `make` starts with "async_".
    """
    here.before_turn = None
    calls = make(*arguments)
    here.calls, here.asynchronous = cycle(calls), make.__name__.startswith("async_")
    return [columns(_loop().run(_awaited(call)) if here.asynchronous else call()) for call in calls]


async def _awaited(call):
    return await call()


def load_query(query, sample, by_sql=False):
    mirrored = here.kind == INDEX and not by_sql
    if mirrored:
        catch_up()
    return load(query.calls, Spelling(here.model, mirrored), sample)


def catch_up():
    """Returns once the mirror serves."""
    here.model.objects.redis_required().filter(pk=1).exists()


def columns(answer):
    """Models compare by pk alone, which would hide a wrong value."""
    if isinstance(answer, Model):
        return [getattr(answer, each.attname) for each in answer._meta.concrete_fields]
    return [columns(each) for each in answer] if isinstance(answer, list) else answer


@cache
def _loop():
    return asyncio.Runner()


@timed
def _turn(seconds):
    if here.before_turn:
        here.before_turn()
    here.misses, here.reason, started = 0, "", process_time()
    taken = _loop().run(_time_async(seconds)) if here.asynchronous else _time(seconds)
    return Times(taken, here.misses, here.reason, process_time() - started)


def _time(seconds):
    taken, deadline = [], perf_counter() + seconds
    for call in here.calls:
        if here.pause:
            sleep(here.pause)
        started = perf_counter()
        call()
        taken.append(perf_counter() - started)
        if started + taken[-1] >= deadline:
            return taken


async def _time_async(seconds):
    taken, deadline = [], perf_counter() + seconds
    for call in here.calls:
        started = perf_counter()
        await call()
        taken.append(perf_counter() - started)
        if started + taken[-1] >= deadline:
            return taken
