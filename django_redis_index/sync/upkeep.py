"""The bounded work that readers do on the side, so that no worker is needed."""

from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from django.db import Error

from django_redis_index import conf
from django_redis_index._logging import report
from django_redis_index._orm import connections as orm
from django_redis_index.exceptions import DatabaseUnfit, NoLease, NotBuilt, NotServed, RedisIndexError
from django_redis_index.sync import catchup, rebuild
from django_redis_index.sync.mirror import Mirror, locate

BATCHES = 10  # per reader
PAGES = 2
_WAIT_SECONDS = 5.0
_TRIGGER_PATIENCE = 0.1
_FAILURES = (Error, RedisIndexError, ValueError)


class Allowance:
    """Upkeep may take a fifth of a process's time. Beyond that, reading from SQL is the cheaper way."""

    SHARE, BURST = 0.2, 0.5

    def __init__(self) -> None:
        self.paid_until = 0.0

    def spent(self) -> bool:
        return self.paid_until - monotonic() > self.BURST / self.SHARE

    def charge(self, since: float) -> None:
        self.paid_until = max(self.paid_until, since) + (monotonic() - since) / self.SHARE


allowance = Allowance()


@dataclass(frozen=True)
class _AfterCommit:
    mirror: Mirror

    def __call__(self) -> None:
        with suppress(NotServed):
            renew(self.mirror)


def renew(mirror: Mirror, *, wait: bool = False) -> None:
    """Get the mirror a lease, within a reader's means. Raises NotServed if there is none yet."""
    database = mirror.database
    if not database.sees_only_commits():
        connection = database.connection
        if connection.in_atomic_block and not orm.has_hook(connection, _AfterCommit(mirror)):
            connection.on_commit(_AfterCommit(mirror))
        raise NoLease("The lease has run out, and is renewed only once this transaction has ended.")
    started = monotonic()
    if not wait and ((reason := mirror.lease.resting()) or allowance.spent()):
        raise reason or NoLease("This process is pausing its catch-up.")
    mirror.lease.rest(None)
    try:
        _catch_up_or_heal(mirror, wait)
    except NotServed:
        raise
    except _FAILURES as error:
        database.recover()
        mirror.doubt()
        if database.held_up(error):
            raise NoLease("Another connection holds a lock that catch-up needs.") from error
        raise _rest(mirror, DatabaseUnfit(f"Catch-up of {mirror} failed: {error}")) from error
    finally:
        if not wait:
            allowance.charge(started)


def _rest(mirror: Mirror, reason: NotServed) -> NotServed:
    report((mirror.log.feed, reason.code), "%s Reads use SQL. %s", reason.reason, reason.hint)
    mirror.lease.rest(reason)
    return reason


def _catch_up_or_heal(mirror: Mirror, wait: bool) -> None:
    def attempt() -> None:
        if wait:
            catchup.wait_for_lease(mirror, _WAIT_SECONDS)
        else:
            catchup.catch_up(mirror, BATCHES, take_turn=True)

    try:
        attempt()
    except NotBuilt as refusal:
        if not _heal(mirror, refusal, 10**6 if wait else PAGES):
            raise NotBuilt(f"The mirror of {mirror} is being rebuilt.") from None
        attempt()


def may_rebuild(mirror: Mirror) -> bool:
    """Whether a lost mirror is ours to rebuild unasked. Puts missing triggers back if so."""
    database = mirror.database
    head = mirror.log.head(database)
    # `flush` empties the feeds too, but a generation in Redis shows that someone ran `reindex`.
    if head is None or head.paused or not (head.wanted or any(view.live for view in mirror.store.look())):
        return False
    if not head.complete:
        mirror.log.install(database, _TRIGGER_PATIENCE)
    if not head.wanted:
        mirror.log.want(database)
    return True


def _heal(mirror: Mirror, refusal: NotServed, pages: int) -> bool:
    """Rebuild a part of a small lost mirror. Returns whether it is whole again."""
    current = locate(mirror.declaration, mirror.database, afresh=True)
    try:
        rebuild.refuse_unfit(current)
    except NotServed as unfit:
        raise _rest(current, unfit) from None
    if current is not mirror:
        raise refusal  # the tables changed, and the next read finds their new mirror
    limit = conf.settings().auto_rebuild_rows
    if not may_rebuild(mirror) or mirror.table.count(mirror.database, limit + 1) > limit:
        raise _rest(mirror, refusal)
    views = mirror.store.look()
    # A rebuild ends only with all its generations, so one that an earlier run left behind counts too.
    rebuild.begin(
        mirror, views, [n for n, view in enumerate(views) if view.next or not view.sound(view.live)]
    )
    return rebuild.advance(mirror, min(pages, limit // rebuild.PAGE_ROWS + 2))
