"""Making a committed write visible at once. The log makes it safe, so nothing here may raise."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from django_redis_index import _context
from django_redis_index._logging import FAULTS, report
from django_redis_index.capture.targets import Written
from django_redis_index.database.table import UniqueValue
from django_redis_index.exceptions import NotServed
from django_redis_index.store import news
from django_redis_index.sync import reviewing, tally, trimming
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.syncing import sync


@contextmanager
def bulk_writes() -> Iterator[None]:
    """Skip the sync after each write, as an import should. Also a decorator.

    Inside the block, written models are read from SQL. Other processes see the writes within MAX_LAG,
    and all of them once the block has ended.
    """
    written: set[Mirror] = set(_context.current().postponed or ())  # an outer block's count here too
    try:
        with _context.Override(postponed=written):
            yield
    finally:
        for mirror in written:
            deliver(mirror, None)


def deliver_all(
    written: Mapping[Mirror, Collection[Written] | None], rows: int, holders: Mapping[Mirror, str]
) -> None:
    """One transaction's writes. They arrive mirror by mirror, and meanwhile each is marked as being ahead."""
    stores, notes = [each.store for each in written if not each.declaration.group], []
    if (
        len(stores) > 1
        and _context.current().postponed is None
        and any(own is not None or each.store.watches for each, own in written.items())
    ):
        with suppress(NotServed):
            notes = news.announce(stores)
    for mirror, own in written.items():
        deliver(mirror, own, holders.get(mirror, ""))
    if notes and not any(each.lease.void_pending for each in written):
        with suppress(NotServed):
            news.retract(notes)
    if rows:
        for mirror in written:
            tally.note_write(mirror)
            trimming.count_rows(mirror, rows)
        trim(written)


def deliver(mirror: Mirror, written: Collection[Written] | None, holder: str = "") -> None:
    """Sync the rows if they are known, or else void the lease."""
    if written is None:
        mirror.usage.blind_writes += 1
    elif written:
        mirror.usage.named_writes += 1
    if (waiting := _context.current().postponed) is not None:
        waiting.add(mirror)
    elif holder or not (mirror.database.sees_only_commits() and _bring_in(mirror, written)):
        void(mirror, holder=holder)


def trim(mirrors: Iterable[Mirror]) -> None:
    """A writer's upkeep of the log."""
    trimming.after_write(mirrors, replay=_context.current().postponed is None)
    reviewing.if_overdue()


def _bring_in(mirror: Mirror, written: Collection[Written] | None) -> bool:
    """Returns whether the lease may stay."""
    if mirror.declaration.watched or mirror.store.watches:  # which rows is no matter
        with suppress(NotServed):
            mirror.store.void(if_copied=True)
            return True
        return False
    return written is not None and _sync(mirror, written)


def _sync(mirror: Mirror, written: Collection[Written]) -> bool:
    """Returns whether it succeeded."""
    values = [each for each in written if isinstance(each, UniqueValue)]
    pks = [each for each in written if not isinstance(each, UniqueValue)]
    try:
        claims = sync(mirror, mirror.store.live, pks, writer=True, values=values) if written else []
        # Taking a ticket does the same, but only in its own partition.
        if len(mirror.store.live) > 1 or not claims or claims[0].others > 1:
            mirror.store.move_version()
    except NotServed:
        return False
    except FAULTS as error:  # the commit has happened, and the writer must hear nothing else
        report((mirror.log.feed, "sync"), "Could not sync %s: %r", mirror, error, level=logging.ERROR)
        mirror.database.recover()
        mirror.recheck_soon()
        return False
    return True


def void(mirror: Mirror, *, holder: str = "", seconds: float = 0) -> bool:
    """Returns whether Redis answered and has a mirror of this model."""
    with suppress(NotServed):
        return mirror.lease.void(holder=holder, seconds=seconds)
    return False
