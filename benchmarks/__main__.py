"""Measures the mirror beside the ORM, django-cacheops and django-cachalot, on servers that it starts."""

import argparse
import os
import platform
import signal
import sys
from contextlib import ExitStack
from datetime import date
from functools import partial
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path
from time import monotonic

from django.core.exceptions import ImproperlyConfigured

from benchmarks import estimates, history, queries
from benchmarks.excerpts import EXCERPTS
from benchmarks.meter import COUNTING, forget_statements
from benchmarks.recording import Manual
from benchmarks.report import Report, duration, table
from benchmarks.sections import (
    breakeven,
    commands,
    comparing,
    crowds,
    groups,
    growth,
    load,
    memory,
    pages,
    places,
    plumbing,
    reads,
    releases,
    setbacks,
    shop,
    spellings,
    traffic,
    writes,
)
from benchmarks.sides import CHECKOUT, Failed
from benchmarks.stage import LOGGED_FROM, Stage
from example_project.flights import data
from example_project.servers import MissingProgram, Postgres

# Those that compare answers between sides come before those that write.
SECTIONS = {
    "reads": reads.reads,
    "spellings": spellings.spellings,
    "releases": releases.releases,
    "plumbing": plumbing.plumbing,
    "memory": memory.memory,
    "composite": reads.composite,
    "async": reads.asynchronous,
    "commands": commands.commands,
    "writes": writes.writes,
    "unmirrored": writes.unmirrored,
    "mixed": traffic.mixed,
    "busy": traffic.busy,
    "groups": groups.groups,
    "load": load.load,
    "setbacks": setbacks.setbacks,
    "breakeven": breakeven.breakeven,
    "crowds": crowds.crowds,
    "shop": shop.shop,
    "pages": pages.pages,
    "comparing": comparing.comparing,
    "places": places.places,
}
#: These state when they were measured, so each can be recorded without the others.
_APART = ("releases", "plumbing", "writes", "load", "setbacks", "breakeven", "crowds", "shop", "pages")
_APART += ("comparing",)
#: The names under which the targets of no section are listed.
_SUMMARY, _TENFOLD = "summary", "--tenfold"
_DOCS = CHECKOUT / "docs"
_FEWEST_ROWS = 1000
_LONGEST_SCRIPT = 0.005
_started = monotonic()


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python run.py bench", description=__doc__)
    singles = [query.name for query in queries.READS]
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        help=f"default: all of {', '.join(SECTIONS)}. Or single reads: {', '.join(singles)}",
    )
    add("--rows", type=int, default=data.ROWS, help="use only the first so many flights")
    add(
        "--seconds",
        type=float,
        default=1.0,
        help="per side and read; other work takes multiples (default: 1)",
    )
    add("--tenfold", action="store_true", help="instead of the sections, compare with ten times the rows")
    add(
        "--profile",
        action="store_true",
        help="print a profile of the mirror's Python, which spoils the times",
    )
    cases = [case.name for case in releases.CASES]
    add("--only", nargs="+", choices=cases, metavar="READ", help=f"for releases: {', '.join(cases)}")
    add("--against", nargs="+", metavar="COMMIT", help="for releases: other commits, in their place")
    add(
        "--write",
        nargs="?",
        const=_DOCS,
        type=Path,
        metavar="DIR",
        help="put the figures that the docs have a place for into them, and into the README above them",
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.sections if name not in (*SECTIONS, *singles)]:
        parser.error(f"there is no section {unknown[0]!r}. Use: {', '.join([*SECTIONS, *singles])}")
    if not _FEWEST_ROWS <= options.rows <= data.ROWS:
        parser.error(f"--rows must be from {_FEWEST_ROWS} to {data.ROWS}. For more, add --tenfold")
    if not 0 < options.seconds <= 600:
        parser.error("--seconds must be above 0 and at most 600")
    if options.sections and options.tenfold:
        parser.error("--tenfold has no sections")
    if (options.only or options.against) and (options.write or options.sections != ["releases"]):
        parser.error("--only and --against need the section releases alone, and no --write")
    if options.write and (options.profile or set(options.sections) - set(_APART)):
        parser.error(f"--write needs a whole run or one of {', '.join(_APART)}, and no --profile")
    return options


def announce(step):
    print(f"== {step} ({monotonic() - _started:.0f} s in)", file=sys.stderr, flush=True)


def conditions(stage, options):
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine()
    )
    with stage.postgres.connect() as connection:
        postgres = connection.info.parameter_status("server_version").split()[0]
    info = stage.redis.info("server")
    redis = (
        f"Valkey {info['valkey_version']}" if "valkey_version" in info else f"Redis {info['redis_version']}"
    )
    packages = ("Django", "psycopg", "redis", "django-cacheops", "django-cachalot")
    installed = [found for name in packages for found in islice(distributions(name=name), 1)]
    versions = ", ".join(f"{'redis-py' if it.name == 'redis' else it.name} {it.version}" for it in installed)
    flags = " --tenfold" * options.tenfold + f" --rows {options.rows}" * (options.rows != data.ROWS)
    flags += f" --seconds {options.seconds:g}" * (options.seconds != 1)
    return (
        f"Measured by `python run.py bench{flags}` on {date.today()}, with {stage.rows:,} flights.\n"
        f"{os.cpu_count()} cores ({processor}), {platform.system()}, PostgreSQL {postgres}, {redis}, "
        f"Python {platform.python_version()},\n{versions}."
    )


def show_scripts(report, slow):
    """From Redis's SLOWLOG, which counts wall time: a script looks longer if another process had its core."""
    rows = []
    for step, scripts in slow.items():
        longest = (
            f"{duration(scripts[0][0])}, {scripts[0][1]}" if scripts else f"under {duration(LOGGED_FROM)}"
        )
        rows.append(
            (step, longest, *(sum(each > limit for each, _ in scripts) for limit in (0.001, _LONGEST_SCRIPT)))
        )
    report.show("scripts", table(("During", "Longest script", "Over 1 ms", "Over 5 ms"), rows))
    longest = max((scripts[0][0] for scripts in slow.values() if scripts), default=LOGGED_FROM)
    report.at_most("longest script", longest * 1000, _LONGEST_SCRIPT * 1000, " ms")


def run_sections(stage, report, options):
    names = options.sections
    chosen = {name: section for name, section in SECTIONS.items() if name in names or not names}
    if singles := [query for query in queries.READS if query.name in names]:
        chosen = {"reads": partial(reads.reads, chosen=singles)} | chosen
    if "releases" in chosen:
        commits = dict.fromkeys(options.against or history.RELEASES)
        chosen["releases"] = partial(releases.releases, only=options.only, commits=list(commits))
    slow = {"first build": stage.slow_scripts()}
    for name, section in chosen.items():
        announce(name)
        forget_statements(stage.postgres)
        with report.section(name):
            section(stage, report)
        slow[name] = stage.slow_scripts()
    announce(_SUMMARY)
    if report.redis_costs:
        estimates.show(stage, report)
    with report.section(_SUMMARY):
        show_scripts(report, slow)
    if names:  # the longest script of some sections must not replace that of all
        del report.judged[_SUMMARY]
    report.show("losses", "\n".join(f"- {loss}" for loss in report.losses))


def run(options):
    report = Report()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(shared_buffers="1GB", max_wal_size="4GB", **COUNTING))

        def prepare(copies):
            announce(f"loading and mirroring {options.rows * copies:,} rows")
            return stack.enter_context(
                Stage(postgres, options.rows, options.seconds, copies, options.profile)
            ).prepare()

        stage = prepare(1)
        report.show("conditions", conditions(stage, options))
        if options.tenfold:
            large = prepare(10)
            built = large.slow_scripts()
            announce("growth")
            with report.section(_TENFOLD):
                growth.growth(stage, large, report)
                show_scripts(report, {"build": built, "reads and drift check": large.slow_scripts()})
        else:
            run_sections(stage, report, options)
    report.show("targets", report.target_table())
    return report


def record(report, options):
    """A whole run without `--write` rehearses it, which shows whether the docs still fit the sections."""
    whole = not (options.sections or options.tenfold or options.profile)
    if not (options.write or whole):
        return
    names = ["growth"] if options.tenfold else options.sections or EXCERPTS.keys() - {"growth"}
    manual = Manual(options.write or _DOCS)
    errors = manual.record(report, names, [*SECTIONS, _SUMMARY, _TENFOLD])
    if options.write:
        manual.save()
    if errors:
        raise Failed("\n".join(errors))


def main(arguments=None):
    options = parse(arguments)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        Manual(options.write or _DOCS)  # so that a mistyped marker does not wait for the end of the run
        data.archive()
        report = run(options)
        record(report, options)
    except (Failed, ImproperlyConfigured, MissingProgram) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    announce(f"{sum(each.met for each in report.targets)} of {len(report.targets)} targets met")


if __name__ == "__main__":
    main()
