"""What was measured, as blocks of Markdown, and the way to read a figure back from one."""

from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from benchmarks.sides import Failed


def figure(value):
    """Three significant digits, with no exponent."""
    return f"{value:,.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f}"


def duration(seconds):
    unit, scale = ("µs", 1e6) if seconds < 1e-3 else ("ms", 1e3) if seconds < 1 else ("s", 1)
    return f"{figure(seconds * scale)} {unit}"


def spread(times):
    return f"{duration(times.median)} / {duration(times.p99)}"


def factor(ratio):
    return f"{figure(ratio)}x"


def table(head, rows):
    lines = [[str(cell) for cell in row] for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


class Figures:
    """A block's paragraphs and tables. A row is named by the start of its label, which may end in a size."""

    def __init__(self, block):
        self.paragraphs = block.split("\n\n")
        #: Each is a list of rows, with the head first.
        self.tables = [
            [[cell.strip() for cell in line.split("|")[1:-1]] for line in (head, *rows)]
            for head, _, *rows in (each.splitlines() for each in self.paragraphs if each.startswith("|"))
        ]

    def paragraph(self, start):
        for each in self.paragraphs:
            if each.startswith(start):
                return each
        raise Failed(f"No paragraph starts with {start!r}.")

    def row(self, start, *columns):
        """The label of the first such row, and its cells in these columns."""
        for head, *rows in self.tables:
            for row in rows:
                if row[0].startswith(start) and set(columns) <= set(head):
                    return row[0], *(row[head.index(each)] for each in columns)
        raise Failed(f"No table has a row {start!r} with the columns {', '.join(columns)}.")

    def cell(self, start, column):
        return self.row(start, column)[1]

    def table_with(self, column):
        for each in self.tables:
            if column in each[0]:
                return each
        raise Failed(f"No table has the column {column!r}.")


class Target(NamedTuple):
    work: str
    goal: str
    measured: str
    met: bool
    #: The factor by which the figure would have to improve.
    shortfall: float


@dataclass
class Report:
    blocks: dict[str, str] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    #: Wherever another side did better.
    losses: list[str] = field(default_factory=list)
    #: The targets again, by section.
    judged: dict[str, list[Target]] = field(default_factory=dict)
    #: Per piece of work, the seconds that Redis spent on it: in scripts, and as a process.
    redis_costs: dict[str, tuple[float, float]] = field(default_factory=dict)

    @contextmanager
    def section(self, name):
        earlier = len(self.targets)
        yield
        self.judged[name] = self.targets[earlier:]

    def show(self, name, *paragraphs):
        self.blocks[name] = "\n\n".join(filter(None, paragraphs))
        print(f"\n{self.blocks[name]}\n", flush=True)

    def faster(self, work, ratio, goal, fault=""):
        """A `fault` misses the target whatever the ratio."""
        if goal:
            measured = factor(ratio) + (f", but {fault}" if fault else "")
            met = ratio >= goal and not fault
            self.targets.append(Target(work, f"at least {goal:g}x", measured, met, goal / ratio))

    def at_most(self, work, value, goal, unit="x", fault=""):
        measured = figure(value) + unit + (f", but {fault}" if fault else "")
        met, shortfall = value <= goal and not fault, value / goal if goal else inf
        self.targets.append(Target(work, f"at most {goal:g}{unit}", measured, met, shortfall))

    def compare(self, work, ours, others):
        """Notes a loss if one of the others, a dict of costs, is below ours."""
        best = min(others, key=others.get)
        if others[best] < ours:
            self.losses.append(f"{work}: {best} is {factor(ours / others[best])} as fast.")

    def target_table(self):
        rows = [(*each[:3], "met" if each.met else "**missed**") for each in self.targets]
        return table(("Work", "Target", "Measured", "Result"), rows)
