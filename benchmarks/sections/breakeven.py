"""The database's CPU against plain Django for one table, by how often and in which way it is written."""

import random
from contextlib import ExitStack, closing, nullcontext
from datetime import date
from itertools import count
from pathlib import Path
from time import perf_counter, sleep

from django.core.management import call_command
from django.core.signals import request_finished
from django.db import close_old_connections, connection, connections, transaction
from django.db.models import F

from benchmarks.meter import Meter, MySQLMeter
from benchmarks.report import factor, table
from benchmarks.sides import INDEX, ORM, Side, here
from example_project.servers import MySQL, Redis, find

READS, _PER_PAGE, _ROWS = 120, 4, 5000
RATES = (10, 50, 100, 500)
SAVE, UPDATE, BULK, OUTSIDE = KINDS = (
    "`save()`",
    "a filtered `update()`",
    "`bulk_update()` of 10 rows",
    "another program's `UPDATE`",
)
CREATE, QUEUE = "only written, by `create()`", "a `SKIP LOCKED` queue"
#: Each has a table of its own: its kind of write, and its reads and writes a second.
MIXES = [*((kind, READS, rate) for kind in KINDS for rate in RATES), (CREATE, 0, 100), (QUEUE, 0, 100)]
WILDCARD, NAMED = "a wildcard", "named"
_GOAL = 1.4
#: While a table settles, the package's windows are so many times shorter.
_HASTE, _SETTLING, _MEASURED = 20, 9, 8


def breakeven(stage, report):
    program = find("mysqld")  # MariaDB may have that name too
    flavour = "mysql" if program and Path(program).resolve().name == "mysqld" else "mariadb"
    paragraphs = [_on(stage, report, "PostgreSQL", stage.postgres, Meter)]
    with MySQL(flavour) as server:
        with closing(server.connect()) as opened:
            name = f"{'MariaDB' if server.mariadb else 'MySQL'} {opened.get_server_info().split('-')[0]}"
        paragraphs.append(_on(stage, report, name, server, MySQLMeter))
    when = f"Measured on {date.today()}, by `python run.py bench breakeven`. The target is at most {_GOAL}x."
    report.show("breakeven", *paragraphs, when)


def _on(stage, report, name, server, meter):
    labels = [f"crowd.Small{at}" for at in range(len(MIXES))]
    chosen = {WILDCARD: {"crowd.*": {}}, NAMED: {label: {} for label in labels}, ORM: {}}
    with ExitStack() as stack:
        redis, sides, meters = stack.enter_context(Redis()), {}, {}
        for at, (title, models) in enumerate(chosen.items()):
            kind, database = ORM if title == ORM else INDEX, server.settings(f"breakeven_{at}")
            settings = {
                "INSTALLED_APPS": ["django_redis_index"] * (kind == INDEX) + ["benchmarks.crowd"],
                "REDIS_INDEX": {"MODELS": models},
                "SMALL_TABLES": len(MIXES),
            }
            sides[title] = stack.enter_context(Side(kind, database, redis.url, **settings))
            sides[title](_fill, min(_ROWS, stage.rows))
            meters[title] = meter(server, database["NAME"])
        cells = {mix: _measure(stage, sides, meters, at) for at, mix in enumerate(MIXES)}
    for (kind, reads, writes), (ratio, _) in cells.items():
        report.at_most(f"{name}: {kind}, {reads} reads and {writes} writes a second, CPU", ratio, _GOAL)
    rows = [(kind, *(cells[kind, READS, rate][1] for rate in RATES)) for kind in KINDS]
    rows += [(kind, "", "", cells[kind, 0, 100][1], "") for kind in (CREATE, QUEUE)]
    return table((f"{name}, writes a second", *RATES), rows)


def _measure(stage, sides, meters, at):
    """The wildcard's ratio, and the table's cell."""
    for seconds, haste in ((_SETTLING, _HASTE), (_MEASURED, 1)):
        for meter in meters.values():
            meter.take()
        for phase, side in enumerate(sides.values()):
            side.begin(_run, at, seconds * stage.seconds, haste, phase / len(sides))
        for side in sides.values():
            side.result()
    cpu = {title: meter.take().cpu for title, meter in meters.items()}
    ours, named = (cpu[title] / cpu[ORM] for title in (WILDCARD, NAMED))
    return ours, f"{factor(ours)} {sides[WILDCARD](_state, at)} ({factor(named)})"


# The rest runs in a side's process.

_numbers = count(10**6)


def _model(at):
    from benchmarks.crowd import models

    return models.SMALL[at]


def _fill(rows):
    request_finished.disconnect(close_old_connections)  # the meter goes by the connection's task
    call_command("migrate", run_syncdb=True, verbosity=0)
    for at in range(len(MIXES)):
        model = _model(at)
        made = (model(slug=f"row-{n}", title=f"{n:032}", price=n // 5) for n in range(1, rows + 1))
        model.objects.bulk_create(made, 1000)
        with connection.cursor() as cursor:
            analyze = "VACUUM ANALYZE" if connection.vendor == "postgresql" else "ANALYZE TABLE"
            cursor.cursor.execute(f"{analyze} {model._meta.db_table}")
    if here.kind == INDEX:
        call_command("reindex", verbosity=0)
    here.rows, here.outside = rows, connections.create_connection("default").cursor().cursor


def _hasten(haste):
    from django_redis_index.sync import payoff, reviewing

    shortened = {payoff: ("WINDOW_SECONDS",), reviewing: ("HAND_IN_SECONDS", "OVERDUE_SECONDS")}
    for module, names in shortened.items():
        for name in names:
            setattr(module, name, vars(here).setdefault(name, getattr(module, name)) / haste)


def _run(at, seconds, haste, phase):
    """Pages and writes in one process, so that the mix stays the same if it falls behind."""
    kind, reads, writes = MIXES[at]
    scope, model, rate = nullcontext, _model(at), reads / _PER_PAGE + writes
    if here.kind == INDEX:
        from django_redis_index import read_scope as scope

        _hasten(haste)
    # Each side has its own order, or the first would warm the processor's caches for the others.
    chance, started = random.Random(haste + phase), perf_counter() + phase / rate
    is_write = [number < writes * seconds for number in range(max(2, round(rate * seconds)))]
    chance.shuffle(is_write)
    for number, writing in enumerate(is_write):
        sleep(max(0, started + number / rate - perf_counter()))
        if writing:
            _write(model, kind, chance.randint(1, here.rows - 10))
        else:
            with scope():
                _page(model, [chance.randint(1, here.rows) for _ in range(_PER_PAGE)])
        if not (writing and kind == OUTSIDE):
            request_finished.send(None)


def _page(model, numbers):
    model.objects.get(pk=numbers[0])
    model.objects.get(pk=numbers[1])
    model.objects.get(slug=f"row-{numbers[2]}")
    list(model.objects.filter(price__gte=numbers[3] // 5).order_by("price", "pk")[:20])


def _write(model, kind, pk):
    title = str(next(_numbers))
    if kind == SAVE:
        model(pk=pk, slug=f"row-{pk}", title=title, price=pk // 5).save()
    elif kind == UPDATE:
        model.objects.filter(price=pk // 5).update(title=title)
    elif kind == BULK:
        model.objects.bulk_update([model(pk=each, title=title) for each in range(pk, pk + 10)], ["title"])
    elif kind == OUTSIDE:
        here.outside.execute(f"UPDATE {model._meta.db_table} SET title = %s WHERE id = %s", [title, pk])
    else:
        model.objects.create(slug=title, title=title, price=-1)
    if kind == QUEUE:
        with transaction.atomic():
            job = model.objects.select_for_update(skip_locked=True).filter(price=-1).order_by("pk").first()
            model.objects.filter(pk=job.pk).update(price=F("price") - 1)
        job.delete()


def _state(at):
    from django_redis_index.sync.mirror import select
    from django_redis_index.sync.status import status_of

    return status_of(*select([_model(at)._meta.label])[0]).keeps
