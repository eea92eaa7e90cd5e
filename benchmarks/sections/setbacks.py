"""What PostgreSQL pays while Redis cannot help, beside plain Django, and what a growing table takes.

While every mirror waits for `reindex`, PostgreSQL gets exactly the statements that plain Django sends, and
can still spend more CPU on them. A server that waits longer between statements spends more on each: plain
Django shows most of the same rise if it asks Redis and works for half a millisecond before each read.
"""

import logging
import random
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import date
from time import perf_counter, sleep

from django.core.management import call_command
from django.core.signals import request_finished
from django.db import close_old_connections, connection

from benchmarks.meter import Meter
from benchmarks.report import duration, factor, figure, table
from benchmarks.sides import INDEX, ORM, Side, here
from example_project.servers import Redis

_PROCESSES, _SMALL_TABLES, PAGES_A_SECOND, SMALL_READS = 4, 48, 20, 8
_SMALL_ROWS, _LARGE_ROWS, _GROWN_ROWS = 200, 60_000, 150_000
_SETTLING = _MEASURED = 30  # seconds
_SHARE, _GOAL = 0.7, 1.2
_WILDCARD = {"crowd.*": {}}
_NAMED = _WILDCARD | {"crowd.Large0": {}, "crowd.Large1": {}}


class _Site(ExitStack):
    """Both sides, each on a database of its own. A short run has fewer tables and lower limits."""

    def __init__(self, stage):
        super().__init__()
        self.stage, self.large = stage, min(_LARGE_ROWS, stage.rows)
        self.processes = max(1, round(_PROCESSES * min(1, stage.seconds)))
        self.small = max(SMALL_READS, round(_SMALL_TABLES * min(1, stage.seconds)))
        self.server = self.enter_context(Redis())
        self.redis = self.enter_context(self.server.client())
        self.databases = {
            kind: stage.postgres.settings(f"crowd_{at}") for at, kind in enumerate((INDEX, ORM))
        }
        for kind in self.databases:
            with self.side(kind) as side:
                side(_fill, self.large)
        self.plain = [self.enter_context(self.side(ORM)) for _ in range(self.processes)]

    def side(self, kind, **options):
        apps = ["django_redis_index"] * (kind == INDEX) + ["benchmarks.crowd"]
        given = {"MODELS": _WILDCARD, "AUTO_REBUILD_ROWS": self.large * 5 // 6} | options
        settings = {"INSTALLED_APPS": apps, "REDIS_INDEX": given, "SMALL_TABLES": self.small}
        return Side(kind, self.databases[kind], self.server.url, **settings)

    def used(self):
        while self.redis.info("memory")["lazyfree_pending_objects"]:
            sleep(0.01)
        return self.redis.info("memory")["used_memory"]

    def build(self, **options):
        """Returns Redis's bytes when it is empty, and what the mirrors add."""
        self.redis.config_set("maxmemory", 0)
        self.redis.flushall()
        empty = self.used()
        with self.side(INDEX, **options) as side:
            side(_reindex)
        return empty, self.used() - empty

    @contextmanager
    def visited(self, title, report, rows, **options):
        """The fault strikes in the block, with the processes running. Then both sides are measured."""
        with ExitStack() as stack:
            ours = [stack.enter_context(self.side(INDEX, **options)) for _ in range(self.processes)]
            self._visit(ours, 2)
            yield
            self._visit(ours, _SETTLING)
            meters = [Meter(self.stage.postgres, self.databases[kind]["NAME"]) for kind in (INDEX, ORM)]
            pages, served = self._visit(ours, _MEASURED)
            cost, plain = (each.take() for each in meters)
        report.at_most(f"{title}, PostgreSQL's CPU against plain", cost.cpu / plain.cpu, _GOAL)
        counts = (figure(each.statements / pages) for each in (plain, cost))
        cpu = (duration(each.cpu / pages) for each in (plain, cost))
        rows.append((title, f"{served:.0%}", *counts, *cpu, factor(cost.cpu / plain.cpu)))

    def _visit(self, ours, seconds):
        """Returns the pages of each side, and the share of our reads that needed no SQL."""
        pages = max(2, round(seconds * self.stage.seconds * PAGES_A_SECOND / len(ours)))
        sides = [side for pair in zip(ours, self.plain, strict=True) for side in pair]
        for at, side in enumerate(sides):
            side.begin(_pages, pages, len(ours) / PAGES_A_SECOND, at / len(sides), self.large)
        served = [side.result() for side in sides][::2]
        return pages * len(ours), sum(served) / len(ours)


def setbacks(stage, report):
    rows = []
    with _Site(stage) as site:
        with site.visited("every mirror waits for `reindex`", report, rows):
            pass
        site.build()
        with site.visited(f"`FLUSHALL`, with tables of {site.large:,} rows and no worker", report, rows):
            site.redis.flushall()
        for policy, models in (("noeviction", _WILDCARD), ("noeviction", _NAMED), ("allkeys-lru", _NAMED)):
            options = {"MODELS": models, "AUTO_REBUILD_ROWS": 2 * site.large}  # so that readers try
            empty, needed = site.build(**options)
            chosen = "named models" if models is _NAMED else "a wildcard"
            title = f"{_SHARE:.0%} of the memory, `{policy}`, {chosen}"
            with site.visited(title, report, rows, **options):
                if policy == "noeviction":
                    site.redis.flushall()
                site.redis.config_set("maxmemory-policy", policy)
                site.redis.config_set("maxmemory", empty + int(_SHARE * needed))
        growth = _growth(site, report)
    head = ("Situation", "Without SQL", "Statements, plain", "Ours", "CPU, plain", "Ours", "Ratio")
    seconds = figure(_SETTLING * stage.seconds)
    how = (
        f"{site.processes} processes serve {PAGES_A_SECOND} pages a second, each of {SMALL_READS + 2} reads "
        f"by pk among {site.small + 2} tables. Figures are per page, from {seconds} s after the "
        "fault and for as long again. "
        f"The target is at most {_GOAL}x. Measured on {date.today()}, by `python run.py bench setbacks`."
    )
    report.show("setbacks", how, table(head, rows), growth)


def _growth(site, report):
    rows = _GROWN_ROWS * site.large // _LARGE_ROWS
    empty, built = site.build()
    with site.side(INDEX) as side:
        side(_limit_wildcards, rows * 2 // 3)
        peak = 0
        for start in range(0, rows, 1000):
            side(_add_events, start, min(rows, start + 1000))
            peak = max(peak, site.used() - empty - built)
    left = max(0, site.used() - empty - built)
    report.at_most(f"a wildcard's table that grows to {rows:,} rows, left in Redis", left / 1e6, 1, " MB")
    return (
        f"A wildcard's table that is empty at `reindex` grows to {rows:,} rows by `bulk_create()`, and "
        f"nobody reads it. Redis holds at most {figure(peak / 1e6)} MB more on the way, and "
        f"{figure(left / 1e6)} MB at the end."
    )


# The rest runs in a side's process.


def _models():
    from benchmarks.crowd import models

    return models


def _fill(large):
    call_command("migrate", run_syncdb=True, verbosity=0)
    with connection.cursor() as cursor:
        for model in (*_models().SMALL, *_models().LARGE):
            cursor.cursor.execute(
                f"INSERT INTO {model._meta.db_table} (slug, title, price) SELECT 'row-' || n, md5(n::text), "
                f"n % 997 FROM generate_series(1, {large if model in _models().LARGE else _SMALL_ROWS}) n"
            )
        cursor.cursor.execute("VACUUM ANALYZE")


def _reindex():
    call_command("reindex", verbosity=0)


def _pages(count, pause, phase, large):
    """Returns the share of reads that needed no SQL. `phase` keeps the processes apart."""
    scope = nullcontext
    if here.kind == INDEX:
        from django_redis_index import read_scope as scope

    logging.getLogger("django_redis_index").setLevel(logging.CRITICAL)  # it warns of these very faults
    request_finished.disconnect(close_old_connections)  # the meter goes by the backend's pid
    models = _models()
    here.misses, started = 0, perf_counter() + phase * pause
    for number in range(count):
        sleep(max(0, started + number * pause - perf_counter()))
        with scope():
            for model in random.sample(models.SMALL, SMALL_READS):
                model.objects.get(pk=random.randint(1, _SMALL_ROWS))
            for model in models.LARGE:
                model.objects.get(pk=random.randint(1, large))
        request_finished.send(None)
    return 1 - here.misses / (count * (SMALL_READS + len(models.LARGE)))


def _limit_wildcards(rows):
    from django_redis_index.sync import watching

    watching.UNASKED_ROWS = rows


def _add_events(start, stop):
    model = _models().Event
    model.objects.bulk_create(
        model(slug=f"event-{at}", title=f"{at:032}", price=at) for at in range(start, stop)
    )
