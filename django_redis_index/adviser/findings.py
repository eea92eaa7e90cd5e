"""What the tally says: who answered, and a list of things to do, the best first."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, islice
from typing import TypeVar

from django_redis_index import conf
from django_redis_index._context import maintenance
from django_redis_index.adviser import btrees, causes, pages, tables
from django_redis_index.adviser.boundary import advice_on
from django_redis_index.adviser.declaring import Planning
from django_redis_index.adviser.evidence import Evidence, evidence
from django_redis_index.adviser.mirrors import Mirrors, SteppedBack
from django_redis_index.adviser.pages import Unstored
from django_redis_index.adviser.removals import removals
from django_redis_index.adviser.todo import Query, Todo, queries_of
from django_redis_index.adviser.traffic import Refused, Traffic
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.store import cached_answers, cached_pages, differences, tallies
from django_redis_index.sync.tally import SOURCES

T = TypeVar("T")

TOP = 20
#: Advice must save this share of all reads or pages, or else so many seconds a day.
_LEAST_SHARE, _LEAST_SECONDS = 0.001, 10.0
#: Fewer reads than this are worth advice only where they are this share of all.
_FEW_READS, _SHARE_OF_FEW = 10, 0.01


@dataclass
class HourOfReads:
    start: datetime
    reads: dict[str, int]  # by source


@dataclass
class Rest:
    """The reads and the pages for which no advice would help, or is worth taking."""

    reads: int
    sql_seconds: float
    requests: int
    #: The dearest of them. A query without a model stands for all that its `where` has sent to SQL.
    queries: list[Query]
    routes: list[Unstored]


@dataclass
class Findings:
    evidence: Evidence
    hours: list[HourOfReads]
    reads: dict[str, int]
    sql_seconds: float
    #: Those that keep Redis fresh. Builds, checks and reports are counted apart.
    own_statements: int
    maintenance_statements: int
    saved_statements: int  # less our own
    #: Whether an hour had more shapes than the tally lists.
    incomplete: bool
    todo: list[Todo]
    rest: Rest
    #: The requests that the page cache has seen, by outcome.
    pages: dict[str, int]
    stepped_back: list[SteppedBack]
    #: Why Redis cannot follow the database just now. Empty if it can.
    warning: str
    # The same advice in tables, for programs that read the JSON.
    costly: list[tables.Costly]
    together: list[str]
    unused: list[tables.Unused]
    busy: list[tables.Busy]
    btrees: list[btrees.BTree]
    unstored: list[Unstored]


def _by_source(counts: Mapping[str, int]) -> dict[str, int]:
    return {source: counts[source] for source in SOURCES}


@maintenance()
def findings(top: int = TOP) -> Findings:
    """Raises RedisIndexError if there is no tally to go by."""
    differed = differences.current() if conf.settings().enabled else []
    if not (conf.settings().tally or conf.settings().compared_share or differed):
        raise RedisIndexError('No reads are counted, because REDIS_INDEX["TALLY"] is False. Remove it.')
    traffic, mirrors = Traffic(tallies.last_day()), Mirrors()
    totals, routes, planning = traffic.totals, pages.unstored(traffic.hours), Planning(traffic, mirrors)
    planning.try_out(_worth_a_trial(traffic))
    pages.plan(routes, planning)
    for_reads = [
        pair for pair in _for_reads(traffic, mirrors, planning) if _is_worth_it(pair[0], traffic.reads)
    ]
    outcomes = pages.outcomes(traffic.hours)
    for_pages = [
        pair
        for pair in _contained("pages", pages.todos(routes, planning))
        if _is_worth_it(pair[0], sum(outcomes.values()))
    ]
    advice = {entry: todo for todo, entries in for_reads for entry in entries}
    removed = sorted(removals(traffic, mirrors, planning), key=lambda each: each.todo.bytes or 0)
    going = {each.model for each in removed if each.is_worth_it and not each.indexes}
    staying = {label: each for label, each in mirrors.declared.items() if label not in going}
    missing = list(islice(btrees.missing(traffic.served, staying), top))
    todo = _ranked(todo for todo, _ in chain(for_reads, for_pages))
    todo += btrees.todos(missing, staying, traffic.reads)
    todo += (each.todo for each in removed if each.is_worth_it)
    size = sum(map(mirrors.size, mirrors.declared)) + mirrors.besides
    size += cached_answers.usage()[1] + cached_pages.usage()
    unadvised = [each for each in traffic.refused if each not in advice and not planning.is_done(each)]
    compared = evidence(traffic, differed, size)
    unhelped = [each for each in routes if not any(each in own for _, own in for_pages)]
    return Findings(
        evidence=compared,
        hours=[
            HourOfReads(datetime.fromtimestamp(e.start, UTC), _by_source(e.totals)) for e in traffic.hours
        ],
        reads=_by_source(totals),
        sql_seconds=totals["microseconds"] / 1e6,
        own_statements=totals["own"],
        maintenance_statements=totals["maintenance"],
        saved_statements=compared.saved_statements,
        incomplete=bool(totals["unlisted"]),
        todo=todo[:top],
        rest=_rest(unadvised, unhelped, planning, top),
        pages=outcomes,
        stepped_back=mirrors.stepped_back,
        warning=mirrors.warning(),
        costly=tables.costly(traffic, advice, planning, top),
        together=tables.together(planning.changes.values()),
        unused=tables.unused(removed)[:top],
        busy=tables.busy(removed)[:top],
        btrees=missing,
        unstored=routes[:top],
    )


def _least_of(whole: int) -> float:
    return max(_LEAST_SHARE * whole, min(_FEW_READS, _SHARE_OF_FEW * whole))


def _worth_a_trial(traffic: Traffic) -> list[Refused]:
    """An index is not added to a model's list for a query that hardly ever comes."""
    reads: Counter[str] = Counter()
    for each in traffic.refused:
        reads[each.listed.hint] += each.reads
    least = _least_of(traffic.reads)
    return [e for e in traffic.refused if reads[e.listed.hint] >= least or e.seconds >= _LEAST_SECONDS]


def _ranked(todos: Iterable[Todo]) -> list[Todo]:
    """One change may serve a query and let a page be stored. It is then listed once, with both gains."""
    found: dict[object, Todo] = {}
    for todo in todos:
        first = found.setdefault(tuple(todo.steps), todo)
        if first is not todo:
            first.gain, first.seconds = f"{first.gain} {todo.gain}", max(first.seconds, todo.seconds)
            first.queries, first.obstacles = first.queries + todo.queries, first.obstacles + todo.obstacles
    return sorted(found.values(), key=lambda each: -each.seconds)


def _is_worth_it(todo: Todo, whole: int) -> bool:
    return todo.kind == "build" or todo.reads >= _least_of(whole) or todo.seconds >= _LEAST_SECONDS


def _for_reads(
    traffic: Traffic, mirrors: Mirrors, planning: Planning
) -> Iterator[tuple[Todo, list[Refused]]]:
    subjects = {
        "declarations": planning.todos(),
        "the site's code": causes.in_the_code(traffic.refused, traffic),
        "sessions": causes.of_sessions(traffic.refused, traffic),
        "unbuilt mirrors": causes.of_mirrors(traffic.refused, traffic, mirrors, planning),
        "leases": causes.of_leases(traffic.refused, traffic),
    }
    for subject, advice in subjects.items():
        yield from _contained(subject, advice)


def _contained(subject: str, advice: Iterator[T]) -> Iterator[T]:
    """The report's verdict on shadow mode must not be lost with a piece of advice."""
    with advice_on(subject):
        yield from advice


def _rest(entries: Sequence[Refused], routes: list[Unstored], planning: Planning, top: int) -> Rest:
    reads, seconds = sum(each.reads for each in entries), sum(each.seconds for each in entries)
    queries = queries_of(entries, planning.why_no_advice)[:top]
    return Rest(reads, seconds, sum(each.requests for each in routes), queries, routes[:top])
