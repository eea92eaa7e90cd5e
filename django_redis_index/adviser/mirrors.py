"""What the adviser knows of the mirrors that this code declares."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db import Error

from django_redis_index.adviser.boundary import advice_on
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.store import measuring
from django_redis_index.sync import status, stepping
from django_redis_index.sync.mirror import Mirror, database_for, locate


@dataclass
class SteppedBack:
    model: str
    state: str
    since: datetime
    why: str


class Mirrors:
    """Each is on the database that its model is written to. All go by the model's label."""

    def __init__(self) -> None:
        self.declared = {
            each.label: each for each in registry.everything() if not (each.group or each.faults)
        }
        #: Those whose tables were found.
        self.located: dict[str, Mirror] = {}
        #: The bytes of each one's rows and indexes. Empty where Redis has none.
        self.memory: dict[str, dict[str, int]] = {label: {} for label in self.declared}
        #: The bytes of old copies and unfinished rebuilds, of all models together.
        self.besides = 0
        self.stepped_back: list[SteppedBack] = []
        for label, declaration in self.declared.items():
            with advice_on(label), suppress(NotServed, Error):
                self.located[label] = mirror = locate(declaration, database_for(declaration.model))
                self.memory[label] = memory = status.memory_of(mirror, mirror.store.look())
                self.besides += memory.pop(status.UNFINISHED, 0) + memory.pop(status.OLD_COPIES, 0)
                self.stepped_back += _stepped_back(mirror)

    def warning(self) -> str:
        first = next(iter(self.located.values()), None)
        if not (refusal := first and measuring.write_refusal(first.store.live)):
            return ""
        why = "is full" if refusal.is_full else f"refuses writes ({refusal.error})"
        fix = " Raise its `maxmemory`, or free some memory." * refusal.is_full
        return f"Redis {why}, so SQL answers for each table that has changed, and no reads are counted.{fix}"

    def has_rows(self, label: str) -> bool:
        return bool(self.size(label)) and not self.located[label].store.watches

    def size(self, label: str) -> int:
        return sum(self.memory.get(label, {}).values())


def _stepped_back(mirror: Mirror) -> Iterator[SteppedBack]:
    if mirror.declaration.origin == "wildcard" and (found := stepping.record_of(mirror)):
        since = datetime.fromtimestamp(found.since, UTC)
        yield SteppedBack(mirror.declaration.label, found.state, since, found.why)
