from argparse import ArgumentParser
from collections.abc import Iterator
from typing import Any

import msgspec
from django.core.management.base import CommandError

from django_redis_index._wording import old_copies, plural
from django_redis_index.management.mirror_command import MirrorCommand, memory_lines
from django_redis_index.sync.status import Status, status_of


class Command(MirrorCommand):
    help = "Show each mirror's state, rows, lag, backlog and memory. Exits with 1 if one is unhealthy."

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--json", action="store_true", help="Print it as JSON.")

    def handle(self, *args: object, labels: list[str], database: str | None, **options: Any) -> None:
        records, unhealthy = [], []
        for declaration, source in self.select(labels, database, quiet=options["json"]):
            found = status_of(declaration, source)
            place = {"model": declaration.label, "database": source.connection.alias}
            records.append(place | msgspec.to_builtins(found))
            if not found.healthy:
                unhealthy.append(f"{found.name} ({found.state})")
            if not options["json"]:
                self.say("\n  ".join(_lines(found)))
        if options["json"]:
            self.stdout.write(msgspec.json.format(msgspec.json.encode(records)).decode())
        if unhealthy:
            raise CommandError(f"Unhealthy: {', '.join(unhealthy)}.")


def _lines(found: Status) -> Iterator[str]:
    following = f", {plural(found.rows, 'row')}, lag {found.lag or 0:.1f} s, backlog {found.backlog:,}"
    yield f"{found.name}: {found.state}{following if found.lag is not None else ''}"
    if found.state == "shadow":
        yield "SHADOW is on, so SQL answers every read."
    yield from found.detail.splitlines()
    if found.building is not None:
        yield f"The rebuild has {plural(found.building, 'row')} so far."
    if count := found.other_fingerprints:
        yield (
            f"Redis also holds {old_copies(count)}, built for other declarations of this model. A copy is "
            "removed a day after its last use, or by `manage.py redis_index_remove --old`."
        )
    if check := found.last_check:
        outcome = "clean" if check.clean else "repaired" if check.repaired else "DRIFT"
        yield f"Last drift check: {outcome}, {check.time:%Y-%m-%d %H:%M} UTC."
    if found.is_memory_unknown and found.lag is not None:
        yield "Its memory is unknown, because Redis does not allow the command MEMORY."
    yield from memory_lines(found.memory)
