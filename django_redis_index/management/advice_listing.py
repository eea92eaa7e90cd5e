"""The traffic and the things to do, as `redis_index_advise` prints them."""

from collections.abc import Iterator, Mapping
from textwrap import TextWrapper, indent

from django_redis_index._wording import plural
from django_redis_index.adviser.findings import Findings, Rest
from django_redis_index.adviser.todo import Query, Todo, duration
from django_redis_index.store.tallies import MAX_SHAPES

#: By source: its name, and its mark in a bar.
_SOURCES = {
    "memory": ("the local cache", "#"),
    "indexes": ("the Redis indexes", "="),
    "remembered": ("the shared cache in Redis", "+"),
    "sql": ("SQL", "."),
}
_BAR, _WIDTH = 40, 110


def lines(found: Findings, with_rest: bool) -> Iterator[str]:
    if found.warning:
        yield _paragraph(found.warning, "Warning: ")
    yield from _overview(found)
    yield "\nThings to do, the best first" if found.todo else "\nThere is nothing to do."
    for number, todo in enumerate(found.todo, 1):
        yield f"\n{number}. {todo.title}"
        yield indent("\n".join(_todo(todo)), "   ")
    yield from _rest(found.rest, with_rest)
    if found.stepped_back:
        yield "\nThese tables have stepped back by themselves, and return once reads want them:"
    for each in found.stepped_back:
        yield f"  {each.model}: {each.state} since {each.since:%Y-%m-%d %H:%M} UTC, as {each.why}."


def _paragraph(text: str, mark: str = "") -> str:
    wrapper = TextWrapper(_WIDTH, mark, " " * len(mark), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text)


def _shares(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {n / sum(counts.values()):.1%}" for name, n in counts.items() if n)


def _bar(reads: Mapping[str, int]) -> str:
    bar, so_far = "", 0
    for source, count in reads.items():
        so_far += count
        bar = bar.ljust(round(_BAR * so_far / sum(reads.values())), _SOURCES[source][1])
    return bar


def _overview(found: Findings) -> Iterator[str]:
    would = ", as they would be without SHADOW" * found.evidence.shadow
    if any(found.pages.values()):
        yield f"{plural(sum(found.pages.values()), 'page')} in the last day{would}: {_shares(found.pages)}."
    if not any(found.reads.values()):
        return
    shares = _shares({_SOURCES[source][0]: count for source, count in found.reads.items()})
    yield f"{plural(sum(found.reads.values()), 'read')} in the last day{would}: {shares}."
    spared, own = found.saved_statements + found.own_statements, found.own_statements
    saved, sent = ("would save", "send") if found.evidence.shadow else ("saved", "sent")
    text = (
        f"The package {saved} {plural(spared, 'SQL statement')}, and {sent} {own:,} of its own "
        "to keep Redis up to date."
    )
    if found.maintenance_statements:
        text += (
            f" Builds, checks and reports in the site's processes sent {found.maintenance_statements:,} more."
        )
    yield _paragraph(text)
    yield "\n  UTC    " + "   ".join(f"{mark} {name}" for name, mark in _SOURCES.values())
    for hour in found.hours:
        if total := sum(hour.reads.values()):
            yield f"  {hour.start:%H:%M}  {_bar(hour.reads)}  {total:,}"
    if found.incomplete:
        yield f"\nAn hour had more than {MAX_SHAPES} kinds of query. The others count only in the totals."


def _todo(todo: Todo) -> Iterator[str]:
    last = f" It last happened in the hour from {todo.last_seen:%H:%M} UTC." if todo.has_ceased else ""
    yield _paragraph(todo.summary + last)
    for query in todo.queries:
        yield _paragraph(_query(query), "  - ")
    for number, step in enumerate(todo.steps, 1):
        yield _paragraph(step.text, f"Step {number}: ")
        if step.code:
            yield "\n" + indent(step.code, " " * 8) + "\n"
    for obstacle in todo.obstacles:
        yield _paragraph(obstacle, "Note: ")


def _query(query: Query) -> str:
    counts = f"{plural(query.reads, 'read')}, {duration(query.sql_seconds)}"
    if not query.model:
        return f"Because of {query.where} ({counts})."
    place = f", as in {query.where}" * bool(query.where)
    return (
        f"{f'{query.model}.{query.query}' if query.query else f'Queries of {query.model}'}{place} ({counts})."
    )


def _rest(rest: Rest, whole: bool) -> Iterator[str]:
    parts = [f"{plural(rest.reads, 'read')} that took SQL {duration(rest.sql_seconds)}"] * bool(rest.reads)
    parts += [f"{plural(rest.requests, 'page')} that the page cache did not store"] * bool(rest.requests)
    if parts:
        yield f"\nThere is no advice on {' and '.join(parts)}." + " `--all` tells why." * (not whole)
    for query in rest.queries if whole else ():
        yield _paragraph(f"{_query(query)} {query.reason} {query.hint}", "  - ")
    for each in rest.routes if whole else ():
        counts = f"{plural(each.requests, 'request')}, beside {plural(each.hits, 'hit')}"
        yield _paragraph(f"/{each.route}: {counts}. {each.reason} {each.advice}", "  - ")
