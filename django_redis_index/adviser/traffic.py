"""The last day's tally, added up over its hours."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from django_redis_index.store.tallies import SERVING, Hour, Listed

#: The reasons that the tally does not keep, since they may quote a server, by their code.
_REASONS = {
    "lease": "The mirror could not be proved fresh in time.",
    "not-built": "The mirror was not built, or was being rebuilt.",
    "database": "The database failed, or the table cannot be mirrored.",
    "redis-away": "Redis did not answer.",
    "redis-error": "Redis refused a command.",
}


@dataclass(eq=False)
class Refused:
    """The reads of one query, or of one place in the code, that SQL has answered for one reason."""

    listed: Listed
    last_seen: datetime
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def reads(self) -> int:
        return self.counts["sql"]

    @property
    def seconds(self) -> float:
        return self.counts["microseconds"] / 1e6

    @property
    def reason(self) -> str:
        return self.listed.reason or reason_for(self.listed.code)


def reason_for(code: str) -> str:
    return _REASONS.get(code, "Redis or a mirror was not ready.")


class Traffic:
    def __init__(self, hours: Sequence[Hour]) -> None:
        self.hours = hours
        self.totals: Counter[str] = sum((hour.totals for hour in hours), Counter())
        self.served: dict[Listed, Counter[str]] = defaultdict(Counter)
        refused: dict[Listed, Refused] = {}
        for hour in hours:
            start = datetime.fromtimestamp(hour.start, UTC)
            for listed, counts in hour.shapes.items():
                if not listed.code:
                    self.served[listed].update(counts)
                    continue
                same = replace(listed, where="") if listed.model else listed
                entry = refused.setdefault(same, Refused(listed, start))
                entry.listed, entry.last_seen = listed, start
                entry.counts.update(counts)
        #: The dearest first.
        self.refused = sorted(refused.values(), key=lambda each: -each.seconds)

    @property
    def reads(self) -> int:
        return served_in(self.totals) + self.totals["sql"]


def served_in(counts: Mapping[str, int]) -> int:
    return sum(counts[each] for each in SERVING)
