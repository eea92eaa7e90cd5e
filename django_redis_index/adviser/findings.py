"""What the last day's tally says: who answered, what to add and what to drop."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice

from django.db import Error

from django_redis_index import conf
from django_redis_index.adviser import btrees
from django_redis_index.adviser.boundary import about_one_model
from django_redis_index.adviser.evidence import Evidence, evidence
from django_redis_index.adviser.pages import Unstored, outcomes, unstored
from django_redis_index.adviser.weighing import added_bytes
from django_redis_index.exceptions import Differed, NotServed, RedisIndexError
from django_redis_index.query.guard import STEPS_UP
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import cached_answers, cached_pages, differences, measuring, tallies
from django_redis_index.store.tallies import Listed
from django_redis_index.sync import stepping
from django_redis_index.sync.mirror import database_for, locate
from django_redis_index.sync.tally import SOURCES

TOP = 20
#: Fewer writes than this say nothing about a model.
MANY_WRITES = 100
_NOTHING = "No index can serve this. In a read scope its answer may be remembered."
_UNHEALTHY = "Redis or the mirror was not ready.", "See `manage.py redis_index_status`."
_STEPS_BACK = "It steps back by itself while that lasts, and its trigger stays. Is it always so? "
_EXPECTED = "Nothing to do: SQL must answer here."


@dataclass
class HourOfReads:
    start: datetime
    reads: dict[str, int]  # by source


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
    reads: int  # that needed no SQL
    advice: str


@dataclass
class SteppedBack:
    model: str
    state: str
    since: datetime
    why: str


@dataclass
class Findings:
    evidence: Evidence
    hours: list[HourOfReads]
    reads: dict[str, int]
    sql_seconds: float
    own_statements: int
    saved_statements: int  # less our own
    #: Whether an hour had more shapes than the tally lists.
    incomplete: bool
    costly: list[Costly]
    #: For each model that several hints are about, one line that has them all.
    together: list[str]
    unused: list[Unused]
    busy: list[Busy]
    btrees: list[btrees.BTree]
    #: The requests that the page cache has seen, by outcome.
    pages: dict[str, int]
    unstored: list[Unstored]
    stepped_back: list[SteppedBack]


def _by_source(counts: Mapping[str, int]) -> dict[str, int]:
    return {source: counts[source] for source in SOURCES}


def findings(top: int = TOP) -> Findings:
    """Raises RedisIndexError if there is no tally to go by."""
    differed = differences.current() if conf.settings().enabled else []
    if not (conf.settings().tally or conf.settings().compared_share or differed):
        raise RedisIndexError('No reads are counted, because REDIS_INDEX["TALLY"] is False. Remove it.')
    hours = tallies.last_day()
    totals: Counter[str] = sum((hour.totals for hour in hours), Counter())
    shapes: dict[Listed, Counter[str]] = defaultdict(Counter)
    for hour in hours:
        for listed, counts in hour.shapes.items():
            shapes[listed].update(counts)
    declared = {each.label: each for each in registry.everything() if not (each.group or each.faults)}
    reads = _by_source(totals)
    # What stepping back or a difference has left to SQL needs no advice, and has a list of its own.
    refused = (each for each in shapes if each.code not in ("", Differed.code) and each.hint != STEPS_UP)
    dearest = sorted(refused, key=lambda each: -shapes[each]["microseconds"])
    stepped = [each for one in declared.values() for each in _stepped_back(one)]
    resting = {each.model for each in stepped if each.state == "resting"}
    awake = {label: each for label, each in declared.items() if label not in resting}
    served = sum(reads.values()) - reads["sql"]
    memory = {label: _memory(each) for label, each in declared.items()}
    size = (
        sum(sum(each.values()) for each in memory.values()) + cached_answers.usage()[1] + cached_pages.usage()
    )
    unused = [
        each for one in awake.values() if served for each in _unused(one, memory[one.label], totals, shapes)
    ]
    compared = evidence(hours, totals, shapes, differed, size)
    return Findings(
        evidence=compared,
        hours=[
            HourOfReads(datetime.fromtimestamp(hour.start, UTC), _by_source(hour.totals)) for hour in hours
        ],
        reads=reads,
        sql_seconds=totals["microseconds"] / 1e6,
        own_statements=totals["own"],
        saved_statements=compared.saved_statements,
        incomplete=bool(totals["unlisted"]),
        costly=[_costly(each, shapes, declared) for each in dearest[:top]],
        together=list(_together(dearest[:top], declared)),
        unused=sorted(unused, key=lambda each: -each.bytes)[:top],
        busy=list(_busy(declared, totals)),
        btrees=list(islice(btrees.missing(shapes, declared), top)),
        pages=outcomes(hours),
        unstored=unstored(hours)[:top],
        stepped_back=stepped,
    )


def _lacking(listed: Listed, declared: Mapping[str, Declaration]) -> tuple[str, ...]:
    """The hint's indexes that this code does not declare yet."""
    declaration = declared.get(listed.adds_to)
    present = set(map(repr, declaration.indexes)) if declaration else ()
    return tuple(name for name in listed.indexes if name not in present)


def _costly(
    listed: Listed, shapes: Mapping[Listed, Counter[str]], declared: Mapping[str, Declaration]
) -> Costly:
    counts = shapes[listed].copy()
    for other in shapes if listed.query else ():
        if not other.code and (other.model, other.query) == (listed.model, listed.query):
            counts.update(shapes[other])
    reason, advice, size = listed.reason, listed.hint, None
    if not reason:
        reason, advice = _UNHEALTHY
    elif not advice:
        advice = _EXPECTED if listed.code in ("scope", "transaction") else _NOTHING
    elif listed.indexes and not _lacking(listed, declared):
        advice = f"Done: {' and '.join(listed.indexes)} has been declared since."
    elif listed.adds_to:
        size = added_bytes(listed.adds_to, _lacking(listed, declared))
    seconds = counts["microseconds"] / 1e6
    return Costly(listed.model, listed.query, _by_source(counts), seconds, listed.code, reason, advice, size)


def _together(shapes: list[Listed], declared: Mapping[str, Declaration]) -> Iterator[str]:
    wanted: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for listed in shapes:
        if listed.adds_to in declared and (lacking := _lacking(listed, declared)):
            wanted[listed.adds_to].append(lacking)
    for label, hints in wanted.items():
        if len(set(hints)) > 1:
            yield declared[label].how_to_add("indexes", *dict.fromkeys(sum(hints, ())))


def _memory(declaration: Declaration) -> dict[str, int]:
    with about_one_model(declaration.label), suppress(NotServed, Error):
        mirror = locate(declaration, database_for(declaration.model))
        return measuring.memory(view.live for view in mirror.store.look() if view.live)
    return {}


def _stepped_back(declaration: Declaration) -> Iterator[SteppedBack]:
    with about_one_model(declaration.label), suppress(NotServed, Error):
        mirror = (
            locate(declaration, database_for(declaration.model)) if declaration.origin == "wildcard" else None
        )
        if mirror and mirror.store.look() and (found := stepping.record_of(mirror)):
            yield SteppedBack(
                declaration.label, found.state, datetime.fromtimestamp(found.since, UTC), found.why
            )


def _how_to_drop(declaration: Declaration) -> str:
    if declaration.origin in ("class", "register"):
        return "Remove RedisIndexMixin." if declaration.origin == "class" else "Remove its register()."
    return f'Set "{declaration.label}": None in REDIS_INDEX["MODELS"].'


def _unused(
    declaration: Declaration, memory: dict[str, int], totals: Counter[str], shapes: Mapping[Listed, object]
) -> Iterator[Unused]:
    label = declaration.label
    if not totals[f"reads {label}"]:
        wanted = any(each.model == label for each in shapes)  # SQL answered, and `costly` says why
        if not (wanted or declaration.model._meta.auto_created) and memory:
            yield Unused(label, "", sum(memory.values()), _how_to_drop(declaration))
        return
    # Those that follow from the table's own indexes cannot be left out.
    listed = map(repr, declaration.options.get("indexes", ()))
    idle = [name for name in listed if not totals[f"used {label} {name}"]]
    for name in filter(memory.__contains__, idle):
        yield Unused(label, name, memory[name], f"Remove it from {declaration.where('indexes')}.")


def _busy(declared: Mapping[str, Declaration], totals: Counter[str]) -> Iterator[Busy]:
    """A write costs a statement, and a read that is served saves one."""
    for label, declaration in declared.items():
        writes, reads = totals[f"writes {label}"], totals[f"reads {label}"]
        if writes >= MANY_WRITES and writes > reads and not declaration.model._meta.auto_created:
            advice = _STEPS_BACK * stepping.may_step_back(declaration) + _how_to_drop(declaration)
            yield Busy(label, writes, reads, advice)
