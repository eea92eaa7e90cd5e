from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from time import monotonic
from typing import Any

from django.core.management.base import CommandError
from django.db import Error

from django_redis_index.database.connection import Database
from django_redis_index.exceptions import DatabaseUnfit, RedisIndexError
from django_redis_index.management.mirror_command import MirrorCommand, memory_lines, plural, size
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import measuring
from django_redis_index.sync import estimate, rebuild
from django_redis_index.sync.mirror import locate
from django_redis_index.sync.rebuild import PAGE_ROWS, prepare, reindex


class Command(MirrorCommand):
    help = (
        "Build or rebuild mirrors in Redis. Reads and writes go on meanwhile, and an interrupted run resumes."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--estimate", action="store_true", help="Only say how much memory the mirrors would take."
        )
        parser.add_argument("--force", action="store_true", help="Build even what is not expected to fit.")

    def handle(self, *args: object, labels: list[str], database: str | None, **options: Any) -> None:
        self.failures: list[str] = []
        chosen, sizes = self.select(labels, database), {}
        for each in chosen:
            if options["estimate"]:
                with self._trying(*each):
                    sizes[each] = self._estimate(*each)
            else:
                with suppress(RedisIndexError, Error):  # the build meets the same fault, and reports it
                    sizes[each] = self._expect(*each)
        if options["estimate"] and len(sizes) > 1:
            self.say(f"Together: about {size(sum(sizes.values()))}")
        elif not options["estimate"]:
            self._require_room(sizes, options["force"])
            for each in chosen:
                with self._trying(*each):
                    self._build(*each)
        if self.failures:
            raise CommandError("\n".join(self.failures))

    @contextmanager
    def _trying(self, declaration: Declaration, source: Database) -> Iterator[None]:
        """One model must not keep the others from Redis."""
        try:
            yield
        except (RedisIndexError, Error) as error:
            source.recover()
            text = str(error) if declaration.label in str(error) else f"{declaration.label}: {error}"
            if declaration.origin == "wildcard" and isinstance(error, DatabaseUnfit):
                self.say(f"{text} It is left alone.")
            else:
                self.failures.append(text)

    def _expect(self, declaration: Declaration, source: Database) -> int:
        """A small trial is enough here. Where nobody hears of the result and Redis has no limit, none is."""
        if not self.verbosity and self._room is None:
            return 0
        return sum(estimate.estimate(declaration, source, PAGE_ROWS).memory.values())

    @cached_property
    def _room(self) -> int | None:
        return measuring.room()

    def _require_room(self, sizes: Mapping[tuple[Declaration, Database], int], force: bool) -> None:
        if not (total := sum(sizes.values())):
            return
        free = "" if self._room is None else f", and Redis has {size(self._room)} free"
        self.say(f"Expecting about {size(total)}{free}.")
        # A new generation replaces the old one before the next model's begins.
        needed, held = 0, 0
        for (declaration, source), wanted in sizes.items() if self._room is not None else ():
            live = [view.live for view in locate(declaration, source).store.look() if view.live]
            needed, held = max(needed, held + wanted), held + wanted - sum(measuring.memory(live).values())
        if self._room is not None and needed > self._room and not force:
            (largest, _), most = max(sizes.items(), key=lambda pair: pair[1])
            raise CommandError(
                f"Nothing was copied: that takes about {size(needed)}{free}. The largest is {largest.label}, "
                f"with {size(most)}. Raise maxmemory, defer its wide columns, or give it the option "
                "`rows` False. `--force` builds it anyway."
            )

    def _build(self, declaration: Declaration, source: Database) -> None:
        mirror, started = prepare(declaration, source), monotonic()
        with self.progress(str(mirror), partial(mirror.table.count, source)) as progress:
            rows = reindex(mirror, progress)
        if mirror.store.watches and not declaration.watched:
            self.say(
                f"{mirror}: only watched, as it has more than {rebuild.UNASKED_ROWS:,} rows. "
                f'To copy them, add "{declaration.label}": {{}} to REDIS_INDEX["MODELS"].'
            )
        elif mirror.store.watches:
            self.say(f"{mirror}: only watched")
        else:
            self.say(f"{mirror}: {plural(rows, 'row')} in {monotonic() - started:.1f} s")

    def _estimate(self, declaration: Declaration, source: Database) -> int:
        found = estimate.estimate(declaration, source, estimate.STAGE_ROWS)
        total, basis = sum(found.memory.values()), f", going by the first {found.weighed:,}"
        title = f"{declaration.label}: about {size(total)} for {plural(found.rows, 'row')}"
        lines = [title + basis * (found.weighed < found.rows), *memory_lines(found.memory)]
        self.say("\n  ".join(lines) if found.memory else f"{declaration.label}: only watched")
        return total
