"""The advice by query and by model, as the JSON of `redis_index_advise` also gives it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from django_redis_index.adviser.changes import Change
from django_redis_index.adviser.declaring import Planning
from django_redis_index.adviser.removals import Removal
from django_redis_index.adviser.todo import Todo
from django_redis_index.adviser.traffic import Refused, Traffic
from django_redis_index.exceptions import Differed
from django_redis_index.query.guard import STEPS_UP
from django_redis_index.sync.tally import SOURCES


@dataclass
class Costly:
    """A shape that SQL answered."""

    model: str
    query: str  # empty if the indexes could not even read it
    reads: dict[str, int]
    sql_seconds: float
    code: str
    reason: str
    advice: str
    bytes: int | None = None  # that following the advice would take


@dataclass
class Unused:
    model: str
    index: str  # empty for the whole mirror
    bytes: int
    advice: str


@dataclass
class Busy:
    model: str
    writes: int
    reads: int
    advice: str


def _in_words(todo: Todo) -> str:
    return "\n".join(filter(None, (text for step in todo.steps for text in (step.text, step.code))))


def costly(traffic: Traffic, advice: Mapping[Refused, Todo], planning: Planning, top: int) -> list[Costly]:
    # What stepping back or a difference has left to SQL has a list of its own.
    entries = [e for e in traffic.refused if e.listed.code != Differed.code and e.listed.hint != STEPS_UP]
    found = []
    for entry in entries[:top]:
        listed, todo, counts = entry.listed, advice.get(entry), Counter(entry.counts)
        for other, own in traffic.served.items() if listed.query else ():
            if (other.model, other.query) == (listed.model, listed.query):
                counts.update(own)
        text = _in_words(todo) if todo else planning.why_no_advice(entry) or "Nothing can be done about it."
        reads, size = {source: counts[source] for source in SOURCES}, todo.bytes if todo else None
        found.append(
            Costly(listed.model, listed.query, reads, entry.seconds, listed.code, entry.reason, text, size)
        )
    return found


def together(changes: Iterable[Change]) -> list[str]:
    return [
        each.present.how_to_add("indexes", *each.added) for each in changes if each.present and each.added[1:]
    ]


def unused(removed: Sequence[Removal]) -> list[Unused]:
    return [
        Unused(each.model, index, size, _in_words(each.todo))
        for each in removed
        if not each.seen.uses
        for index, size in (each.indexes or {"": -(each.todo.bytes or 0)}).items()
    ]


def busy(removed: Sequence[Removal]) -> list[Busy]:
    return [Busy(e.model, e.seen.writes, e.seen.uses, _in_words(e.todo)) for e in removed if e.seen.uses]
