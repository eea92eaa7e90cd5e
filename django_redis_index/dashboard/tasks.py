"""The work that the admin can ask for. None of it may run inside a transaction."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db import connections
from django.utils.translation import gettext

from django_redis_index import drift
from django_redis_index.database.log import BATCH_ROWS
from django_redis_index.database.vendors import database_of
from django_redis_index.drift.checking import would_move_totals
from django_redis_index.drift.report import Report, add_example
from django_redis_index.drift.row_checks import DAMAGED, key_of
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.query.reads import mirror_alias
from django_redis_index.schema.registry import declaration_of
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import prepare, reindex, require_autocommit
from django_redis_index.sync.status import status
from django_redis_index.sync.syncing import sync

PAGE_ROWS = 2000
#: More chosen rows than this are left to a job, and so is a repair of a table with more than that.
INLINE_ROWS, _INLINE_REPAIR = 1000, 10_000
_COUNTS = ("checked", "missing", "stale", "orphaned", "index_faults")


@dataclass
class Copied:
    rows: int
    outside: int = 0  # chosen rows that the mirror's condition leaves out
    repaired: bool = False  # it took a repair of the whole mirror
    partial: bool = False  # only chosen rows were looked at
    watched: bool = False  # the table is only watched, so Redis takes none of its rows


Progress = Callable[[int], object]
#: Takes a function that is told the rows done so far.
Work = Callable[[Progress], Report | Copied]


def check(mirror: Mirror, progress: Progress) -> Report:
    return drift.check(mirror, progress=progress)


def repair(mirror: Mirror, progress: Progress) -> Report:
    return drift.check(mirror, repair=True, progress=progress)


def rebuild(mirror: Mirror, progress: Progress) -> Copied:
    mirror = prepare(mirror.declaration, mirror.database)
    rows = reindex(mirror, progress)
    return Copied(rows, watched=any(head.live and head.live.watches for head in mirror.store.look()))


OF_A_MIRROR: dict[str, Callable[[Mirror, Progress], Report | Copied]] = {
    "check": check,
    "repair": repair,
    "rebuild": rebuild,
}


def mirror_of(queryset: Any) -> Mirror:
    return locate(declaration_of(queryset.model), database_of(connections[mirror_alias(queryset)]))


@dataclass
class SelectedRows:
    """The rows that were ticked, or all that match a changelist. Never held in memory together."""

    mirror: Mirror
    queryset: Any

    def pks(self) -> Any:
        # From SQL, or a row that Redis lacks could not be chosen.
        rows = self.queryset._for_sql() if isinstance(self.queryset, RedisIndexQuerySet) else self.queryset
        return (
            rows.using(self.mirror.alias).prefetch_related(None).order_by("pk").values_list("pk", flat=True)
        )

    def pages(self, size: int) -> Iterator[list[Any]]:
        rest = self.pks()
        while page := list(dict.fromkeys(rest[:size])):
            yield page
            rest = self.pks().filter(pk__gt=page[-1])

    def is_long(self, kind: str) -> bool:
        """Whether the work is too much for a request."""
        if self.pks()[INLINE_ROWS:].exists():
            return True
        mirror = self.mirror
        large = (
            kind == "resync-rows" and mirror.table.count(mirror.database, _INLINE_REPAIR + 1) > _INLINE_REPAIR
        )
        return large and self._needs_repair(list(self.pks()))

    def _needs_repair(self, pks: list[object]) -> bool:
        """Whether copying these rows would leave something wrong, or make it so."""
        found = drift.check(self.mirror, pks=pks)
        damaged = found.broken or DAMAGED in found.fields
        return bool(damaged or found.index_faults or would_move_totals(self.mirror, found))

    def resync(self, progress: Progress) -> Copied:
        mirror, rows, chosen, repaired = self.mirror, 0, 0, False
        require_autocommit(mirror.database, "A resync")
        if (found := status(mirror, memory=False)).lag is None or mirror.store.watches:
            raise RedisIndexError(found.detail)
        for page in self.pages(BATCH_ROWS):
            if self._needs_repair(page):
                report, repaired = repair(mirror, lambda _: progress(chosen)), True  # noqa: B023
                if not (report.clean or report.repaired):
                    raise RedisIndexError(gettext("Redis differs from SQL, and still does after a rebuild."))
            keys = [key_of(mirror, pk) for pk in page]
            sync(mirror, mirror.store.live, keys)
            rows, chosen = rows + len(mirror.table.existing(mirror.database, keys)), chosen + len(page)
            progress(chosen)
        return Copied(rows, chosen - rows, repaired, partial=not repaired)

    def check(self, progress: Progress) -> Report:
        total = Report(str(self.mirror), partial=True)
        for page in self.pages(PAGE_ROWS):
            part = drift.check(self.mirror, pks=page)
            if part.broken or part.watched:
                return part
            _add(total, part)
            progress(total.checked)
        return total


def _add(total: Report, part: Report) -> None:
    for name in _COUNTS:
        setattr(total, name, getattr(total, name) + getattr(part, name))
    total.fields = dict(Counter(total.fields) + Counter(part.fields))
    total.indexes = dict(Counter(total.indexes) + Counter(part.indexes))
    for kind, pks in part.pks.items():
        for pk in pks:
            add_example(total, kind, pk)
