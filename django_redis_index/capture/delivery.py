"""Making a committed write visible at once. The log makes it safe, so nothing here may raise."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django_redis_index._logging import FAULTS, report
from django_redis_index.database.log import BATCH_ROWS
from django_redis_index.exceptions import NotServed
from django_redis_index.schema.layout import Key
from django_redis_index.sync import trimming
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.syncing import sync

#: Inside `bulk_writes()`: the mirrors that were written.
postponed: ContextVar[set[Mirror] | None] = ContextVar("postponed", default=None)


@contextmanager
def bulk_writes() -> Iterator[None]:
    """Skip the sync after each write, as an import should. Also a decorator.

    Inside the block, written models are read from SQL. Other processes see the writes within MAX_LAG,
    and all of them once the block has ended.
    """
    written: set[Mirror] = set()
    token = postponed.set(written)
    try:
        yield
    finally:
        postponed.reset(token)
        for mirror in written:
            deliver(mirror, None, 0)


def deliver(mirror: Mirror, pks: Sequence[Key] | None, rows: int, holder: str = "") -> None:
    """Sync the rows if they are known, or else void the lease."""
    caught_up: bool | None = None
    if (written := postponed.get()) is not None:
        written.add(mirror)
    else:
        caught_up = _sync(mirror, pks) if pks and not holder and mirror.database.sees_only_commits() else None
        if caught_up is None and void(mirror, holder=holder):
            caught_up = False
    if rows:
        trimming.count_rows(mirror, rows)
        trimming.after_write(mirror, caught_up)


def trim_early(mirror: Mirror) -> None:
    """A writer's upkeep of the log, before its write."""
    trimming.after_write(mirror, False if postponed.get() is None else None)


def _sync(mirror: Mirror, pks: Sequence[Key]) -> bool | None:
    """Whether someone has caught up lately. None if the sync failed."""
    try:
        for start in range(0, len(pks), BATCH_ROWS):
            claims = sync(mirror, mirror.store.live, pks[start : start + BATCH_ROWS], writer=True)
        # Taking a ticket voids other fingerprints, but only in its own partition.
        if len(mirror.store.live) > 1 or claims[0].others > 1:
            mirror.store.void(others_only=True)
    except NotServed:
        return None
    except FAULTS as error:  # the commit has happened, and the writer must hear nothing else
        report((mirror.log.feed, "sync"), "Could not sync %s: %r", mirror, error, level=logging.ERROR)
        mirror.database.recover()
        mirror.doubt()
        return None
    return claims[0].idle < trimming.TRIM_SECONDS


def void(mirror: Mirror, *, holder: str = "", seconds: float = 0) -> bool:
    """Returns whether Redis answered and has a mirror of this model."""
    with suppress(NotServed):
        return mirror.lease.void(holder=holder, seconds=seconds)
    return False
