"""Every spelling of a read, in the working tree and in each release, side by side.

Each release is taken from git history, and has a process, a database and a Redis of its own. The reads in a
scope are plain querysets, and the first release has no scopes. Before a read is timed, it must name the
expected source in `read_served`.

Reads by plain keywords are slower than in 9b56b88, which gave them a short path of their own. They now take
the one pipeline, which runs about 45% more Python for a lookup, and no single step stands out. Since c546a96,
each read also checks the connection's server, role and settings. In a scope it checks every attribute of the
query too, and looks for a tie at the end of a slice and for a foreign key's missing target.
"""

from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from datetime import date
from functools import partial
from importlib import import_module
from operator import truediv
from statistics import median
from typing import NamedTuple

from django.db.models.functions import Length
from django.test import override_settings

from benchmarks import history, queries, timing
from benchmarks.queries import Query, Spelling
from benchmarks.report import duration, factor, table
from benchmarks.sections import spellings
from benchmarks.sections.reads import fallbacks, title_of
from benchmarks.sides import INDEX, ORM, Failed, here
from benchmarks.timing import total

TREE = "working tree"
#: By default, so many rounds take each side this long in all.
ROUNDS, SECONDS = 50, 0.7
READS_PER_SCOPE = 20


def annotated(ask, sample):
    """No index answers this."""
    flights = ask.filter().annotate(letters=Length("tailnum"))
    return [partial(flights.get, code=code) for code in sample.codes[:READS_PER_SCOPE]]


class Case(NamedTuple):
    name: str
    query: Query
    #: Who must answer, as `read_served` names it.
    source: str = "indexes"
    #: So many plain querysets are read in each scope. With 0 there is none, and `redis_filter()` is used.
    per_scope: int = 0
    #: Runs in each side's process, and returns what undoes it.
    set_up: Callable | None = None


def _related():
    related = import_module("benchmarks.related")
    related.create()
    return related.drop


def _receiver():
    return _listen(lambda **details: None)


def _pause():
    here.pause = spellings.PAUSE
    return partial(setattr, here, "pause", 0)


def _no_local_cache():
    override = override_settings(REDIS_INDEX={"MEMORY_BYTES": 0})
    override.enable()
    return override.disable


def _scoped(calls, title, source, per_scope=READS_PER_SCOPE):
    name = f"scope_{calls.__name__}_{source}" + "_once" * (per_scope == 1)
    title = f"{title}, {per_scope} to a scope, from the {_SOURCES[source]}"
    return Case(name, Query(calls, title), source, per_scope, None if source == "memory" else _no_local_cache)


_SOURCES = {"indexes": "indexes", "memory": "local cache", "remembered": "shared cache"}
_AFTER_A_PAUSE = f"after a pause of {spellings.PAUSE * 1000:.0f} ms"
CASES = (
    *(Case(each.name, each) for each in (*queries.READS, *spellings.SPELLINGS, *queries.ASYNC_READS)),
    Case("related_page", spellings.RELATED, set_up=_related),
    Case("get_heard", Query(queries.get, "get with a `read_served` receiver"), set_up=_receiver),
    Case("get_paused", Query(queries.get, f"get {_AFTER_A_PAUSE}"), set_up=_pause),
    _scoped(queries.get, "get", "indexes", 1),
    _scoped(queries.get, "get", "indexes"),
    _scoped(queries.page, "newest 20", "indexes"),
    _scoped(spellings.paginator, "a `Paginator`'s page", "indexes"),
    _scoped(annotated, "get with an annotation", "remembered"),
    _scoped(queries.get, "get", "memory", 1),
    _scoped(queries.get, "get", "memory"),
    _scoped(queries.page, "newest 20", "memory"),
    _scoped(annotated, "get with an annotation", "memory"),
)


def releases(stage, report, only=(), commits=history.RELEASES):
    rows, notes = [], []
    with ExitStack() as stack:
        sides = {ORM: stack.enter_context(stage.new_side(ORM))}
        sides |= {commit: stack.enter_context(stage.release(commit)) for commit in commits}
        sides[TREE] = stack.enter_context(stage.new_side(INDEX))
        servers = {name: stack.enter_context(stage.server(name).client()) for name in commits}
        servers[TREE] = stage.redis
        for case in CASES:
            if not only or case.name in only:
                title = title_of(case.query, stage)
                able = {name: side for name, side in sides.items() if side(_can_run, case)}
                rounds, redis_cpu = _measure(stage, case, title, able, servers)
                faults = [f"{name}: {fault}" for name in able if (fault := fallbacks(total(rounds[name])))]
                notes += [f"{title}, {fault}" for fault in faults]
                rows.append(_row(report, case, title, rounds, redis_cpu, commits, " ".join(faults)))
    others = (ORM, *commits)
    head = ("Per read", *others, TREE, *(f"Against {name}" for name in others))
    report.show(
        "releases",
        f"Each time is a median. A ratio is the median over {_rounds(stage)} rounds, in which the sides take "
        "turns; above 1, the working tree is faster. In brackets is that ratio for the CPU time of the "
        "process and its Redis together. The target is at least 1x against each release. "
        f"Measured on {date.today()} with {stage.rows:,} flights, by `python run.py bench releases`.",
        table(head, rows),
        *notes,
    )


def _rounds(stage):
    return max(4, round(ROUNDS * stage.seconds))


def _measure(stage, case, title, sides, servers):
    """Each side's rounds, and the seconds of CPU that its Redis has spent on a call."""
    timing.require_equal({name: side(_load, case, stage.sample) for name, side in sides.items()}, title)
    servers = {name: server for name, server in servers.items() if name in sides}
    before = {name: _work_of(server) for name, server in servers.items()}
    turns = max(4, _rounds(stage) // 2) if case.set_up is _pause else _rounds(stage)
    rounds, redis_cpu = timing.rounds(sides, SECONDS * stage.seconds, turns), {}
    for name, server in servers.items():
        scripts, cpu = (now - then for now, then in zip(_work_of(server), before[name], strict=True))
        times = total(rounds[name])
        if scripts < len(times.seconds) and not times.misses:
            raise Failed(f"{title}: Redis ran {scripts} scripts for {len(times.seconds)} calls of {name}.")
        redis_cpu[name] = cpu / len(times.seconds)
    for side in sides.values():
        side(_unload)
    return rounds, redis_cpu


def _work_of(server):
    info = server.info("all")
    return info.get("cmdstat_evalsha", {}).get("calls", 0), info["used_cpu_sys"] + info["used_cpu_user"]


def _row(report, case, title, rounds, redis_cpu, commits, fault):
    def cpu(name):
        return [turn.cpu / len(turn.seconds) + redis_cpu[name] for turn in rounds[name]]

    times = [
        duration(total(rounds[name]).median / (case.per_scope or 1)) if name in rounds else ""
        for name in (ORM, *commits, TREE)
    ]
    ratios = dict.fromkeys(commits, "")
    for commit in filter(rounds.__contains__, commits):
        by_time = timing.ratio(rounds[commit], rounds[TREE])
        report.faster(f"{title}, against {commit}", by_time, 1, fault)
        ratios[commit] = f"{factor(by_time)} ({factor(median(map(truediv, cpu(commit), cpu(TREE))))})"
    return title, *times, factor(timing.ratio(rounds[ORM], rounds[TREE])), *ratios.values()


# The rest runs in a side's process.


def _can_run(case):
    return (
        here.kind == ORM or not case.per_scope or hasattr(import_module("django_redis_index"), "read_scope")
    )


def _listen(receiver):
    """Returns what ends the listening."""
    if here.kind == ORM:
        return lambda: None
    signal = import_module("django_redis_index.signals").read_served
    signal.connect(receiver, weak=False)
    return partial(signal.disconnect, receiver)


def _in_scopes(case, sample):
    scope = nullcontext if here.kind == ORM else import_module("django_redis_index").read_scope
    calls = (case.query.calls(Spelling(here.model, False), sample) * case.per_scope)[: case.per_scope]

    def call():
        with scope():
            return [each() for each in calls]

    return [call]


def _load(case, sample):
    """Returns the answers, once the case's source has given them all."""
    here.undo = case.set_up() if case.set_up else lambda: None

    def run():
        if case.per_scope:
            return timing.load(_in_scopes, case, sample)
        return timing.load(case.query.calls, Spelling(here.model, here.kind == INDEX), sample)

    if here.kind == ORM:
        return run()
    sources = set()
    stop = _listen(lambda source="indexes", **details: sources.add(source))
    for _ in range(10):  # the caches fill, and a mirror that had no readers catches up
        timing.catch_up()
        sources.clear()
        here.misses = 0
        answers = run()
        if sources == {case.source} and not here.misses:
            stop()
            return answers
    raise Failed(f"{case.name}: expected {case.source}, but {sorted(sources)} answered. {here.reason}")


def _unload():
    here.undo()
