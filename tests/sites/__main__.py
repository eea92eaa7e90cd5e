"""Runs large applications from PyPI with the README's settings, and holds each response against plain Django.

    python -m tests.sites [names]

Each application has a module in `applications`, and an environment of its own.
"""

import os
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

from example_project.servers import Redis
from tests.sites import applications
from tests.sites.databases import SERVERS
from tests.sites.installation import Failure, Installation
from tests.sites.measuring import Measurement
from tests.sites.steps import Trial


def parse():
    parser = ArgumentParser(prog="python -m tests.sites", description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"of {', '.join(applications.NAMES)}; by default all")
    parser.add_argument(
        "--environments",
        type=Path,
        default=os.environ.get("SITES_ENVIRONMENTS", ".tox/sites-environments"),
        help="the folder that keeps the environments between runs; also SITES_ENVIRONMENTS",
    )
    parser.add_argument(
        "--package",
        type=Path,
        default=os.environ.get("TOX_PACKAGE", Path(__file__).parents[2]),
        help="the wheel or checkout to install",
    )
    parser.add_argument("--pages", type=int, help="the size of the first crawl, in place of the site's own")
    parser.add_argument("--database", choices=SERVERS, help="in place of the site's own")
    parser.add_argument("--shadow", action="store_true", help="in shadow, and print the package's own report")
    parser.add_argument("--measure", action="store_true", help="only count statements, and rank their causes")
    parser.add_argument("--examples", action="store_true", help="with --measure: print SQL for each cause")
    parser.add_argument(
        "--keep",
        action="store_true",
        help="with --measure: keep the filled database in the site's environment, or use the one kept there",
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(applications.NAMES):
        parser.error(f"There is no site {min(unknown)!r}. Choose from {', '.join(applications.NAMES)}.")
    if (options.examples or options.keep) and not options.measure:
        parser.error("--examples and --keep need --measure.")
    if options.shadow and options.measure:
        parser.error("In shadow there is nothing to measure.")
    able = [name for name in applications.NAMES if runs_on(applications.load(name), options.database)]
    if unable := set(options.names) - set(able):
        parser.error(f"{min(unable)} does not run on {options.database}. Choose from {', '.join(able)}.")
    options.names = options.names or able
    return options


def runs_on(application, database):
    return database in (None, application.DATABASE, getattr(application, "OTHER_DATABASE", None))


def passes(name, options):
    application = applications.load(name)
    with (
        tempfile.TemporaryDirectory(prefix="dri-site-") as folder,
        SERVERS[options.database or application.DATABASE]() as database,
        Redis() as redis,
    ):
        site = Installation(
            name,
            options.environments.absolute() / name,
            Path(folder, "site"),
            database,
            redis,
            options.shadow,
        )
        pages = options.pages or application.PAGES
        kept = (site.environment if options.keep else Path(folder)) / f"kept-{database.name}"
        trial = Measurement(site, pages, kept, options.examples) if options.measure else Trial(site, pages)
        try:
            trial.run(options.package.absolute())
        except Failure as failure:
            trial.faults.append(str(failure))
        trial.report()
    return not trial.faults


def main():
    sys.stdout.reconfigure(line_buffering=True)
    options, results = parse(), []
    for name in options.names:
        print(f"\n== {name}")
        start = time.monotonic()
        results.append((name, passes(name, options), time.monotonic() - start))
    print()
    for name, passed, seconds in results:
        print(f"{name}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s")
    return not all(passed for _, passed, _ in results)


if __name__ == "__main__":
    sys.exit(main())
