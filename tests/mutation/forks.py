"""Runs tests in a fork of the pytest process, one fork at a time, each from the same clean state."""

import gc
import multiprocessing
import os
import shutil
import signal
import sys
import traceback
from contextlib import closing, suppress
from math import inf
from pathlib import Path
from time import process_time
from typing import NamedTuple

import pytest
import sqlglot
from _pytest.runner import runtestprotocol
from django.db import connections

from django_redis_index import _process
from tests.support import VENDOR, redis_client

#: A test that takes this much CPU is in a loop without end. One that says nothing for so long is blocked.
CPU_SECONDS, SILENT_SECONDS = 15, 60


class Outcome(NamedTuple):
    failure: str  # empty if the test passed or was skipped
    seconds: float = 0.0  # of CPU
    lines: tuple[str, ...] = ()  # that it ran, as `place()` gives them


def place(code, line):
    """Names a line so that other functions may change."""
    return f"{Path(code.co_filename).stem}.{code.co_qualname}:{line - code.co_firstlineno}"


class Forks:
    def __init__(self, first_test, functions):
        """`first_test` sets up the session's fixtures. `functions` are all that have mutants."""
        self._functions = functions
        first_test.config.pluginmanager.register(self)
        if failure := self._run(first_test):
            pytest.exit(f"{first_test.nodeid} fails with no mutant:\n{failure}", 2)
        self._files = {}
        for each in connections.all() if VENDOR == "sqlite" else ():
            each.close()
            path = Path(each.settings_dict["NAME"])
            self._files[path] = shutil.copy(path, f"{path}.clean")
        connections.close_all()
        self._caches = [
            each
            for each in gc.get_objects()
            if type(each).__name__ == "_lru_cache_wrapper" and each.__wrapped__ in functions
        ]
        self._redis = redis_client()
        sqlglot.parse_one("SELECT 1", dialect="sqlite")  # or each fork would import the parser
        gc.collect()
        gc.freeze()  # or each fork's first collection would copy the whole heap

    def run(self, tests, mutant=None, *, trace=False):
        """Yields each test with its outcome, up to the first that fails."""
        self._clean()
        ours, theirs = multiprocessing.Pipe(duplex=False)
        if not (fork := os.fork()):
            try:
                self._in_fork(tests, mutant, trace, theirs)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)  # the servers are not this process's to stop
        theirs.close()
        try:
            try:
                ours.recv()
            except EOFError:  # this must not pass for a test that has failed
                pytest.exit(f"The fork did not get as far as its tests. Mutant: {mutant and mutant.name}", 2)
            for test in tests:
                outcome = Outcome("Its process has died or is blocked.")
                with suppress(EOFError):
                    outcome = ours.recv() if ours.poll(SILENT_SECONDS) else outcome
                yield test, outcome
                if outcome.failure:
                    break
        finally:
            os.kill(fork, signal.SIGKILL)
            os.waitpid(fork, 0)
            ours.close()

    def first_failure(self, tests, mutant=None, seconds=inf):
        with closing(self.run(tests, mutant)) as outcomes:
            for test, outcome in outcomes:
                seconds -= outcome.seconds
                if outcome.failure or seconds < 0:
                    return test if outcome.failure else None
        return None

    def _run(self, test):
        # With the session as what comes next, the session's fixtures stay.
        test.ihook.pytest_runtest_protocol(item=test, nextitem=test.session)
        return "".join(each.longreprtext for each in self._reports if each.failed)

    def pytest_runtest_protocol(self, item, nextitem):
        self._reports = runtestprotocol(item, log=False, nextitem=nextitem)
        return True

    def _clean(self):
        self._redis.flushall()
        for path, clean in self._files.items():
            for journal in path.parent.glob(f"{path.name}-*"):
                journal.unlink()
            shutil.copy(clean, path)

    def _in_fork(self, tests, mutant, trace, pipe):
        signal.signal(signal.SIGPROF, lambda *args: pytest.fail("It does not end."))
        lines = self._trace() if trace else set()
        if mutant:
            mutant.apply()
        pipe.send("ready")
        for test in tests:
            _process.reset(lasting=True)
            for each in self._caches:  # an answer from a cache would hide the function
                each.cache_clear()
            lines.clear()
            sys.monitoring.restart_events()
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            started = process_time()
            failure = self._run(test)
            pipe.send(Outcome(failure, process_time() - started, tuple(lines)))
            if failure:
                break

    def _trace(self):
        """Returns a set that gets the lines which run."""
        monitoring, lines, owners = sys.monitoring, set(), {}

        def watch(code, owner):
            owners[code] = owner
            monitoring.set_local_events(monitoring.COVERAGE_ID, code, monitoring.events.LINE)
            for each in code.co_consts:
                if isinstance(each, type(code)):
                    watch(each, owner)

        def note(code, line):
            lines.add(place(owners.get(code, code), line))
            return monitoring.DISABLE

        monitoring.use_tool_id(monitoring.COVERAGE_ID, "mutation")
        monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, note)
        for function in self._functions:
            watch(function.__code__, function.__code__)
        return lines
