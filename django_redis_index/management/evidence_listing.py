"""The comparisons with SQL and their verdict, as `redis_index_advise` prints them."""

from collections.abc import Iterator
from textwrap import indent

from django_redis_index._wording import plural, size
from django_redis_index.adviser.evidence import Evidence

_SLOWER = ". Below zero, the package's reads take longer than SQL's."
_WHAT_NEXT = """
Run `manage.py redis_index_check_drift --repair` for the model. If it finds drift, look for a write that fires
no trigger. Otherwise please report the difference: the lines above hold none of your values.
To have a shape served again, run `manage.py redis_index_advise --release SHAPE`."""


def lines(found: Evidence) -> Iterator[str]:
    yield f"Verdict: {found.summary}"
    if found.has_compared:
        yield from (f"  {name + ':':28}{text}" for name, text in _figures(found))
    for each in found.differences:
        yield "\n" + indent(each.report(), "  ")
    if found.differences:
        yield _WHAT_NEXT
    if found.other_text:
        yield "\nCached pages whose text was not that of a new render, although every read agreed"
        yield "  They show something else too, such as the time. That can be as old as the page's timeout."
        yield from (f"  /{each.route}: {plural(each.requests, 'request')}" for each in found.other_text)


def _figures(found: Evidence) -> Iterator[tuple[str, str]]:
    undecided = f", and {found.undecided_reads:,} more were undecided" * bool(found.undecided_reads)
    yield (
        "Reads compared",
        f"{found.compared_reads:,} during {plural(found.hours, 'hour')} of the last day{undecided}",
    )
    if found.compared_pages:
        yield "Cached pages compared", f"{found.compared_pages:,}"
    yield "Shapes that differed", f"{len(found.differences):,}"
    if found.shadowed_reads and not found.shadow:
        yield "Reads from shadow", f"{found.shadowed_reads:,}, which count as if they had been served"
    served, saved = ("that would be served", "it would save") if found.shadow else ("served", "saved")
    yield f"Reads {served}", f"{found.served_share:.1%}"
    yield f"Statements {saved}", f"{found.saved_statements:,}, net of the package's own"
    if found.saved_sql_seconds is not None and found.saved_page_seconds is not None:
        yield f"SQL time {saved}", f"about {found.saved_sql_seconds:,.2f} s"
        text = f"about {found.saved_page_seconds:,.2f} s"
        if found.saved_rendering_seconds is not None:
            text += f" by the reads, and {found.saved_rendering_seconds:,.2f} s by the page cache"
        if found.saved_per_request is not None:
            text += f"; {found.saved_per_request:,.1f} ms for each of {plural(found.requests, 'request')}"
        yield f"Page time {saved}", text + _SLOWER * (found.saved_page_seconds < 0)
    yield "Memory in Redis", size(found.bytes)
