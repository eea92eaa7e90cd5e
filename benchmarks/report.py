"""What was measured, as Markdown. Each block has a place between markers in the docs."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

_MARKERS = re.compile(r"(?P<open><!-- measured: (?P<name>[\w-]+) -->).*?(?P<close><!-- end -->)", re.DOTALL)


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


class Target(NamedTuple):
    work: str
    goal: str
    measured: str
    met: bool


@dataclass
class Report:
    blocks: dict[str, str] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    #: Wherever another side did better.
    losses: list[str] = field(default_factory=list)
    #: Per read, each side's median seconds.
    chart: dict[str, dict[str, float]] = field(default_factory=dict)
    #: Per piece of work, the seconds that Redis spent on it: in scripts, and as a process.
    redis_costs: dict[str, tuple[float, float]] = field(default_factory=dict)

    def show(self, name, *paragraphs):
        self.blocks[name] = "\n\n".join(filter(None, paragraphs))
        print(f"\n{self.blocks[name]}\n", flush=True)

    def faster(self, work, ratio, goal, fault=""):
        """A `fault` misses the target whatever the ratio."""
        if goal:
            measured = factor(ratio) + (f", but {fault}" if fault else "")
            self.targets.append(Target(work, f"at least {goal:g}x", measured, ratio >= goal and not fault))

    def at_most(self, work, value, goal, unit="x", fault=""):
        measured = figure(value) + unit + (f", but {fault}" if fault else "")
        self.targets.append(Target(work, f"at most {goal:g}{unit}", measured, value <= goal and not fault))

    def compare(self, work, ours, others):
        """Notes a loss if one of the others, a dict of costs, is below ours."""
        best = min(others, key=others.get)
        if others[best] < ours:
            self.losses.append(f"{work}: {best} is {factor(ours / others[best])} as fast.")

    def target_table(self):
        rows = [(*each[:3], "met" if each.met else "**missed**") for each in self.targets]
        return table(("Work", "Target", "Measured", "Result"), rows)

    def show_targets(self, name):
        self.show(name, self.target_table())

    def keep_only(self, names, page):
        """For a run of some sections. It also renews their lines among the targets and the losses."""
        written = {
            match["name"]: match[0].splitlines() for match in _MARKERS.finditer(page.read_text("utf-8"))
        }
        self.blocks = {name: self.blocks[name] for name in names}
        own, losses = (
            {each.work: each for each in self.targets},
            {each.split(": ")[0]: each for each in self.losses},
        )
        rows = [
            [cell.strip() for cell in line.split("|")[1:-1]] for line in written["targets"] if line[:1] == "|"
        ]
        self.targets = [own.get(row[0]) or Target(*row[:3], row[3] == "met") for row in rows[2:]]
        listed = [line.removeprefix("- ") for line in written["losses"] if line.startswith("- ")]
        self.blocks["targets"] = self.target_table()
        self.blocks["losses"] = "\n".join(f"- {losses.get(each.split(': ')[0], each)}" for each in listed)

    def write(self, pages):
        """Replaces what stands between each block's markers. Returns the blocks that have none."""
        homeless = set(self.blocks)

        def filled(match):
            homeless.discard(match["name"])
            block = self.blocks.get(match["name"])
            return match[0] if block is None else f"{match['open']}\n\n{block}\n\n{match['close']}"

        for page in pages:
            page.write_text(_MARKERS.sub(filled, page.read_text("utf-8")), "utf-8")
        return sorted(homeless)
