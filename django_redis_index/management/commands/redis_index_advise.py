from argparse import ArgumentParser

import msgspec
from django.core.management.base import CommandError

from django_redis_index import conf
from django_redis_index._wording import plural
from django_redis_index.adviser.findings import TOP, findings
from django_redis_index.management import advice_listing, evidence_listing
from django_redis_index.management.mirror_command import MirrorCommand
from django_redis_index.store import differences
from django_redis_index.sync.tally import SECONDS


class Command(MirrorCommand):
    help = (
        "Show what comparing with SQL has found, who answered the last day's reads, and what to do so that "
        "fewer go to SQL. Exits with 1 if a shape has differed from SQL and is not released."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--json", action="store_true", help="Print it as JSON.")
        parser.add_argument("--all", action="store_true", help="Also list the queries that get no advice.")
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
            [
                *found.reads.values(),
                *found.pages.values(),
                found.todo,
                found.stepped_back,
                found.evidence.differences,
            ]
        ):
            advice = advice_listing.lines(found, with_rest=bool(options["all"]))
            self.say("\n".join([*evidence_listing.lines(found.evidence), "", *advice]))
        else:
            if conf.settings().shadow or conf.settings().compared_share:
                self.say("\n".join(evidence_listing.lines(found.evidence)))
            self.say(
                "No read was counted in the last day. Reads count in requests that pass "
                "ReadScopeMiddleware, in read_scope() and in redis_filter(). A process reports them every "
                f"{SECONDS:.0f} s, and when it ends."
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
