"""A whole rebuild in one call, under a lock: what `reindex`, the worker and the admin run."""

from collections.abc import Callable
from time import monotonic, sleep

from django_redis_index.database.base import Database
from django_redis_index.database.feeds import DDL_PATIENCE
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import housekeeping
from django_redis_index.store.locks import Lock
from django_redis_index.sync import catchup, rebuild
from django_redis_index.sync.mirror import Mirror, locate

_RESTARTS = 3
_STALL_SECONDS = 60


class AlreadyRunning(RedisIndexError):
    pass


def require_autocommit(database: Database, what: str) -> None:
    if not database.sees_only_commits():
        raise RedisIndexError(
            f"{what} cannot run inside a transaction or an open iterator(): it must see every commit and "
            "nothing else. In tests, use TransactionTestCase or django_db(transaction=True)."
        )


def prepare(declaration: Declaration, database: Database) -> Mirror:
    """The mirror, with its triggers in place."""
    require_autocommit(database, "reindex")
    mirror = locate(declaration, database, afresh=True)
    rebuild.refuse_unfit(mirror)
    mirror.log.install(database, DDL_PATIENCE)
    return mirror


def reindex(mirror: Mirror, progress: Callable[[int], object] = lambda rows: None) -> int:
    """Build a new generation, or finish an interrupted one. Returns the number of rows.

    `progress` is told the rows done so far. It may raise to stop, and the next run resumes.
    """
    lock = Lock(mirror.store.base)
    if not lock.acquire():
        raise AlreadyRunning(f"{mirror} is being rebuilt by another process. Wait for it, or stop it.")
    try:
        mirror.log.want(mirror.database)
        for restarts_left in reversed(range(_RESTARTS)):
            try:
                _build(mirror, lock, progress)
                break
            except NotServed as refusal:
                if refusal.code != "not-built" or not restarts_left:
                    raise
        housekeeping.sweep(mirror.store.base)
    finally:
        lock.release()
    mirror.resting = (0, None)
    return mirror.store.rows(mirror.store.live)


def _build(mirror: Mirror, lock: Lock, progress: Callable[[int], object]) -> None:
    store, done, moved = mirror.store, 0, monotonic()

    def advanced(rows: int) -> None:
        nonlocal done, moved
        done, moved = done + rows, monotonic()
        lock.extend()
        progress(done)

    begun = finished = False
    while not finished:
        lock.extend()
        try:
            if not begun:
                rebuild.begin(mirror, store.look(), range(len(store.live)))
                begun, done = True, store.rows(view.next for view in store.look())
            finished = rebuild.advance(mirror, 20, advanced)
        except NotServed as refusal:
            if refusal.code != "lease" or monotonic() - moved > _STALL_SECONDS:
                raise
            sleep(0.02)
    try:
        catchup.insist(mirror, 2)
    except NotServed as refusal:
        if refusal.code not in ("lease", "transaction"):  # busy writers do not undo a rebuild
            raise
