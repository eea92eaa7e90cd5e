"""What the commands share: their arguments, their errors and their progress."""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand, CommandError, SystemCheckError
from django.db import Error, connections
from tqdm import tqdm

from django_redis_index._boundary import contain
from django_redis_index._context import Override
from django_redis_index._wording import size
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.watching import is_about_the_rows

_LINE_SECONDS = 5


def memory_lines(memory: dict[str, int]) -> list[str]:
    parts = [*memory.items(), ("in all", sum(memory.values()))] if memory else []
    return [f"{size(count):>10}  {name}" for name, count in parts]


def told(declaration: Declaration, source: Database, error: Exception) -> str:
    """What to say of one model's error, before going on with the next. Raises an interruption again."""
    expected = isinstance(error, RedisIndexError | Error)
    if not (expected or is_about_the_rows(error)):
        contain(error, f"A command failed on {declaration.label}.", any_class=True)
    source.recover()
    return str(error).strip() if expected else f"{type(error).__name__}: {error}"


class MirrorCommand(BaseCommand):
    #: The exit code when the command cannot do its job.
    failure = 1
    #: Its statements do not count against those that the package saves.
    is_maintenance = True
    labels_help = "Default: every mirrored model."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("labels", nargs="*", metavar="app[.Model]", help=self.labels_help)
        parser.add_argument(
            "--database", choices=tuple(connections), help="Default: the one that each model is written to."
        )

    def execute(self, *args: object, **options: object) -> Any:
        self.verbosity = options["verbosity"]
        try:
            with Override(in_maintenance=self.is_maintenance):
                return super().execute(*args, **options)
        except (RedisIndexError, Error, ImproperlyConfigured, SystemCheckError) as error:
            raise CommandError(str(error), returncode=self.failure) from error

    def select(
        self, labels: list[str], using: str | None, quiet: bool = False
    ) -> list[tuple[Declaration, Database]]:
        chosen = mirrors.select(labels, using)
        if not chosen and not quiet:
            self.say('No model is mirrored. Set REDIS_INDEX["MODELS"], or add RedisIndexMixin to one.')
        return chosen

    def say(self, line: str) -> None:
        if self.verbosity:
            self.stdout.write(line)
            self.stdout.flush()

    @contextmanager
    def progress(
        self, name: str, total: Callable[[], int], quiet: bool = False
    ) -> Iterator[Callable[[int], object]]:
        """Yields a function that takes the rows done so far. A bar on a terminal, plain lines elsewhere."""
        if quiet or not self.verbosity:
            yield lambda done: None
        elif self.stdout.isatty():
            with tqdm(desc=name, total=total(), unit=" rows", leave=False) as bar:
                yield lambda done: bar.update(done - bar.n)
        else:
            started = last = monotonic()

            def line(done: int) -> None:
                nonlocal last
                if monotonic() - last >= _LINE_SECONDS:
                    last = monotonic()
                    self.say(f"{name}: {done:,} rows so far, {done / (last - started):,.0f} a second")

            yield line
