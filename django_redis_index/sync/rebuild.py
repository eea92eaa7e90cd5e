"""Rebuild: fill a new generation page by page while the old one serves, then switch.

Every step is a compare-and-set in Redis, so any process may take the next one, and a killed run resumes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from time import monotonic, sleep

from django.db import Error

from django_redis_index import conf, signals
from django_redis_index._context import maintenance
from django_redis_index._logging import logger
from django_redis_index.database import feeds
from django_redis_index.database.connection import DDL_PATIENCE, Database
from django_redis_index.exceptions import (
    DatabaseUnfit,
    InTransaction,
    NoLease,
    NotBuilt,
    RedisAway,
    RedisIndexError,
    RedisRefused,
)
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import housekeeping, ledger
from django_redis_index.store.free_memory import NoRoom, require_room
from django_redis_index.store.keys import Generation
from django_redis_index.store.locks import Lock, rebuild_lock
from django_redis_index.store.state import FILLED, Head
from django_redis_index.sync import backoff, catchup, examining, filling, replaying, trimming, watching
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.replaying import Position

PAGE_ROWS = 1000
Progress = Callable[[int], object]


def _ignore(rows: int) -> None:
    pass


@maintenance()
def begin(
    mirror: Mirror, heads: list[Head], partitions: Sequence[int], *, watch: str = "", sparing: bool = False
) -> None:
    """Give these partitions an unfinished generation, unless they have a sound one.

    `watch` is a reason to leave out a wildcard's rows. `sparing`: it must leave Redis some room.
    """
    log_head, store = examining.examine(mirror, heads), mirror.store
    begun = {number: heads[number].sound(heads[number].next) for number in partitions}
    lacking = [number for number, each in begun.items() if not each or (watch and not each.watches)]
    if not lacking:
        return
    store.free_broken(heads)
    watch = watch or watching.why_too_large(mirror)
    if sparing and not (watch or mirror.declaration.watched):
        try:
            require_room(store, for_rows=True)
        except NoRoom:
            if mirror.earlier or not watching.is_ours_to_choose(mirror):
                raise
            watch = watching.NO_ROOM
    watches = bool(watch) or mirror.declaration.watched
    if sparing and watches and not any(head.sound(head.live) or head.next for head in heads):
        require_room(store, for_rows=False)
    choice = watch if mirror.declaration.origin == "wildcard" else watching.ASKED_FOR
    # Sealed first, so that the new generation need not replay what its fill is about to read.
    end = bytes(catchup.sealed_end(mirror))
    started = [store.start(each, heads[each], end, log_head.signature, watches, choice) for each in lacking]
    if any(started):
        logger.info("Rebuilding the mirror of %s.", mirror)
        signals.rebuild_started.send_robust(mirror.declaration.model, using=mirror.alias)


@maintenance()
def advance(mirror: Mirror, pages: int, progress: Progress = _ignore, *, sparing: bool = False) -> bool:
    """Do a bounded part of the rebuild. Returns whether none is left to do."""
    heads = mirror.store.look()
    if not any(head.next for head in heads):
        return True
    last = examining.examine(mirror, heads).last
    if (poll := mirror.log.poll(mirror.database)) and poll.unsealed and (sealing := trimming.seal(mirror)):
        last = sealing.last
    building = [each for head in heads if (each := head.sound(head.next))]
    # Following the log all along keeps the cursor young, however long the fill takes.
    near = replaying.replay(mirror, heads, building, Position(last), pages * 10)
    for head in heads:
        if head.next and not head.sound(head.next):
            raise examining.not_built(mirror, head.of(head.next, b"broken").decode())
    groups: dict[bytes, list[Generation]] = defaultdict(list)
    for each in building:
        groups[heads[each.partition].of(each, b"fill")].append(each)
    for position, group in groups.items():
        for _ in range(pages):
            if position == FILLED:
                break
            if sparing:
                require_room(mirror.store, for_rows=True)
            position = fill_page(mirror, group, position, progress)
        near = near and position == FILLED
    if near and sum(map(mirror.store.switch, building)) == len(building):
        housekeeping.forget_check(mirror.store.base, mirror.store.fingerprint)  # it was about the old copy
        backoff.rebuilt(mirror, heads)
        rows = mirror.store.rows(building)
        logger.info("Rebuilt the mirror of %s: %d rows.", mirror, rows)
        signals.rebuild_finished.send_robust(mirror.declaration.model, using=mirror.alias, rows=rows)
        return True
    return False


def fill_page(mirror: Mirror, group: list[Generation], position: bytes, progress: Progress) -> bytes:
    """A sync of the next PAGE_ROWS rows by pk. Returns the new fill position."""
    position, rows = filling.fill(mirror, group, position, PAGE_ROWS)
    progress(rows)
    return position


def refuse_unfit(mirror: Mirror) -> None:
    if mirror.site.refusal:
        raise DatabaseUnfit(f"{mirror} cannot be mirrored. {mirror.site.refusal}")


_RESTARTS = 3
_STALL_SECONDS = 60
_COOL_DOWNS = 4  # how long a run waits for a Redis that went away


class AlreadyRunning(RedisIndexError):
    pass


class NeedsAutocommit(RedisIndexError):
    pass


def keep(lock: Lock) -> None:
    if not lock.extend():
        raise AlreadyRunning("Another process took over this rebuild.")


def require_autocommit(database: Database, what: str) -> None:
    if not database.sees_only_commits():
        raise NeedsAutocommit(
            f"{what} cannot run inside a transaction or an open iterator(): it must see every commit and "
            "nothing else. In tests, use TransactionTestCase or django_db(transaction=True)."
        )


@maintenance()
def prepare(declaration: Declaration, database: Database) -> Mirror:
    """The mirror, with its triggers in place."""
    require_autocommit(database, "redis_index_reindex")
    mirror = locate(declaration, database, afresh=True)
    refuse_unfit(mirror)
    log_head = mirror.log.head(database)
    if log_head is None or not log_head.complete:  # as after a schema's renaming
        feeds.stop_orphaned(database)
    mirror.log.install(database, DDL_PATIENCE)
    return mirror


@maintenance()
def reindex(
    mirror: Mirror,
    progress: Progress = _ignore,
    *,
    watch: str = "",
    sparing: bool = False,
    asked: bool = True,
) -> int:
    """Build a new generation, or finish an interrupted one. Returns the number of rows.

    `progress` is told the rows done so far. It may raise to stop, and the next run resumes. A wildcard's
    table that turns out not to fit, or to have a row that cannot be copied, is only watched.
    """
    lock, started = rebuild_lock(mirror.store.base), monotonic()
    if not lock.take_unless_alive():
        raise AlreadyRunning(f"{mirror} is being rebuilt by another process. Wait for it, or stop it.")
    try:
        if asked:
            backoff.reset(mirror)
        mirror.log.want(mirror.database)
        try:
            _build_whole(mirror, lock, progress, watch, sparing)
        except AlreadyRunning:
            raise
        except (RedisIndexError, Error, ValueError) as error:
            if not backoff.counts(mirror, error):
                raise
            if waiting := backoff.rebuild_failed(mirror, error, seconds=monotonic() - started, has_lock=True):
                raise error if asked else waiting from error.__cause__
        housekeeping.sweep(mirror.store.base)
        if asked and mirror.declaration.origin == "wildcard":
            ledger.save(mirror.account, {mirror.log.feed: None})
            mirror.state = ""
    finally:
        lock.release()
    mirror.lease.pause(None)
    return mirror.store.rows(mirror.store.live)


def discard(mirror: Mirror) -> None:
    """Remove the partial copy of a rebuild that was interrupted."""
    lock = rebuild_lock(mirror.store.base)
    with ExitStack() as stack:
        try:
            if is_free := lock.take():
                stack.callback(lock.release)
        except RedisRefused:  # a full Redis gives a rebuild no lock either, and needs the room most
            is_free = not lock.held()
        if not is_free:
            raise AlreadyRunning(f"{mirror} is being rebuilt. Wait for it, or stop it.")
        for head in mirror.store.look():
            if head.next:
                mirror.store.discard(head.next)


def _build_whole(mirror: Mirror, lock: Lock, progress: Progress, watch: str, sparing: bool) -> None:
    """Begins again if the new generation is broken on the way."""
    for restarts_left in reversed(range(_RESTARTS)):
        try:
            return _build(mirror, lock, progress, watch, sparing)
        except NotBuilt:
            if not restarts_left:
                raise
            if (log_head := mirror.log.head(mirror.database)) and not log_head.paused:
                mirror.log.install(mirror.database, DDL_PATIENCE)


def _build(mirror: Mirror, lock: Lock, progress: Progress, watch: str, sparing: bool) -> None:
    store, done, moved = mirror.store, 0, monotonic()

    def advanced(rows: int) -> None:
        nonlocal done, moved
        done, moved = done + rows, monotonic()
        keep(lock)
        progress(done)

    replaced: list[bytes] | None = None
    finished = False
    while not finished:
        try:
            keep(lock)
            if replaced is None:
                heads = store.look()
                begin(mirror, heads, range(len(heads)), watch=watch, sparing=sparing)
                done = store.rows(head.next for head in store.look())
                replaced = [head.live.id for head in heads if head.live]
            finished = advance(mirror, 20, advanced, sparing=sparing)
        except (RedisAway, NoLease) as refusal:
            away = isinstance(refusal, RedisAway)
            patience = _COOL_DOWNS * conf.settings().cool_down if away else _STALL_SECONDS
            if monotonic() - moved > patience:
                raise
            if away:
                progress(done)  # the caller's chance to stop
            sleep(0.1 if away else 0.02)
    if any(head.live and head.live.id in (replaced or ()) for head in store.look()):
        raise examining.not_built(mirror, "Redis lost the new generation")
    with suppress(NoLease, InTransaction):  # busy writers do not undo a rebuild
        catchup.wait_for_lease(mirror, 2)
