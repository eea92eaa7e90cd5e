from argparse import ArgumentParser
from functools import partial
from time import monotonic
from typing import Any

from django.core.management.base import CommandError
from django.db import Error

from django_redis_index.database.connection import Database
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.management.mirror_command import MirrorCommand, memory_lines, plural, size
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync.estimate import estimate
from django_redis_index.sync.rebuild import prepare, reindex


class Command(MirrorCommand):
    help = (
        "Build or rebuild mirrors in Redis. Reads and writes go on meanwhile, and an interrupted run resumes."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--estimate", action="store_true", help="Only say how much memory the mirrors would take."
        )

    def handle(self, *args: Any, labels: list[str], database: str | None, **options: Any) -> None:
        failures, sizes = [], []
        for declaration, source in self.select(labels, database):
            try:
                if options["estimate"]:
                    sizes.append(self._estimate(declaration, source))
                else:
                    self._build(declaration, source)
            except (RedisIndexError, Error) as error:  # one model must not keep the others from Redis
                source.recover()
                failures.append(
                    str(error) if declaration.label in str(error) else f"{declaration.label}: {error}"
                )
        if len(sizes) > 1:
            self.say(f"Together: about {size(sum(sizes))}")
        if failures:
            raise CommandError("\n".join(failures))

    def _build(self, declaration: Declaration, source: Database) -> None:
        mirror, started = prepare(declaration, source), monotonic()
        with self.progress(str(mirror), partial(mirror.table.count, source)) as progress:
            rows = reindex(mirror, progress)
        self.say(f"{mirror}: {plural(rows, 'row')} in {monotonic() - started:.1f} s")

    def _estimate(self, declaration: Declaration, source: Database) -> int:
        found = estimate(declaration, source)
        total, basis = sum(found.memory.values()), f", going by the first {found.weighed:,}"
        title = f"{declaration.label}: about {size(total)} for {plural(found.rows, 'row')}"
        self.say("\n  ".join([title + basis * (found.weighed < found.rows), *memory_lines(found.memory)]))
        return total
