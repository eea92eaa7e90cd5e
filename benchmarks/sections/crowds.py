"""What hundreds of models cost: while all are read, in a new process, in `migrate` and in a test's flush.

The target for Python's CPU is missed wherever a renewal takes all the models along, since it spends some
microseconds on each. Where any page may read any table, each read also fetches its table's version in a trip
of its own.
"""

import random
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import date
from threading import Event, Thread
from time import perf_counter, process_time, sleep

from django.core.management import call_command
from django.core.signals import request_finished
from django.db import close_old_connections, connection

from benchmarks.meter import Meter
from benchmarks.report import duration, factor, figure, table
from benchmarks.sides import INDEX, ORM, Side, here
from example_project.servers import Redis

_MANY, _SOME, _ROWS, _PER_PAGE, _FIRST_PAGES = 500, 200, 50, 10, 30
_SECONDS = 20
#: Pages a second, and whether other transactions commit meanwhile.
_ROUTED, _UNROUTED = ((2, False), (2, True), (10, False), (10, True)), ((2, False), (10, False))


class _Site(ExitStack):
    """Both sides, each on a database of its own. A short run has fewer models."""

    def __init__(self, stage, models):
        super().__init__()
        self.stage, self.models = stage, max(2 * _PER_PAGE, round(models * min(1, stage.seconds)))
        self.redis = self.enter_context(Redis())
        self.databases = {
            kind: stage.postgres.settings(f"crowd_{models}_{at}") for at, kind in enumerate((INDEX, ORM))
        }
        self.sides = {kind: self.new_side(kind) for kind in self.databases}
        self.measure(_fill)

    def new_side(self, kind):
        settings = {
            "INSTALLED_APPS": ["django_redis_index"] * (kind == INDEX) + ["benchmarks.crowd"],
            "REDIS_INDEX": {"MODELS": {"crowd.Small*": {}}},
            "SMALL_TABLES": self.models,
        }
        return self.enter_context(Side(kind, self.databases[kind], self.redis.url, **settings))

    def measure(self, function, *arguments):
        """For our side and for the plain one, the load and the function's result."""
        meters = [Meter(self.stage.postgres, self.databases[kind]["NAME"]) for kind in self.sides]
        for side in self.sides.values():
            side.begin(function, *arguments)
        results = [side.result() for side in self.sides.values()]
        return [(meter.take(), result) for meter, result in zip(meters, results, strict=True)]


def crowds(stage, report):
    with _Site(stage, _MANY) as site:
        head = (f"{site.models} models", "Without SQL", "PostgreSQL's CPU, plain", "Ours", "Ratio")
        reading = table((*head, "Python's, plain", "Ours", "Ratio"), _reading(site, report))
    with _Site(stage, _SOME) as site:
        starting = table((f"{site.models} models", "Our statements", "Target"), _starting(site, report))
    how = (
        f"Each page reads a row from each of {_PER_PAGE} tables, and figures are per page. The targets "
        "are 1x, for PostgreSQL at 2 pages a second and for Python at 10. "
        f"Measured on {date.today()}, by `python run.py bench crowds`."
    )
    report.show("crowds", how, reading, starting)


@contextmanager
def _commits(postgres):
    """Of some other table, ten a second."""

    def commit():
        with postgres.connect() as server:
            while not done.wait(0.1):
                server.execute("SELECT pg_current_xact_id()")

    done, thread = Event(), Thread(target=commit)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _reading(site, report):
    seconds = _SECONDS * site.stage.seconds
    for routed, cases in ((True, _ROUTED), (False, _UNROUTED)):
        site.measure(_pages, site.models // 2, 0, routed)
        site.measure(_pages, max(2, round(2 * seconds)), 1 / 2, routed)  # until that rush is forgotten
        for rate, busy in cases:
            title = f"{rate} pages a second, " + (
                "each route with its own tables" if routed else "any tables"
            )
            title += ", beside other commits" * busy
            pages = max(2, round(seconds * rate))
            with _commits(site.stage.postgres) if busy else nullcontext():
                (ours, (served, python)), (plain, (_, usual)) = site.measure(_pages, pages, 1 / rate, routed)
            fault = f"{served:.0%} without SQL" * (served < 0.99)
            whose, ratio = (
                ("PostgreSQL's", ours.cpu / plain.cpu) if rate == 2 else ("Python's", python / usual)
            )
            report.at_most(f"{site.models} models, {title}, {whose} CPU against plain", ratio, 1, fault=fault)
            yield (
                title,
                f"{served:.0%}",
                *(duration(each.cpu / pages) for each in (plain, ours)),
                factor(ours.cpu / plain.cpu),
                *(duration(each / pages) for each in (usual, python)),
                factor(python / usual),
            )


def _starting(site, report):
    sleep(1.5)  # so that no lease is left
    site.sides = {kind: site.new_side(kind) for kind in site.sides}
    (ours, (served, _)), _ = site.measure(_pages, _FIRST_PAGES, 0.1, True)
    found = {f"a new process, over its first {_FIRST_PAGES} pages": (ours.statements, 40)}
    for title, command in (
        ("`migrate` with nothing to do", "migrate"),
        ("a `TransactionTestCase`'s flush", "flush"),
    ):
        site.sides = {kind: site.new_side(kind) for kind in site.sides}
        for _ in range(1 + (command == "flush")):  # a process runs many tests, and `migrate` once
            (ours, _), (plain, _) = site.measure(_command, command)
        found[title] = ours.statements - plain.statements, 25
    for at, (title, (statements, goal)) in enumerate(found.items()):
        fault = f"{served:.0%} without SQL" * (served < 1 and not at)
        report.at_most(f"{site.models} models, {title}, our statements", statements, goal, "", fault)
        yield title, figure(statements).removesuffix(".0"), goal


# The rest runs in a side's process.


def _models():
    from benchmarks.crowd import models

    return models.SMALL


def _fill():
    call_command("migrate", run_syncdb=True, verbosity=0)
    with connection.cursor() as cursor:
        for model in _models():
            cursor.cursor.execute(
                f"INSERT INTO {model._meta.db_table} (slug, title, price) "
                f"SELECT 'row-' || n, md5(n::text), n FROM generate_series(1, {_ROWS}) n"
            )
        cursor.cursor.execute("VACUUM ANALYZE")
    if here.kind == INDEX:
        call_command("reindex", verbosity=0)


def _command(name):
    call_command(name, verbosity=0, interactive=False)


def _pages(count, pause, routed):
    """Returns the share of reads that needed no SQL, and the process's CPU time."""
    request_finished.disconnect(close_old_connections)  # the meter goes by the backend's pid
    models, chance = _models(), random.Random(count)
    if not hasattr(here, "views"):
        here.views = [_view() for _ in range(len(models) // _PER_PAGE + 1)]
    here.misses, started, cpu = 0, perf_counter() + pause / 2 * (here.kind == ORM), process_time()
    for number in range(count):
        sleep(max(0, started + number * pause - perf_counter()))
        route = chance.randrange(len(here.views) - 1) if routed else -1
        own = models[route * _PER_PAGE :][:_PER_PAGE] if routed else chance.sample(models, _PER_PAGE)
        here.views[route](own, chance.randint(1, _ROWS))
        request_finished.send(None)
    return 1 - here.misses / (count * _PER_PAGE), process_time() - cpu


def _view():
    def view(models, pk):
        for model in models:
            model.objects.get(pk=pk)

    if here.kind == ORM:
        return view
    from django_redis_index import read_scope

    return read_scope()(view)
