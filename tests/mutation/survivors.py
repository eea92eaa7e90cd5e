"""Reads survivors.txt, the mutants that no quick test on SQLite has to kill."""

from pathlib import Path
from typing import NamedTuple

PATH = Path(__file__).with_name("survivors.txt")


class Survivor(NamedTuple):
    name: str  # a mutant's, or a function's and then ": *"
    database: str = ""  # where `test` must kill it
    test: str = ""

    def covers(self, mutant):
        return self.name in (mutant.name, f"{mutant.owner}: *")


def listed():
    """A paragraph has a reason, perhaps a line `killed on DATABASE by TEST`, and then its mutants."""
    found = []
    for paragraph in PATH.read_text().strip().split("\n\n"):
        if not paragraph.startswith("# "):
            raise ValueError(f"{PATH.name}: begin this paragraph with its reason, after '# ':\n{paragraph}")
        killer = ()
        for line in paragraph.splitlines():
            if line.startswith("killed on "):
                killer = line.removeprefix("killed on ").split(" by ", 1)
            elif not line.startswith("#"):
                found.append(Survivor(line, *killer))
    return found
