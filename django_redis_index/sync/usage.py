"""How one table has been used. Each process counts on its mirror, and the ledger adds the counts up."""

from msgspec import Struct
from msgspec.structs import replace

from django_redis_index import conf

#: A read that takes SQL this long counts as one simple statement, and a longer one as several.
SIMPLE_SECONDS = 0.001
_OF_READS = ("indexed", "cached", "missed", "missed_weight", "wanted", "followed", "asked")


class Usage(Struct):
    """Threads may lose a count, which is cheaper than a lock."""

    #: The reads that the indexes answered, and those that a cache did.
    indexed: int = 0
    cached: int = 0
    #: The reads that SQL answered and Redis might have, and how many simple statements they were worth.
    missed: int = 0
    missed_weight: int = 0
    #: Those of them that the indexes would have answered from a copy.
    wanted: int = 0
    #: How often a cached page or value was checked against the table, and how often `redis_filter()` read it.
    followed: int = 0
    asked: int = 0
    #: Django's commits that named their rows, and those that did not.
    named_writes: int = 0
    blind_writes: int = 0
    #: What was sealed in the log, whoever wrote it: its entries, and the rows that those name.
    changes: int = 0
    rows: int = 0

    @property
    def reads(self) -> int:
        return self.indexed + self.cached + self.missed

    @property
    def writes(self) -> int:
        return max(self.named_writes + self.blind_writes, self.changes)

    def of_all_requests(self) -> "Usage":
        """In shadow only a share of the reads is seen, but every write."""
        settings = conf.settings()
        if not (settings.shadow and settings.verify):
            return self
        return replace(self, **{name: round(getattr(self, name) / settings.verify) for name in _OF_READS})

    def note_miss(self, seconds: float) -> None:
        self.missed += 1
        self.missed_weight += max(1, int(seconds / SIMPLE_SECONDS))
