"""Runs Django's own ORM tests with their models mirrored, and holds each read against plain SQL.

TEST_DATABASE is sqlite or postgresql. Each module gets a process and databases of its own. A test that
fails is run again without the package, and counts against it only if it does not fail so there.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import django

from tests.django_suite import modules
from tests.django_suite.report import Report
from tests.django_suite.runner import run_module

_PRELOADED = ["tests.django_suite.runner", "django.contrib.postgres.fields", "redis", "redis.asyncio"]


def _arguments():
    parser = argparse.ArgumentParser("python -m tests.django_suite", description=__doc__)
    parser.add_argument("labels", nargs="*", help="modules, classes or tests; all modules unless given")
    parser.add_argument("--quick", action="store_true", help="only the modules that .ci/run takes")
    parser.add_argument("--shadow", action="store_true", help="in shadow, which must find no difference")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="modules to run at once")
    parser.add_argument("--source", type=Path, help="the installed Django's source; downloaded unless given")
    parser.add_argument("--verbose", action="store_true", help="list the tests that fail without the package")
    return parser.parse_args()


def _download(folder):
    download = ["download", "--quiet", "--no-deps", "--no-binary=django", "--dest", folder]
    subprocess.run([sys.executable, "-m", "pip", *download, f"django=={django.__version__}"], check=True)
    with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as source:
        source.extractall(folder, [each for each in source if "/tests/" in each.name], filter="data")
    return next(Path(folder).glob("*/tests")).parent


def _in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(run_module, *arguments).result()


def _with_control(tests, servers, run):
    """Returns the outcome, and which of its failures there are without the package."""
    outcome = _in_new_process(run, tests, servers, True)
    # Whole classes, since a test may depend on what those before it have left behind.
    classes = {re.sub(r"(\.[A-Z]\w*)\.\w+$", r"\1", each) for each in outcome.failures}
    again = run._replace(labels=tuple(sorted(classes)))
    return outcome, _in_new_process(again, tests, servers, False).failures if again.labels else {}


def main():
    options = _arguments()
    from tests.settings import DATABASES, REDIS_INDEX  # this starts the servers

    sys.stdout.reconfigure(line_buffering=True)
    multiprocessing.set_forkserver_preload(_PRELOADED)
    servers = {"DATABASES": DATABASES, "REDIS_INDEX": REDIS_INDEX | {"SHADOW": options.shadow}}
    report = Report(options.verbose, options.shadow)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as threads:
        tests = (options.source or _download(folder)).absolute() / "tests"
        if not (options.labels or options.quick):
            report.name_left_out(tests)
        runs = modules.runs(tests, options.labels, quick=options.quick)
        for run, found in zip(runs, threads.map(partial(_with_control, tests, servers), runs), strict=True):
            report.add(run, *found)
    return "\n".join(report.finish(representative=not options.labels)) or 0


if __name__ == "__main__":
    sys.exit(main())
