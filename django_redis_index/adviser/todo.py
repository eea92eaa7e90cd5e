"""A piece of advice, and the words that all kinds of it share. Text between backticks is code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from django_redis_index._orm.callers import package_at
from django_redis_index._wording import plural, size
from django_redis_index.adviser.traffic import Refused, Traffic

Kind = Literal["declare", "rewrite", "cause", "build", "worker", "sessions", "page", "remove", "btree"]
#: The queries that one piece of advice shows.
_MAX_SHOWN = 5


@dataclass(frozen=True)
class Step:
    text: str
    #: To paste as it is.
    code: str = ""


RESTART = Step("Restart the site's processes.")
REMOVE_OLD = Step(
    "Once no process runs the old code, remove what only that code used.",
    "python manage.py redis_index_remove --old",
)


@dataclass
class Query:
    model: str
    query: str  # empty if the indexes could not even read it
    where: str  # one place in the site's code that makes it
    reads: int  # that SQL answered
    sql_seconds: float
    reason: str
    #: Where it gets no advice: why not, or what else could be done.
    hint: str


@dataclass
class Todo:
    kind: Kind
    title: str
    gain: str
    steps: list[Step]
    #: What may still keep its queries from being served, once every step is taken.
    obstacles: list[str] = field(default_factory=list)
    queries: list[Query] = field(default_factory=list)
    #: What it would have saved in the last day. A page's reads are its requests.
    reads: int = 0
    seconds: float = 0
    #: The memory in Redis that it takes, or below zero frees. None if that is unknown.
    bytes: int | None = None
    #: The start of the last hour in which its reason was met.
    last_seen: datetime | None = None

    @property
    def summary(self) -> str:
        cost = f" It takes about {size(self.bytes)} more in Redis." if self.bytes and self.bytes > 0 else ""
        return self.gain + cost

    @property
    def has_ceased(self) -> bool:
        """Whether its reason has not been met for a while, as after a change to the site's code."""
        return bool(self.last_seen and datetime.now(UTC) - self.last_seen > timedelta(hours=2))


def queries_of(
    entries: Iterable[Refused], hint_of: Callable[[Refused], str] = lambda entry: ""
) -> list[Query]:
    """Each once, the dearest first, with the reason that has cost most."""
    found: dict[tuple[str, str, str], Query] = {}
    for each in sorted(entries, key=lambda each: -each.seconds):
        listed = each.listed
        key = listed.model, listed.query or listed.reason, "" if listed.query else listed.where
        told = Query(listed.model, listed.query, listed.where, 0, 0, each.reason, hint_of(each))
        query = found.setdefault(key, told)
        query.reads, query.sql_seconds = query.reads + each.reads, query.sql_seconds + each.seconds
    return sorted(found.values(), key=lambda each: -each.sql_seconds)


def for_reads(kind: Kind, title: str, steps: list[Step], entries: list[Refused], traffic: Traffic) -> Todo:
    """Advice that would take these reads off the database."""
    reads, seconds = sum(each.reads for each in entries), sum(each.seconds for each in entries)
    share = reads / max(reads, traffic.totals["sql"])
    gain = (
        f"In the last day it would have saved up to {plural(reads, 'read')} and {duration(seconds)} of SQL "
        f"time. That is {share:.{0 if share >= 0.01 else 1}%} of the reads that the database answered."
    )
    shown = queries_of(each for each in entries if each.listed.model)[:_MAX_SHOWN]
    last_seen = max(each.last_seen for each in entries)
    return Todo(kind, title, gain, steps, [], shown, reads, seconds, last_seen=last_seen)


def unless_own_code(where: str) -> list[str]:
    """A note, if the place that is to be changed is not the project's."""
    if not (package := package_at(where)):
        return []
    return [
        f"This code belongs to the installed package `{package}`. You would have to override it "
        "in your project, or ask its maintainers."
    ]


def duration(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{max(1, seconds * 1000):.0f} ms"


def command(*arguments: str) -> str:
    return " ".join(["python manage.py", *arguments])
