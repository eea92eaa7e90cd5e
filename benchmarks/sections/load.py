"""What staying fresh and writing cost PostgreSQL, beside plain Django.

A view counter's write pays for its trigger and its sync, which its one read barely wins back. A `delete()` of
a table with no relations costs PostgreSQL so little that even an empty trigger doubles it. Ours also lists
the keys, and each sync of 1,500 of them takes two statements.
"""

import random
from contextlib import ExitStack, nullcontext
from datetime import date
from threading import Timer
from time import perf_counter, sleep

from django.core.management import call_command
from django.core.signals import request_finished
from django.db import close_old_connections, connection, transaction
from django.db.models import F

from benchmarks.meter import Meter
from benchmarks.report import duration, factor, figure, table
from benchmarks.sides import INDEX, ORM, Side, here
from example_project.servers import Redis

READERS = 4
_SMALL_ROWS, _LARGE_ROWS = 200, 200_000
_PAGE_EVERY = 2.0


class _Site(ExitStack):
    """Both sides, each on a database of its own."""

    def __init__(self, stage):
        super().__init__()
        self.stage, self.large = stage, min(_LARGE_ROWS, stage.rows)
        self.redis = self.enter_context(Redis())
        self.databases = {kind: stage.postgres.settings(f"many_{at}") for at, kind in enumerate((INDEX, ORM))}
        self.sides = {kind: self.new_side(kind) for kind in self.databases}
        self.at_once(_fill, self.large)
        self.meters = {kind: Meter(stage.postgres, each["NAME"]) for kind, each in self.databases.items()}

    def new_side(self, kind):
        apps = ["django_redis_index"] * (kind == INDEX) + ["benchmarks.many"]
        return self.enter_context(Side(kind, self.databases[kind], self.redis.url, INSTALLED_APPS=apps))

    def at_once(self, function, *arguments):
        for side in self.sides.values():
            side.begin(function, *arguments)
        return {kind: side.result() for kind, side in self.sides.items()}

    def measure(self, function, *arguments):
        """Per side, the load and the function's result."""
        for meter in self.meters.values():
            meter.take()
        results = self.at_once(function, *arguments)
        return {kind: (self.meters[kind].take(), results[kind]) for kind in results}


def load(stage, report):
    with _Site(stage) as site:
        seconds = 8 * stage.seconds
        idle = table(
            ("100 idle models", "Statements a second", "PostgreSQL's CPU"), _idle(site, report, seconds)
        )
        head = ("Pattern", "From Redis", "Statements, plain", "Ours", "CPU, plain", "Ours", "Ratio")
        when = f"Measured on {date.today()}, by `python run.py bench load`."
        report.show("load", idle, table(head, _patterns(site, report, seconds)), *_bulk(site, report), when)


def _idle(site, report, seconds):
    readers, rows = [site.new_side(INDEX) for _ in range(READERS)], []
    for title, sides, function in (
        ("with the worker", [site.sides[INDEX]], _work),
        (f"with {READERS} processes that read them all", readers, _read_all),
    ):
        for length in (seconds / 8, seconds):  # the first run finds the tables
            site.meters[INDEX].take()
            for side in sides:
                side.begin(function, length)
            taken = max(side.result() for side in sides)
        found = site.meters[INDEX].take()
        report.at_most(f"100 idle models {title}, statements", found.statements / taken, 5, " a second")
        report.at_most(f"100 idle models {title}, CPU", 100 * found.cpu / taken, 1, "% of a core")
        rows.append((title, figure(found.statements / taken), f"{found.cpu / taken:.2%} of a core"))
    return rows


def _patterns(site, report, seconds):
    pages, rows = max(2, round(1.5 * seconds / _PAGE_EVERY)), []
    every = _PAGE_EVERY * min(1, site.stage.seconds)
    cases = [
        (f"a page of ten models every {_PAGE_EVERY:g} s{how}", 1, _pages, pages, every, bool(how))
        for how in ("", ", in `atomic()`")
    ] + [
        (
            f"a view counter by {key}, {rate} a second",
            1.5,
            _views,
            max(2, round(rate * seconds / 1.5)),
            1 / rate,
            key,
        )
        for key in ("pk", "slug")
        for rate in (6, 100)
    ]
    for title, goal, function, times, pause, how in cases:
        site.sides[INDEX](_start_afresh)
        site.at_once(function, 1, 0, how)
        found = site.measure(function, times, pause, how)
        (ours, served), (plain, _) = found[INDEX], found[ORM]
        fault = f"{served:.0%} from Redis" * (served < 0.99)
        report.at_most(f"{title}, PostgreSQL's CPU against plain", ours.cpu / plain.cpu, goal, fault=fault)
        counts = (figure(each.statements / times) for each in (plain, ours))
        cpu = (duration(each.cpu / times) for each in (plain, ours))
        rows.append((title, f"{served:.1%}", *counts, *cpu, factor(ours.cpu / plain.cpu)))
    return rows


def _bulk(site, report):
    ours, other, size = site.sides[INDEX], site.new_side(INDEX), f"{site.large:,} rows"

    def renewal():
        ours(_renew, 3)
        site.meters[INDEX].take()
        ours(_renew, 50)
        return site.meters[INDEX].take().cpu / 50

    usual, rows = renewal(), []
    other(_sql, "BEGIN", "UPDATE many_large SET price = price + 1")
    beside = {f"an uncommitted update of {size}": renewal()}
    other(_sql, "ROLLBACK", "VACUUM many_large, django_redis_index_change")
    for verb, goal in (("update", 3), ("delete", 4)):
        if verb == "delete":
            other(_sql, "BEGIN ISOLATION LEVEL REPEATABLE READ", "SELECT 1")
        found = site.measure(_write_all, verb, site.stage.seconds)
        (cost, (served, longest, catch_up)), (plain, _) = found[INDEX], found[ORM]
        fault = f"{served:.0%} of other reads from Redis" * (served < 0.99)
        report.at_most(
            f"`{verb}()` of {size} with its catch-up, CPU", cost.cpu / plain.cpu, goal, fault=fault
        )
        ratio, times = factor(cost.cpu / plain.cpu), (duration(longest), duration(catch_up))
        rows.append((f"`{verb}()`", duration(plain.cpu), duration(cost.cpu), ratio, f"{served:.1%}", *times))
    beside[f"an old snapshot, after a delete of {size}"] = renewal()
    for title, cpu in beside.items():
        report.at_most(f"a renewal beside {title}", cpu / usual, 3)
    head = (
        size,
        "CPU, plain",
        "Ours, with catch-up",
        "Ratio",
        "Others from Redis",
        "Longest read",
        "Catch-up",
    )
    text = " ".join(f"Beside {title}, it takes {duration(cpu)}." for title, cpu in beside.items())
    return table(head, rows), f"A renewal of one model takes {duration(usual)} of PostgreSQL's CPU. {text}"


# The rest runs in a side's process.


def _models():
    from benchmarks.many import models

    return models


def _sql(*statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.cursor.execute(statement)


def _fill(large):
    request_finished.disconnect(close_old_connections)  # the meter goes by the backend's pid
    call_command("migrate", run_syncdb=True, verbosity=0)
    for model in _models().ROWS:
        _sql(
            f"INSERT INTO {model._meta.db_table} (slug, title, price, views) "
            "SELECT 'row-' || n, md5(n::text), "
            f"n % 997, 0 FROM generate_series(1, {large if model is _models().Large else _SMALL_ROWS}) n"
        )
    if here.kind == INDEX:
        call_command("reindex", verbosity=0)
    _sql("VACUUM ANALYZE")


def _start_afresh():
    from django_redis_index.sync import mirror

    mirror.invalidate()  # which models this process has read lately


def _work(seconds):
    from django_redis_index.sync.mirror import select
    from django_redis_index.sync.worker import Worker

    worker, started = Worker(select(), lambda line: None), perf_counter()
    Timer(seconds, worker.stop).start()
    worker.run()
    return perf_counter() - started


def _get(model, **lookup):
    return _models().ROWS[model](**lookup).get()


def _read_all(seconds):
    models, started = random.sample(_models().SMALL, 100), perf_counter()
    while perf_counter() < started + seconds:
        for model in models:
            _get(model, pk=1)
            sleep(0.003)
    return perf_counter() - started


def _repeat(times, pause, visit, reads):
    """Returns the share of reads that Redis answered. The sides are half a pause apart."""
    here.misses, started = 0, perf_counter() + pause / 2 * (here.kind == ORM)
    for number in range(1, times + 1):
        sleep(max(0, started + number * pause - perf_counter()))
        visit(random.randint(1, _SMALL_ROWS))
        request_finished.send(None)
    return 1 - here.misses / (times * reads)


def _pages(times, pause, atomic):
    def visit(pk):
        with transaction.atomic() if atomic else nullcontext():
            for model in _models().SMALL[:10]:
                _get(model, pk=pk)

    return _repeat(times, pause, visit, 10)


def _views(times, pause, key):
    model = _models().SMALL[10]

    def visit(pk):
        lookup = {key: pk if key == "pk" else f"row-{pk}"}
        _get(model, **lookup)
        model.objects.filter(**lookup).update(views=F("views") + 1)

    return _repeat(times, pause, visit, 1)


def _renew(times):
    from django_redis_index.sync import catchup
    from django_redis_index.sync.mirror import locate, select

    mirror = locate(*select(["many.Large"])[0])
    for _ in range(times):
        catchup.wait_for_lease(mirror, 600)


def _write_all(verb, seconds):
    """Returns the share of another model's reads from Redis, the longest read, and the time to catch up."""
    models = _models()
    models.Large.objects.update(
        price=F("price") + 1
    ) if verb == "update" else models.Large.objects.all().delete()
    if here.kind == ORM:
        return None
    reads, served, started = [], [], perf_counter()
    while perf_counter() < started + 2 * seconds:
        began = perf_counter()
        models.ROWS[models.Large](pk=1).exists()
        reads.append(perf_counter() - began)
        served.append(_repeat(1, 0.05, lambda pk: _get(models.SMALL[0], pk=pk), 1))
    _renew(1)
    return sum(served) / len(served), max(reads), perf_counter() - started
