"""The servers, and for each side a database and a Redis of its own, with the same rows."""

import pkgutil
import re
import resource
import sys
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from django.core.management import call_command
from django.db import connection

from benchmarks import history, tables
from benchmarks.sides import BYSTANDER, INDEX, ORM, Failed, Side, timed
from example_project.flights import data
from example_project.servers import Redis

#: Redis logs the commands that take longer than this many seconds.
LOGGED_FROM = 0.0005


class Run(NamedTuple):
    seconds: float
    peak_bytes: int


class Stage(ExitStack):
    """`seconds` is how long each side is given for one measurement."""

    def __init__(self, postgres, rows, seconds, copies=1, profile=False):
        super().__init__()
        self.postgres, self.rows, self.seconds = postgres, rows * copies, seconds
        self.copies, self.profile = copies, profile
        self._places, self._sides, self._slow = {}, {}, []

    def prepare(self):
        self._template = self.postgres.settings(f"template_{self.copies}")
        with Side(ORM, self._template, "") as loader:
            self.sample = loader(tables.fill, self.rows // self.copies, self.copies)
            loader(tables.disconnect)
        self.redis = self.enter_context(self.server(INDEX).client())
        self.side(INDEX)(_migrate)
        self._scripts = self.side(INDEX)(_script_names)
        empty = self._used_memory()
        self.first_build = self.command(reindex)
        self.bytes_per_row = (self._used_memory() - empty) / self.rows
        return self

    def _place(self, kind):
        kind = ORM if kind == BYSTANDER else kind
        if kind not in self._places:
            name = re.sub(r"\W", "_", f"of_{kind}_{self.copies}".lower())
            with self.postgres.connect() as server:
                server.execute(f"CREATE DATABASE {name} TEMPLATE {self._template['NAME']}")
            logging = ("--slowlog-log-slower-than", round(LOGGED_FROM * 1e6), "--slowlog-max-len", 10**6)
            self._places[kind] = self._template | {"NAME": name}, self.enter_context(Redis(*logging))
        return self._places[kind]

    def new_side(self, kind, reach=None, **changes):
        """`reach` takes a server's port, and gives the one to use instead."""
        database, redis = self._place(kind)
        ports = [reach(each) if reach else each for each in (database["PORT"], redis.port)]
        url = f"redis://127.0.0.1:{ports[1]}/0"
        return Side(kind, database | {"PORT": ports[0]}, url, self.profile and kind == INDEX, **changes)

    def mirrored_again(self, name, **options):
        """Mirrors another copy of the rows. Returns what starts a `Side` on it, with these options."""
        database, redis = self._place(name)
        new_side = partial(Side, INDEX, database, redis.url, **options)
        with new_side() as builder:
            builder(_migrate)
            builder(reindex, self.rows)
        return new_side

    def release(self, commit):
        """A side with the package as it was at a commit."""
        package = history.extract(commit, self.enter_context(TemporaryDirectory()))
        return self.mirrored_again(commit, package=package)()

    def server(self, kind):
        """The Redis of a kind, or of a commit."""
        return self._place(kind)[1]

    def side(self, kind):
        """The process of this kind that lasts as long as the stage."""
        if kind not in self._sides:
            self._sides[kind] = self.enter_context(self.new_side(kind))
        return self._sides[kind]

    def command(self, function, kind=INDEX):
        """Runs it in a new process, so that the peak of memory is its own."""
        with self.new_side(kind) as side:
            return side(_run, function, self.rows)

    def _used_memory(self):
        self._drain_log()  # the log takes memory too
        return self.redis.info("memory")["used_memory"]

    def _drain_log(self):
        for entry in self.redis.slowlog_get(10**6):
            command, _, rest = entry["command"].partition(b" ")
            if command.upper().startswith(b"EVAL"):
                self._slow.append((entry["duration"] / 1e6, self._scripts.get(rest[:40], "a first call")))
        self.redis.slowlog_reset()

    def slow_scripts(self):
        """The seconds and the name of each logged script since the last call, longest first."""
        self._drain_log()
        slow, self._slow = self._slow, []
        return sorted(slow, reverse=True)

    def redis_seconds(self):
        """What the mirror's Redis has spent so far: inside scripts, and as a process."""
        scripts = self.redis.info("commandstats").get("cmdstat_evalsha", {}).get("usec", 0) / 1e6
        cpu = self.redis.info("cpu")
        return scripts, cpu["used_cpu_sys"] + cpu["used_cpu_user"]


def _migrate():
    with connection.cursor() as cursor:
        cursor.cursor.execute(f"ALTER TABLE {tables.PLAIN_TABLE} RENAME TO {data.TABLE}")
    call_command("migrate", "django_redis_index", verbosity=0)


def _script_names():
    from django_redis_index import store
    from django_redis_index.store.scripts import Script

    modules = [
        import_module(f"{store.__name__}.{each.name}") for each in pkgutil.iter_modules(store.__path__)
    ]
    found = [each for module in modules for each in vars(module).values() if isinstance(each, Script)]
    return {script.sha: f"{script.name}.lua" for script in found}


@timed
def _run(function, rows):
    started = perf_counter()
    function(rows)
    return Run(perf_counter() - started, peak_bytes())


def peak_bytes():
    if sys.platform == "linux":  # where getrusage() starts from the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def reindex(rows):
    call_command("reindex", verbosity=0)


def check_drift(rows):
    from django_redis_index import check_drift

    (report,) = check_drift()
    if not report.clean or report.checked != rows:
        raise Failed(f"Expected {rows:,} clean rows. {report}")
