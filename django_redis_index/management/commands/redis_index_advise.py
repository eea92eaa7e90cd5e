from argparse import ArgumentParser
from collections.abc import Iterator, Mapping

import msgspec
from django.core.management.base import CommandError

from django_redis_index import conf
from django_redis_index.adviser.findings import TOP, Findings, findings
from django_redis_index.management import evidence_listing
from django_redis_index.management.mirror_command import MirrorCommand, plural, size
from django_redis_index.store import differences
from django_redis_index.store.tallies import MAX_SHAPES
from django_redis_index.sync.tally import SECONDS

_MARKS = {"memory": "#", "indexes": "=", "remembered": "+", "sql": "."}
_WIDTH = 40


class Command(MirrorCommand):
    help = (
        "Show what comparing with SQL has found, who answered the last day's reads, which indexes they want, "
        "and which they never use. Exits with 1 if a shape has differed from SQL and is not released."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print it as JSON.")
        parser.add_argument("--top", type=int, default=TOP, help=f"Entries per list. Default: {TOP}.")
        parser.add_argument(
            "--release",
            nargs="+",
            metavar="SHAPE",
            help='Serve these shapes again, which have differed from SQL. Takes their names, or "all".',
        )

    def handle(self, *args: object, top: int, release: list[str] | None, **options: object) -> None:
        if release:
            return self._release(release)
        if top < 1:
            raise CommandError("--top must be 1 or more.")
        found = findings(top)
        if options["json"]:
            self.stdout.write(msgspec.json.format(msgspec.json.encode(found)).decode())
        elif any(
            [*found.reads.values(), *found.pages.values(), found.stepped_back, found.evidence.differences]
        ):
            self.say(
                "\n".join([*evidence_listing.lines(found.evidence), "", *_overview(found), *_advice(found)])
            )
        else:
            if conf.settings().shadow or conf.settings().compared_share:
                self.say("\n".join(evidence_listing.lines(found.evidence)))
            self.say(
                "No read was counted in the last day. Only read scopes and redis_filter() count, and a "
                f"process hands its counts in after a response, at most every {SECONDS:.0f} s."
            )
        if differed := found.evidence.differences:
            raise CommandError(f"{plural(len(differed), 'shape')} differed from SQL.")
        return None

    def _release(self, names: list[str]) -> None:
        known = [each.shape for each in differences.current()]
        if unknown := sorted({*names} - {"all", *known}):
            listed = f"These have: {', '.join(known)}." if known else "None has."
            raise CommandError(f"No shape named {unknown[0]!r} has differed. {listed}")
        differences.release(chosen := known if "all" in names else {*names})
        self.say(f"Released {plural(len(chosen), 'shape')}. Every process follows within MAX_LAG.")


def _shares(reads: Mapping[str, int]) -> str:
    return ", ".join(
        f"{source} {count / sum(reads.values()):.1%}" for source, count in reads.items() if count
    )


def _bar(reads: Mapping[str, int]) -> str:
    bar, so_far = "", 0
    for source, count in reads.items():
        so_far += count
        bar = bar.ljust(round(_WIDTH * so_far / sum(reads.values())), _MARKS[source])
    return bar


def _overview(found: Findings) -> Iterator[str]:
    would = ", as they would be without SHADOW" * found.evidence.shadow
    if any(found.pages.values()):
        yield f"{plural(sum(found.pages.values()), 'page')} in the last day{would}: {_shares(found.pages)}."
    if not any(found.reads.values()):
        return
    yield f"{plural(sum(found.reads.values()), 'read')} in the last day{would}: {_shares(found.reads)}."
    if not found.evidence.has_compared:
        yield f"Statements saved: {found.saved_statements:,}, net of {found.own_statements:,} of our own."
    yield "\n  UTC    " + "  ".join(f"{mark} {source}" for source, mark in _MARKS.items())
    for hour in found.hours:
        if total := sum(hour.reads.values()):
            yield f"  {hour.start:%H:%M}  {_bar(hour.reads)}  {total:,}"
    if found.incomplete:
        yield f"\nAn hour had more than {MAX_SHAPES} shapes. The others count only in the totals."


def _section(title: str, entries: list[list[str]]) -> Iterator[str]:
    if entries:
        yield f"\n{title}"
        yield from ("  " + "\n    ".join(lines) for lines in entries)


def _advice(found: Findings) -> Iterator[str]:
    costly = [
        [
            f"{each.model}: {each.query or 'queries beyond the indexes'}",
            f"{each.sql_seconds:.3f} s in SQL; {_shares(each.reads)} of {sum(each.reads.values()):,}",
            each.reason,
            each.advice + ("" if each.bytes is None else f" It takes about {size(each.bytes)}."),
        ]
        for each in found.costly
    ]
    yield from _section(
        "The busiest routes whose pages were not stored",
        [
            [
                f"/{e.route}: {plural(e.requests, 'request')}, beside {plural(e.hits, 'hit')}",
                e.reason,
                *filter(None, [e.advice]),
            ]
            for e in found.unstored
        ],
    )
    yield from _section("What costs SQL most", costly)
    yield from _section("Those indexes together", [[line] for line in found.together])
    yield from _section(
        "Used by no read in the last day",
        [[f"{e.model}: {e.index or 'its mirror'}, {size(e.bytes)}", e.advice] for e in found.unused],
    )
    yield from _section(
        "Stepped back, until reads want them again",
        [
            [f"{e.model}: {e.state} since {e.since:%Y-%m-%d %H:%M} UTC, as {e.why}."]
            for e in found.stepped_back
        ],
    )
    yield from _section(
        "Written too often to gain",
        [
            [f"{e.model}: {e.writes:,} writes for {plural(e.reads, 'read')} served", e.advice]
            for e in found.busy
        ],
    )
    yield from _section(
        "Without Redis, SQL would read the whole table",
        [
            [f"{e.model}: {e.query}, {plural(e.reads, 'read')}", f"Add {e.line} to Meta.indexes."]
            for e in found.btrees
        ],
    )
