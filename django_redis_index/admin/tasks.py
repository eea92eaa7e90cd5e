"""The work that the admin can ask for. None of it may run inside a transaction."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from django.db import connections
from django.utils.translation import gettext
from msgspec import DecodeError

from django_redis_index import drift
from django_redis_index.database.log import BATCH_ROWS
from django_redis_index.database.vendors import database_of
from django_redis_index.drift.report import Report, add_example
from django_redis_index.drift.row_checks import key_of
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.query.planning.planner import declaration_of
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.query.serving import mirror_alias
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import prepare, reindex, require_autocommit
from django_redis_index.sync.status import status
from django_redis_index.sync.syncing import sync

PAGE_ROWS = 2000
_COUNTS = ("checked", "missing", "stale", "orphaned", "index_faults")

Progress = Callable[[int], object]
#: Takes a function that is told the rows done so far. Returns a check's report, or the rows written.
Work = Callable[[Progress], Report | int]


def check(mirror: Mirror, progress: Progress) -> Report:
    return drift.check(mirror, progress=progress)


def repair(mirror: Mirror, progress: Progress) -> Report:
    return drift.check(mirror, repair=True, progress=progress)


def rebuild(mirror: Mirror, progress: Progress) -> int:
    return reindex(prepare(mirror.declaration, mirror.database), progress)


OF_A_MIRROR: dict[str, Callable[[Mirror, Progress], Report | int]] = {
    "check": check,
    "repair": repair,
    "rebuild": rebuild,
}


def mirror_of(queryset: Any) -> Mirror:
    return locate(declaration_of(queryset.model), database_of(connections[mirror_alias(queryset)]))


@dataclass
class Selection:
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

    def resync(self, progress: Progress) -> int:
        mirror, done = self.mirror, 0
        require_autocommit(mirror.database, "A resync")
        if (found := status(mirror, memory=False)).lag is None:
            raise RedisIndexError(found.detail)
        for page in self.pages(BATCH_ROWS):
            try:
                sync(mirror, mirror.store.live, [key_of(mirror, pk) for pk in page])
            except DecodeError:
                raise RedisIndexError(gettext("A stored row is damaged. Repair the mirror.")) from None
            done += len(page)
            progress(done)
        return done

    def check(self, progress: Progress) -> Report:
        total = Report(str(self.mirror), partial=True)
        for page in self.pages(PAGE_ROWS):
            part = drift.check(self.mirror, pks=page)
            if part.broken:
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
