import json
from argparse import ArgumentParser, ArgumentTypeError
from dataclasses import asdict
from functools import partial
from typing import Any

from django.core.management.base import CommandError

from django_redis_index import drift
from django_redis_index.database.connection import Database
from django_redis_index.management.mirror_command import MirrorCommand, told
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.status import why_left_alone

DRIFT, UNCHECKED = 1, 2


def _rows(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"give a number of rows, 1 or more, not {text!r}")
    return int(text)


class Command(MirrorCommand):
    help = "Compare mirrors with SQL. Exits with 0 if clean or repaired, 1 on drift, 2 if it could not check."
    failure = UNCHECKED

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--repair", action="store_true", help="Mend what is found, then check again.")
        parser.add_argument("--json", action="store_true", help="Print the reports as JSON.")
        parser.add_argument("--sample", type=_rows, metavar="ROWS", help="Compare only this many per mirror.")

    def execute(self, *args: object, **options: object) -> Any:
        try:
            return super().execute(*args, **options)
        except CommandError:
            raise
        except Exception as error:  # Python would exit with 1, which means drift
            raise CommandError(f"{type(error).__name__}: {error}", returncode=UNCHECKED) from error

    def handle(self, *args: Any, labels: list[str], database: str | None, **options: Any) -> None:
        records, failures, drifted = [], [], []
        for declaration, source in self.select(labels, database, quiet=options["json"]):
            record = {"model": declaration.label, "database": source.connection.alias, "error": None}
            try:
                if why := why_left_alone(declaration, source):
                    if not options["json"]:
                        self.say(f"{declaration.label}: not checked. {why}")
                    continue
                report = self._check(declaration, source, options)
            except Exception as error:
                text = told(declaration, source, error)
                failures.append(f"{declaration.label} could not be checked. {text}")
                records.append(record | {"error": text})
                continue
            records.append(record | asdict(report) | {"clean": report.clean})
            if not (report.clean or report.repaired):
                drifted.append(report.name)
            if not options["json"]:
                self.say(str(report))
        if options["json"]:
            self.stdout.write(json.dumps(records, indent=2))
        fix = "The repair did not mend it." if options["repair"] else "Run this again with --repair."
        lines = failures + [f"Drift in {', '.join(drifted)}. {fix}"] * bool(drifted)
        if lines:
            raise CommandError("\n".join(lines), returncode=UNCHECKED if failures else DRIFT)

    def _check(self, declaration: Declaration, source: Database, options: dict[str, Any]) -> drift.Report:
        mirror = mirrors.locate(declaration, source, afresh=True)
        total = partial(mirror.table.count, source, options["sample"])
        with self.progress(str(mirror), total, quiet=options["json"]) as progress:
            return drift.check(mirror, repair=options["repair"], sample=options["sample"], progress=progress)
