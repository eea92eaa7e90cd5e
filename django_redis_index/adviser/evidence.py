"""What the comparisons with SQL have shown, what the package saves or would save, and the verdict on both."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Literal

from django_redis_index import conf
from django_redis_index.adviser.pages import OtherText, with_other_text
from django_redis_index.adviser.traffic import Traffic, served_in
from django_redis_index.store.differences import Difference
from django_redis_index.store.tallies import Hour, Listed

Verdict = Literal["differs", "not-compared", "too-early", "no-gain", "agrees"]

#: Fewer comparisons than this are no reason to switch on.
ENOUGH = 1000


@dataclass
class Evidence:
    """All but the differences and the memory is of the last day. In shadow, each saving is a forecast."""

    verdict: Verdict
    summary: str
    shadow: bool
    #: Those that count as served, although SQL answered them in shadow.
    shadowed_reads: int
    hours: int  # in which anything was compared
    requests: int  # that had a scope
    #: Whether those made nearly all the reads, rather than scripts and tasks.
    is_of_requests: bool
    compared_reads: int
    #: Those whose answers were not the same, where a write or SQL's own choice may be the cause.
    undecided_reads: int
    compared_pages: int
    served_share: float
    saved_statements: int  # less our own
    #: Estimated from the reads that were compared. None without any.
    saved_sql_seconds: float | None
    #: By the reads alone, less our own time. Then what the page cache saves on top of that.
    saved_page_seconds: float | None
    saved_rendering_seconds: float | None
    #: What the mirrors, the shared cache and the pages take in Redis.
    bytes: int
    differences: list[Difference]
    other_text: list[OtherText]

    @property
    def has_compared(self) -> bool:
        return bool(self.compared_reads or self.undecided_reads or self.compared_pages)

    @property
    def saved_seconds(self) -> float:
        return (self.saved_page_seconds or 0) + (self.saved_rendering_seconds or 0)

    @property
    def saved_per_request(self) -> float | None:
        """In milliseconds."""
        if self.saved_page_seconds is None or not (self.requests and self.is_of_requests):
            return None
        return 1000 * self.saved_seconds / self.requests


def _sql_seconds(totals: Counter[str], shapes: Mapping[Listed, Counter[str]]) -> float:
    """What SQL would take for the served reads. Each shape goes by its own comparisons, if it has any."""
    timed = [each for each in shapes.values() if each["timed"]]
    others = served_in(totals) + totals["reads_in_hits"] - sum(map(served_in, timed))
    microseconds = sum(served_in(each) * each["timed_microseconds"] / each["timed"] for each in timed)
    microseconds += others * totals["timed_microseconds"] / totals["timed"]
    return (microseconds - totals["verifying_microseconds"]) / 1e6


def evidence(traffic: Traffic, differences: list[Difference], size: int) -> Evidence:
    hours, totals = traffic.hours, traffic.totals
    served, hits = served_in(totals), sum(hour.pages["hit"] + hour.pages["rechecked"] for hour in hours)
    sql = page = rendering = None
    if totals["timed"]:
        sql = _sql_seconds(totals, traffic.served)
        page = sql - totals["own_microseconds"] / 1e6
    if totals["rehearsed"]:
        rendering = hits * totals["rehearsed_microseconds"] / totals["rehearsed"] / 1e6
    found = Evidence(
        verdict="agrees",
        summary="",
        shadow=conf.settings().shadow,
        shadowed_reads=totals["shadowed"],
        hours=sum(bool(hour.totals["timed"]) for hour in hours),
        requests=totals["requests"],
        is_of_requests=10 * totals["reads_without_requests"] <= traffic.reads,
        compared_reads=totals["compared"],
        undecided_reads=totals["undecided"],
        compared_pages=totals["rehearsed"],
        served_share=served / max(1, served + totals["sql"]),
        saved_statements=served + totals["reads_in_hits"] - totals["own"],
        saved_sql_seconds=sql,
        saved_page_seconds=page,
        saved_rendering_seconds=rendering,
        bytes=size,
        differences=differences,
        other_text=with_other_text(hours),
    )
    found.verdict, found.summary = _verdict(found, hours)
    return found


def _how_to_begin() -> str:
    if conf.settings().compared_share:
        return "Only reads that Redis or a cache can answer are compared, so let the site run for longer."
    if conf.settings().shadow:
        return 'No request takes part while REDIS_INDEX["VERIFY"] is 0.'
    return 'Set REDIS_INDEX["SHADOW"] to True, or "VERIFY" to a share such as 0.001.'


def _verdict(found: Evidence, hours: Sequence[Hour]) -> tuple[Verdict, str]:
    settings, count = conf.settings(), len(found.differences)
    if count:
        shapes = "one kind of query" if count == 1 else f"{count:,} kinds of query"
        wait = " Find the cause before you switch on." * settings.shadow
        return "differs", f"Answers to {shapes} have differed from SQL's, so SQL now answers those.{wait}"
    if not settings.tally:
        return "not-compared", 'No difference is known. Comparisons are not counted while "TALLY" is False.'
    if not found.has_compared:
        return "not-compared", f"No read was compared with SQL in the last day. {_how_to_begin()}"
    clean = list(takewhile(lambda hour: not hour.totals["differed"], reversed(hours)))
    reads = sum(hour.totals["compared"] for hour in clean)
    agreed = f"No difference from SQL was found in {reads:,} reads"
    if len(clean) < len(hours):
        until = datetime.fromtimestamp(hours[-len(clean) - 1].start + 3600, UTC)
        earlier = f"An answer differed before {until:%H:%M} UTC, and its shape has been released."
        agreed = f"{earlier} {agreed} from that time on"
    if not settings.compared_share:
        agreed += ', but no more are compared while REDIS_INDEX["VERIFY"] is 0'
    if reads < (least := ENOUGH if settings.shadow else 1):
        return "too-early", f"{agreed}. That is too few to go by: it takes at least {least:,}."
    if not settings.shadow:
        return "agrees", f"{agreed}." + " The other reads were not compared." * (settings.compared_share < 1)
    if found.saved_statements <= 0:
        return "no-gain", f"{agreed}. However, the package would send more statements than it saves."
    no_faster = " The database would have less to do, but pages would be no faster."
    agreed += "." + no_faster * (found.saved_seconds < 0)
    return "agrees", f'{agreed} If those reads cover your usual traffic, you can switch on: remove "SHADOW".'
