"""The measured costs in Redis, and what they suggest for larger tables.

"In scripts" is from `INFO commandstats`, and the CPU time from `INFO cpu`, each divided by the calls. A node
runs one script at a time, so its rate is one second divided by that CPU time.

The larger sizes are multiplied, not measured. A rebuild holds the old and the new copy at once, and replicas
come on top. Four million rows a partition keeps each `SetIndex` bitmap at 500 kB; without such indexes, one
partition per node will do. The time of `reindex` is a lower bound, since it writes each page of 1,000 rows to
every partition. A billion rows fit a cluster, but only reads that touch one partition stay fast there.
"""

from math import ceil

from benchmarks.report import duration, figure, table

SIZES = (10**7, 10**9)
#: What one node may hold. A rebuild needs as much again.
NODE_BYTES = 25 * 10**9
ROWS_PER_PARTITION = 4 * 10**6


def _size(count):
    return f"{figure(count / 1e9)} GB"


def _wait(seconds):
    return f"{figure(seconds / 60)} min" if seconds < 7200 else f"{figure(seconds / 3600)} h"


def show(stage, report):
    rows = [
        (work, duration(scripts), duration(process), f"{round(1 / process, -2):,.0f}")
        for work, (scripts, process) in report.redis_costs.items()
    ]
    head = ("Work", "In scripts", "Redis's CPU, with the network", "Estimate: a second, per node")
    report.show(
        "redis-costs",
        table(head, rows),
        f"The mirror of {stage.rows:,} flights takes **{stage.bytes_per_row:,.0f} bytes a row**, indexes "
        f"included. One process built it at {round(stage.rows / stage.first_build.seconds, -2):,.0f} rows a "
        "second.",
    )
    lines = {
        "Memory": lambda rows: _size(rows * stage.bytes_per_row),
        "Memory during a rebuild": lambda rows: _size(2 * rows * stage.bytes_per_row),
        f"Primary nodes, each with {NODE_BYTES // 10**9} GB of mirror and as much free": lambda rows: ceil(
            rows * stage.bytes_per_row / NODE_BYTES
        ),
        f"Partitions of {ROWS_PER_PARTITION:,} rows": lambda rows: ceil(rows / ROWS_PER_PARTITION),
        "`reindex`, by one process": lambda rows: _wait(rows * stage.first_build.seconds / stage.rows),
    }
    head = ("Estimate, not measured", *(f"{rows:,} rows" for rows in SIZES))
    report.show("estimates", table(head, [(name, *map(line, SIZES)) for name, line in lines.items()]))
