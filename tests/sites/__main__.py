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
    options = parser.parse_args()
    if unknown := set(options.names) - set(applications.NAMES):
        parser.error(f"There is no site {min(unknown)!r}. Choose from {', '.join(applications.NAMES)}.")
    return options


def passes(name, options):
    application = applications.load(name)
    with (
        tempfile.TemporaryDirectory(prefix="dri-site-") as folder,
        SERVERS[application.DATABASE]() as database,
        Redis() as redis,
    ):
        site = Installation(name, options.environments.absolute() / name, Path(folder), database, redis)
        trial = Trial(site, options.pages or application.PAGES)
        try:
            trial.run(options.package.absolute())
        except Failure as failure:
            trial.faults.append(str(failure))
        trial.report()
    return not trial.faults


def main():
    sys.stdout.reconfigure(line_buffering=True)
    options, results = parse(), []
    for name in options.names or applications.NAMES:
        print(f"\n== {name}")
        start = time.monotonic()
        results.append((name, passes(name, options), time.monotonic() - start))
    print()
    for name, passed, seconds in results:
        print(f"{name}: {'passed' if passed else 'FAILED'} in {seconds:.0f} s")
    return not all(passed for _, passed, _ in results)


if __name__ == "__main__":
    sys.exit(main())
