from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from math import inf
from time import monotonic
from typing import Any

from django.core.management.base import CommandError
from django.db import Error

from django_redis_index._wording import plural, size
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import Disabled, NotServed, RedisAway, RedisRefused
from django_redis_index.management.column_listing import column_lines, left_alone_lines
from django_redis_index.management.mirror_command import MirrorCommand, memory_lines, told
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import free_memory, measuring
from django_redis_index.sync import backoff, budget, estimate, fitting, reviewing, watching
from django_redis_index.sync.mirror import Mirror, locate, located
from django_redis_index.sync.rebuild import PAGE_ROWS, AlreadyRunning, NeedsAutocommit, prepare, reindex

Chosen = tuple[Declaration, Database]
_MAKING_ROOM = (
    "`manage.py redis_index_reindex` took its rows out to make room for a new copy, which is not there yet."
)


class Command(MirrorCommand):
    help = (
        "Build or rebuild mirrors in Redis. Reads and writes go on meanwhile, and an interrupted run resumes."
    )

    def add_arguments(self, parser: ArgumentParser) -> None:
        super().add_arguments(parser)
        parser.add_argument(
            "--estimate",
            action="store_true",
            help="Only say what would be copied, and the memory it would take.",
        )
        parser.add_argument("--force", action="store_true", help="Build even what is not expected to fit.")

    def handle(self, *args: object, labels: list[str], database: str | None, **options: Any) -> None:
        self.failures: list[str] = []
        chosen = self.select(labels, database)
        if options["estimate"]:
            self._estimate_all(chosen)
        else:
            self._build_all(chosen, options["force"])
        for line in left_alone_lines(labels):
            self.say(line)
        if self.failures:
            raise CommandError("\n".join(self.failures))

    @contextmanager
    def _trying(self, declaration: Declaration, source: Database, *, building: bool) -> Iterator[None]:
        """One model must not keep the others from Redis, and a wildcard's model fails nothing."""
        try:
            yield
        except Exception as error:
            text = told(declaration, source, error)
            if declaration.origin != "wildcard" or _concerns_all(source, error):
                self.failures.append(text if declaration.label in text else f"{declaration.label}: {text}")
            elif isinstance(error, AlreadyRunning):
                self.say(text)
            else:
                self.say(f"{declaration.label}: left alone: {text}")
                if building and not free_memory.is_lack_of_room(
                    error
                ):  # which may pass, and the status must show
                    _note_skipped(declaration, source, text)

    def _estimate_all(self, chosen: Sequence[Chosen]) -> None:
        sizes = []
        for each in chosen:
            with self._trying(*each, building=False):
                sizes.append(self._estimate(*each))
        if len(sizes) > 1:
            self.say(f"Together: about {size(sum(sizes))}")

    def _estimate(self, declaration: Declaration, source: Database) -> int:
        label = declaration.label
        try:
            found = estimate.estimate(declaration, source, estimate.STAGE_ROWS)
        except (estimate.CannotWeigh, RedisAway, RedisRefused, Disabled) as error:
            self.say(
                "\n  ".join([f"{label}: of unknown size", *column_lines(locate(declaration, source).layout)])
            )
            if str(error) not in self.failures:  # the same for every model
                self.failures.append(str(error))
            return 0
        total, basis = sum(found.memory.values()), f", going by the first {found.weighed:,}"
        title = f"{label}: about {size(total)} for {plural(found.rows, 'row')}" + basis * (
            found.weighed < found.rows
        )
        if not found.memory:
            title = _only_watched(label, found.why_watched)
        columns = column_lines(locate(declaration, source).layout, watched=bool(found.why_watched))
        self.say("\n  ".join([title, *memory_lines(found.memory), *columns]))
        return total

    @cached_property
    def _room(self) -> measuring.Limit | None:
        return measuring.limit()

    @cached_property
    def _budget(self) -> int | None:
        return budget.total(self._room)

    def _build_all(self, chosen: Sequence[Chosen], force: bool) -> None:
        sizes = {each: self._expect(*each) for each in chosen}
        order, watched = list(chosen), set[Chosen]()
        free = f", and Redis has {size(self._room.free)} free" if self._room else ""
        if total := sum(each.wanted for each in sizes.values()):
            self.say(f"Expecting about {size(total)}{free}.")
        if total and self._budget is not None and not force:
            spare = self._room.spare if self._room else inf
            order, watched, least = fitting.fit(list(sizes.values()), spare, self._budget)
            if self._room and least > self._room.free:
                largest = max(
                    (each for each in sizes.values() if not each.optional), key=lambda each: each.wanted
                )
                raise CommandError(
                    f"Nothing was copied: that takes about {size(least)}{free}. The largest is "
                    f"{largest.key[0].label}, with {size(largest.wanted)}. Raise maxmemory, defer its wide "
                    "columns, or give it the option `rows` False. `--force` builds it anyway."
                )
        for each in order:
            with self._trying(*each, building=True):
                self._build(prepare(*each), watching.NO_ROOM * (each in watched), sizes[each].wanted, force)
        if self._budget is not None and not force:
            self._share_budget(order)

    def _share_budget(self, built: Sequence[Chosen]) -> None:
        """Other models and other tenants take their part of it too, which only the ledger knows."""
        declarations = {declaration for declaration, _ in built}
        copies = [each for each in located() if each.declaration in declarations and not each.store.watches]
        reviewing.hand_in(as_worker=True, at_once=True)
        for mirror in copies:
            if mirror.store.watches:
                self.say(_only_watched(str(mirror), "the memory budget has no room for it after all"))

    def _expect(self, declaration: Declaration, source: Database) -> fitting.Size[Chosen]:
        """A small trial is enough here. Where nobody hears of the result and Redis has no limit, none is."""
        wanted = held = 0
        try:
            if self._room:
                live = [view.live for view in locate(declaration, source).store.look() if view.live]
                held = sum(measuring.memory(live).values())
            if self.verbosity or self._budget is not None:
                wanted = sum(estimate.estimate(declaration, source, PAGE_ROWS).memory.values())
        except Exception as error:  # the build meets the same fault, and reports it
            told(declaration, source, error)
        return fitting.Size((declaration, source), wanted, held, declaration.origin == "wildcard")

    def _build(self, mirror: Mirror, watch: str, wanted: int, force: bool) -> None:
        started, optional = monotonic(), watching.is_ours_to_choose(mirror)
        sparing = optional and not force
        if sparing and (watch or (self._room and wanted >= free_memory.room_for(mirror.store).spare)):
            watching.watch_instead(mirror, watch or _MAKING_ROOM)
        try:
            with self.progress(str(mirror), partial(mirror.table.count, mirror.database)) as progress:
                rows = reindex(mirror, progress, watch=watch, sparing=sparing)
        except Exception as error:
            told(mirror.declaration, mirror.database, error)
            if not optional or isinstance(error, AlreadyRunning) or _concerns_all(mirror.database, error):
                raise
            rows, why = 0, watching.why_not_copied(error)
            if not watching.watch_instead(mirror, why):
                reindex(mirror, watch=why)
        if mirror.store.watches:
            why = watching.why_watched(mirror.store.look()[0])
            self.say(_only_watched(str(mirror), why or mirror.declaration.why_watched))
        else:
            self.say(f"{mirror}: {plural(rows, 'row')} in {monotonic() - started:.1f} s")


def _only_watched(name: str, why: str) -> str:
    return f"{name}: only watched" + f", as {why}" * bool(why)


def _concerns_all(source: Database, error: Exception) -> bool:
    """Whether the fault is not the model's: a server is away, or the log's tables are missing."""
    if isinstance(error, RedisAway | RedisRefused | Disabled | NeedsAutocommit):
        return not free_memory.is_lack_of_room(error)
    if isinstance(error, Error) and source.connection.connection is None:
        return True
    try:
        return not source.has_log()
    except Error:
        return True


def _note_skipped(declaration: Declaration, source: Database, why: str) -> None:
    """So that readers do not try what the command could not do, and the status can tell."""
    try:
        with suppress(NotServed):
            backoff.skip(locate(declaration, source), why)
    except Exception as error:
        told(declaration, source, error)
