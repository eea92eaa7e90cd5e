"""In which order a mutant meets the tests. A bad guess costs only time, since a survivor meets them all."""

from collections import Counter, defaultdict
from pathlib import Path

#: Each line has a function, and then a part of the name of a test that has killed its mutants.
PATH = Path(__file__).with_name("first_tests.txt")


class Order:
    def __init__(self):
        self._saved, self._kills = defaultdict(list), defaultdict(Counter)
        for line in PATH.read_text().splitlines():
            function, test = line.split(" ", 1)
            self._saved[function].append(test)

    def note(self, mutant, killer):
        self._kills[mutant.owner][killer] += 1

    def of(self, mutant, tests):
        """`tests` come the quickest first."""
        saved, kills = self._saved[mutant.owner], self._kills[mutant.owner]
        cases, turns = Counter(), {}
        for test in tests:  # one case of each test function comes before the second case of any
            turns[test] = cases[test.function]
            cases[test.function] += 1

        def rank(test):
            listed = next((at for at, part in enumerate(saved) if part in test.nodeid), len(saved))
            return -kills[test], listed, turns[test]

        return sorted(tests, key=rank)

    def save(self):
        found = {
            function: [test.name for test, _ in kills.most_common()]
            for function, kills in self._kills.items()
            if kills
        }
        lines = (
            f"{each} {test}\n" for each, tests in sorted((self._saved | found).items()) for test in tests
        )
        PATH.write_text("".join(lines))
