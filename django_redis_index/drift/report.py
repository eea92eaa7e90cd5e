"""What a drift check found."""

from dataclasses import dataclass, field
from typing import Any

MAX_EXAMPLES = 10


@dataclass
class Report:
    name: str
    #: Rows compared.
    checked: int = 0
    #: Rows that only SQL has, that differ, and that only Redis has.
    missing: int = 0
    stale: int = 0
    orphaned: int = 0
    #: Index entries that are absent or stray, and leaderboard totals or places that are wrong.
    index_faults: int = 0
    score_faults: int = 0
    #: Stale rows per field, and faults per index.
    fields: dict[str, int] = field(default_factory=dict)
    indexes: dict[str, int] = field(default_factory=dict)
    #: A few primary keys under each of "missing", "stale", "orphaned" and "index".
    pks: dict[str, list[Any]] = field(default_factory=dict)
    #: Why the mirror no longer serves, if it does not. Nothing was compared then.
    broken: str = ""
    #: Totals that were written too often to be judged. They do not count as drift.
    unsettled: int = 0
    #: Only some rows were compared, and no totals.
    partial: bool = False
    #: The drift above was mended, and a check of the whole mirror then found none.
    repaired: bool = False
    rebuilt: bool = False
    #: The table is only watched. Redis holds none of its rows, so nothing was compared.
    watched: bool = False

    @property
    def clean(self) -> bool:
        """Whether no drift was found. A repair does not change it."""
        faults = (self.missing, self.stale, self.orphaned, self.index_faults, self.score_faults)
        return not self.broken and not any(faults)

    def __str__(self) -> str:
        if self.watched:
            return f"{self.name}: nothing was compared, because Redis holds none of its rows"
        rows = f"{self.checked:,} row{'s' * (self.checked != 1)}"
        lines = [f"{self.name}: {self.broken or rows + ' checked, ' + ('clean' if self.clean else 'DRIFT')}"]
        for kind, label, count, parts in (
            ("missing", "missing rows", self.missing, {}),
            ("stale", "stale rows", self.stale, self.fields),
            ("orphaned", "orphaned rows", self.orphaned, {}),
            ("index", "wrong index entries", self.index_faults, {}),
            ("", "wrong scores", self.score_faults, {}),
            ("", "scores too busy to judge", self.unsettled, {}),
        ):
            if count:
                examples = ", ".join(map(repr, self.pks.get(kind, ())))
                where = f" in {', '.join(parts)}" if parts else ""
                lines.append(f"  {label}: {count:,}{where}" + (f" (pk {examples})" if examples else ""))
        lines += [f"    {name}: {count:,}" for name, count in self.indexes.items()]
        if self.repaired:
            lines.append(f"  repaired by {'a rebuild' if self.rebuilt else 'syncing the rows'}")
        elif self.partial:
            lines.append("  not checked: the other rows, leaderboard totals and stray index entries")
        return "\n".join(lines)


def add_example(report: Report, kind: str, pk: Any) -> None:
    examples = report.pks.setdefault(kind, [])
    if len(examples) < MAX_EXAMPLES and pk not in examples:
        examples.append(pk)


def tick(counts: dict[str, int], name: str, by: int = 1) -> None:
    counts[name] = counts.get(name, 0) + by
