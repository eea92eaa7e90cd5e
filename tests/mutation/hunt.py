"""A pytest plugin that, in place of running the tests once, runs them against each mutant."""

from collections import Counter
from hashlib import sha256
from importlib import import_module
from pathlib import Path

import pytest

from tests.mutation import survivors
from tests.mutation.order import Order

HOW_TO_GO_ON = f"""\
For each survivor, do one of these, and run the job with `-- --again`:
- If it can change an answer, or serves what must be left to SQL, write a quick test that fails with it.
- If only another database or a slow test can kill it, name that test for it in {survivors.PATH.name}.
- If it changes only speed, a message or nothing, add its line there, under the reason.
- If it shows that the code is not needed, remove the code."""


class Hunt:
    def __init__(self, modules, options):
        self.modules, self.options = modules, options
        self.counts, self.faults = Counter(), []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        # Only now has pytest-django set Django up.
        from tests.mutation.forks import Forks
        from tests.mutation.mutants import functions_of, mutants_of

        if session.testsfailed:
            return None  # pytest reports the files that it could not collect
        self.cache, self.tests = session.config.cache, {each.nodeid: each for each in session.items}
        self.killers = self.cache.get("mutation/killers", {})
        self.order, self.passing = Order(), set()
        words = self.options.names or [""]
        chosen = [
            mutant
            for module in self.modules
            if any(word.startswith(f"{module.rpartition('.')[2]}.") or not word for word in words)
            for mutant in mutants_of(module)
            if mutant.name.startswith(tuple(words))
        ]
        if not chosen:
            pytest.exit(f"No mutant's name begins with {' or '.join(words)}.", 2)
        functions = {each for module in self.modules for each in functions_of(module).values()}
        self.forks = Forks(session.items[0], functions)
        entries = [each for each in survivors.listed() if each.name.startswith(tuple(words))]
        try:
            self._hunt(chosen, entries)
        finally:
            self.cache.set("mutation/killers", self.killers)
        if self.options.save:
            self.order.save()
        session.testsfailed = len(self.faults)
        return True

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.line(", ".join(f"{count} {what}" for what, count in self.counts.items()))
        if self.faults:
            terminalreporter.line("\n".join([*self.faults, "", HOW_TO_GO_ON]))

    def _hunt(self, mutants, entries):
        for entry in entries:
            if not any(map(entry.covers, mutants)):
                self.faults.append(f"LISTED, BUT NO LONGER A MUTANT {entry.name}")
        on_sqlite = self.options.database == "sqlite"
        self.traces = self._traces() if on_sqlite else {}
        for mutant in mutants:
            entry = next((each for each in entries if each.covers(mutant)), None)
            if entry and entry.database == self.options.database:
                self._count(mutant, self._killer(mutant, self._named(entry.test)), "killed by a named test")
            elif entry and on_sqlite:
                self.counts["left to another database" if entry.test else "listed"] += 1
            elif on_sqlite and self.options.again and self.killers.get(mutant.name) in self.tests:
                self.counts["killed before"] += 1
                self.order.note(mutant, self.tests[self.killers[mutant.name]])
            elif on_sqlite:
                self._count(mutant, self._killer(mutant, self._reaching(mutant)), "killed")

    def _count(self, mutant, killer, verdict):
        self.counts[verdict if killer else "survived"] += 1
        if self.options.database == "sqlite":
            self.killers[mutant.name] = killer and killer.nodeid
        if killer:
            self.order.note(mutant, killer)
        else:
            self.faults.append(f"SURVIVED {mutant.name}")
        print(f"{verdict if killer else 'SURVIVED'}: {mutant.name}", flush=True)

    def _named(self, test):
        return [each for name, each in self.tests.items() if test in (name, name.partition("[")[0])]

    def _traces(self):
        """Per quick test, its time and the lines that it runs. This is also the run with no mutant."""
        known = self.cache.get("mutation/traces", {}) if self.options.again else {}
        sources = b"".join(Path(import_module(each).__file__).read_bytes() for each in self.modules)
        paths = {test.path for test in self.tests.values()}
        digests = {path: sha256(sources + path.read_bytes()).hexdigest() for path in paths}
        quick = {
            f"{digests[test.path]} {name}": test
            for name, test in self.tests.items()
            if not (test.get_closest_marker("slow") or "own_redis" in getattr(test, "fixturenames", ()))
        }
        keys = {test: key for key, test in quick.items()}
        for test, outcome in self.forks.run([quick[key] for key in quick if key not in known], trace=True):
            if outcome.failure:
                pytest.exit(f"{test.nodeid} fails with no mutant:\n{outcome.failure}", 2)
            known[keys[test]] = outcome.seconds, outcome.lines
        self.cache.set("mutation/traces", {key: known[key] for key in quick})
        return {test: (known[key][0], frozenset(known[key][1])) for key, test in quick.items()}

    def _reaching(self, mutant):
        """The tests that run the changed statement, the likeliest to kill it first."""
        from tests.mutation.forks import place

        function, last = mutant.function, self.killers.get(mutant.name)
        changed = {place(function.__code__, line) for line in mutant.lines}
        tests = [test for test, (_, lines) in self.traces.items() if not changed.isdisjoint(lines)]
        tests.sort(key=lambda test: self.traces[test][0])
        return sorted(self.order.of(mutant, tests), key=lambda test: test.nodeid != last)

    def _killer(self, mutant, tests):
        """A test that, run by itself, fails with the mutant and passes without."""
        while tests:
            if not (test := self.forks.first_failure(tests, mutant, self.options.seconds)):
                return None
            if test is tests[0] or self.forks.first_failure([test], mutant):
                if test not in self.passing and self.forks.first_failure([test]):
                    pytest.exit(f"{test.nodeid} fails with no mutant when it runs by itself.", 2)
                self.passing.add(test)
                return test
            tests = tests[tests.index(test) + 1 :]
        return None
