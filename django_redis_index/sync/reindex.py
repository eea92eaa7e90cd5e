"""A whole rebuild in one call, under a lock: what `reindex`, the worker and the admin run."""

from collections.abc import Callable
from time import monotonic, sleep

from django_redis_index import conf
from django_redis_index.database import feeds
from django_redis_index.database.base import DDL_PATIENCE, Database
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import housekeeping
from django_redis_index.store.locks import Lock
from django_redis_index.sync import catchup, rebuild
from django_redis_index.sync.mirror import Mirror, locate

_RESTARTS = 3
_STALL_SECONDS = 60
_COOL_DOWNS = 4  # how long a run waits for a Redis that went away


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
    if (head := mirror.log.head(database)) is None or not head.complete:  # as after a schema's renaming
        feeds.stop_homeless(database)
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
                if (head := mirror.log.head(mirror.database)) and not head.paused:
                    mirror.log.install(mirror.database, DDL_PATIENCE)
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

    replaced: list[bytes] | None = None
    finished = False
    while not finished:
        try:
            lock.extend()
            if replaced is None:
                views = store.look()
                rebuild.begin(mirror, views, range(len(views)))
                done = store.rows(view.next for view in store.look())
                replaced = [view.live.id for view in views if view.live]
            finished = rebuild.advance(mirror, 20, advanced)
        except NotServed as refusal:
            away = refusal.code == "redis-away"
            patience = _COOL_DOWNS * conf.settings().cool_down if away else _STALL_SECONDS
            if not (away or refusal.code == "lease") or monotonic() - moved > patience:
                raise
            if away:
                progress(done)  # the caller's chance to stop
            sleep(0.1 if away else 0.02)
    if any(view.live and view.live.id in (replaced or ()) for view in store.look()):
        raise catchup.not_built(mirror, "Redis lost the new generation")
    try:
        catchup.insist(mirror, 2)
    except NotServed as refusal:
        if refusal.code not in ("lease", "transaction"):  # busy writers do not undo a rebuild
            raise
