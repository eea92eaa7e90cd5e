"""`reindex` and `check_drift` beside one pass over the table, and the memory that they and Redis take.

Each run has a new process. `iterator()` is the ORM's pass over the table with no mirror.

Most of Redis's memory is the four sorted sets, for which Redis 7.0 takes over 100 bytes an entry whatever it
holds. By one `reindex` outside this benchmark, a flight takes 546 bytes on Redis 8.8 and 500 on Valkey 9.1.
Packing entries into blocks would halve the memory, and lose the ranks that make counts and deep pages quick.
"""

from statistics import median
from time import monotonic

from benchmarks.report import duration, factor, figure, table
from benchmarks.sides import ORM, here
from benchmarks.stage import check_drift, reindex

_ROUNDS = 3
_BUDGET = 15  # seconds, after which no further round begins


def megabytes(count):
    return f"{figure(count / 1e6)} MB"


def commands(stage, report):
    runs, started = {"iterator()": [], "reindex": [stage.first_build], "check_drift": []}, monotonic()
    for number in range(_ROUNDS):
        runs["iterator()"].append(stage.command(_iterate, ORM))
        if monotonic() - started < _BUDGET:
            runs["reindex"] += [stage.command(reindex)] if number else []
            runs["check_drift"].append(stage.command(check_drift))
    seconds = {name: median(run.seconds for run in each) for name, each in runs.items()}
    rows = []
    for name, each in runs.items():
        ratio, peak = seconds[name] / seconds["iterator()"], max(run.peak_bytes for run in each)
        rate = f"{stage.rows / seconds[name]:,.0f}"
        rows.append((f"`{name}`", len(each), duration(seconds[name]), rate, factor(ratio), megabytes(peak)))
        if name != "iterator()":
            report.at_most(f"`{name}`, against `iterator()`", ratio, 4)
    report.at_most("Redis memory", stage.bytes_per_row, 550, " bytes a row")
    head = ("Whole table", "Runs", "Median", "Rows a second", "Against `iterator()`", "Peak of the process")
    report.show("commands", table(head, rows))


def _iterate(rows):
    for _ in here.model.objects.iterator():
        pass
