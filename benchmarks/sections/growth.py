"""The same work on a mirror of ten times the rows, in turns with the first.

Each copy of the flights is a year later, and the larger mirror has a database and a Redis of its own. Counts
on `SetIndex` fields read one bit per row, so they grow with the table and have no target.
"""

from datetime import date

from benchmarks import queries, timing
from benchmarks.report import duration, factor, spread, table
from benchmarks.sections.commands import megabytes
from benchmarks.sections.reads import fallbacks, title_of
from benchmarks.sides import INDEX
from benchmarks.stage import check_drift

_STEADY = 1.3


def growth(small, large, report):
    stages, rows, notes = {"small": small, "large": large}, [], []
    for query in queries.READS:
        title = title_of(query, small)
        for stage in (large, small):
            side = stage.side(INDEX)
            by_sql = side(timing.load_query, query, small.sample, True)
            timing.require_equal(
                {"SQL": by_sql, "Redis": side(timing.load_query, query, small.sample)}, title
            )
        times = timing.interleave(
            {name: each.side(INDEX) for name, each in stages.items()}, 2 * small.seconds
        )
        ratio, fault = times["large"].median / times["small"].median, fallbacks(times["large"])
        rows.append((title, *map(spread, times.values()), factor(ratio)))
        notes += [f"{title}: {fault}"] * bool(fault)
        if query.steady:
            report.at_most(f"{title}, at ten times the rows", ratio, _STEADY, fault=fault)

    builds = [stage.first_build for stage in stages.values()]
    checks = [stage.command(check_drift) for stage in stages.values()]
    for title, values, shown, goal in (
        ("`reindex`, time", [run.seconds for run in builds], duration, 10 * _STEADY),
        ("`check_drift`, time", [run.seconds for run in checks], duration, 10 * _STEADY),
        (
            "Redis memory",
            [each.bytes_per_row * each.rows for each in stages.values()],
            megabytes,
            10 * _STEADY,
        ),
        ("`reindex`, peak of the process", [run.peak_bytes for run in builds], megabytes, _STEADY),
        ("`check_drift`, peak of the process", [run.peak_bytes for run in checks], megabytes, _STEADY),
    ):
        rows.append((title, *map(shown, values), factor(values[1] / values[0])))
        report.at_most(f"{title}, at ten times the rows", values[1] / values[0], goal)
    head = ("Reads: median / p99", f"{small.rows:,} rows", f"{large.rows:,} rows", "Growth")
    when = f"Measured on {date.today()}, by `python run.py bench --tenfold`."
    report.show("growth", table(head, rows), *notes, when)
