"""One contender in a process of its own. The caches patch Django, so they cannot share one."""

import cProfile
import multiprocessing
import pstats
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace

import django
from django.apps import apps
from django.conf import settings
from django.db.backends.signals import connection_created

INDEX, ORM, CACHEOPS, CACHALOT = "redis-index", "ORM", "cacheops", "cachalot"
PEERS = (CACHEOPS, CACHALOT)
#: This package is installed and mirrors a model, but the work is on another.
BYSTANDER = "bystander"
CHECKOUT = Path(__file__).resolve().parent.parent

_MIRROR = ["django_redis_index", "example_project.flights"]
_APPS = {INDEX: _MIRROR, BYSTANDER: _MIRROR, ORM: [], CACHEOPS: ["cacheops"], CACHALOT: ["cachalot"]}

#: Inside a side's process. `misses` counts the reads that Redis did not answer.
here = SimpleNamespace(kind=None, model=None, redis_url=None, misses=0, reason="", pause=0)


class Failed(Exception):
    """The figures cannot be trusted."""


class Side:
    """Runs module-level functions in its process. A context manager.

    `changes` are Django settings. `package` is a folder with another copy of the package, to be used instead.
    """

    def __init__(self, kind, database, redis_url, profile=False, package=None, **changes):
        self.kind = kind
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, kind, database, redis_url, profile, package, changes)
        )
        self._process.start()
        theirs.close()

    def begin(self, function, *arguments):
        self._pipe.send((function, arguments))

    def result(self):
        try:
            succeeded, value = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise Failed(f"The process of {self.kind} has ended. Its error is above.") from None
        if not succeeded:
            raise Failed(f"In the process of {self.kind}:\n{value}")
        return value

    def __call__(self, function, *arguments):
        self.begin(function, *arguments)
        return self.result()

    def __enter__(self):
        return self

    def __exit__(self, error, *details):
        self._pipe.close()
        self._process.join(0 if error else 10)
        self._process.kill()
        self._process.join()


class ForeignSide(Side):
    """A side in another environment, whose interpreter is `python`."""

    def __init__(self, python, kind, database, redis_url, **changes):
        self.kind = kind
        self._pipe, theirs = multiprocessing.Pipe()
        code = f"from benchmarks.sides import _serve_at; _serve_at({theirs.fileno()})"
        self._process = subprocess.Popen([python, "-c", code], cwd=CHECKOUT, pass_fds=[theirs.fileno()])
        theirs.close()
        self._pipe.send((kind, database, redis_url, False, None, changes))

    def __exit__(self, error, *details):
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if error else 10)
        self._process.kill()
        self._process.wait()


def timed(function):
    """Marks what `--profile` looks at."""
    function.timed = True
    return function


def _serve_at(descriptor):
    pipe = Connection(descriptor)
    _serve(pipe, *pipe.recv())


def _serve(pipe, kind, database, redis_url, profile, package, changes):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    if package:
        sys.path.insert(0, package)
        if not import_module("django_redis_index").__file__.startswith(package):
            raise Failed(f"The package was imported before {package} could take its place.")
    set_up(kind, database, redis_url, changes)
    profiler = cProfile.Profile()
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            break
        try:
            profiled = profile and hasattr(function, "timed")
            pipe.send((True, profiler.runcall(function, *arguments) if profiled else function(*arguments)))
        except Exception:
            pipe.send((False, traceback.format_exc()))
    if profiler.getstats():
        pstats.Stats(profiler).strip_dirs().sort_stats("tottime").print_stats(35)


def set_up(kind, database, redis_url, changes):
    usual = {
        "INSTALLED_APPS": [*_APPS[kind], "benchmarks.plain"],
        "DATABASES": {"default": database},
        "CACHES": {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url}},
        "CACHEOPS_REDIS": redis_url,
        "CACHEOPS": {"plain.*": {"ops": "all", "timeout": 3600}},
        "DEFAULT_AUTO_FIELD": "django.db.models.BigAutoField",
        "TIME_ZONE": "UTC",
    }
    if "DEFAULTS" in changes:  # a module of settings
        usual |= {
            name: value for name, value in vars(import_module(changes["DEFAULTS"])).items() if name.isupper()
        }
    settings.configure(**usual | changes)
    django.setup()
    here.kind, here.redis_url = kind, redis_url
    if "INSTALLED_APPS" not in changes:
        here.model = apps.get_model("flights" if kind == INDEX else "plain", "Flight")
    # Neither hook runs while Redis answers, so neither adds to the time of a hit.
    if "DEFAULTS" in changes:
        return
    if kind == INDEX:
        from django_redis_index.signals import read_fell_back

        read_fell_back.connect(_fell_back)
    elif kind in PEERS:
        connection_created.connect(_watch)


def _fell_back(reason, **details):
    here.misses, here.reason = here.misses + 1, reason


def _watch(connection, **details):
    connection.execute_wrappers.append(_count_select)


def _count_select(execute, sql, *rest):
    here.misses += sql.startswith("SELECT")
    return execute(sql, *rest)
