"""The bounded work that readers do on the side, so that no worker is needed.

A read waits only for work that ends in a lease. Anything longer is done in slices, after responses.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic

from django.db import Error

from django_redis_index import conf
from django_redis_index._boundary import contain, contained
from django_redis_index._logging import report
from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.exceptions import NoLease, NotBuilt, NotServed, RedisIndexError, RedisRefused
from django_redis_index.store.locks import rebuild_lock, renewal_turn
from django_redis_index.store.state import Head
from django_redis_index.sync import backoff, catchup, examining, peers, rebuild, trimming, watching
from django_redis_index.sync.catchup import CatchingUp
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.replaying import SYNC_BATCHES

PAGES = 2  # of a rebuild that a read waits for
SLICE_SECONDS = 0.25
#: Where no response has taken up a slice for this long, as in a task, each read does a small one.
OVERDUE_SECONDS = 1.0
_SMALL_BATCHES = 2
_WAIT_SECONDS = 5.0
_TRIGGER_PATIENCE = 0.1
_FAILURES = (Error, RedisIndexError, ValueError)
#: An ordinary job can cause these. Redis still holds such a mirror, so it is known to fit.
_BY_THE_DATABASE = (examining.CHANGED, examining.LEFT_BEHIND, examining.REWRITTEN, examining.MIGRATING)

#: The mirrors with slices left to do, and since when they have waited for the next.
_unfinished: dict[Mirror, float] = owned({})
_OVER_BUDGET = "This process has used its share of time for catching up, and goes on in a moment."


class _Rebuilding(NotBuilt):
    pass


@dataclass(frozen=True)
class _AfterCommit:
    mirror: Mirror

    def __call__(self) -> None:
        contained(self._renew, f"{self.mirror} did not catch up after a commit.")()

    def _renew(self) -> None:
        try:
            if self.mirror.database.sees_only_commits():
                _catch_up_in_budget(self.mirror, unless_fresh=not self.mirror.lease.lags)
        except NotServed as refusal:
            trimming.after_fallback(self.mirror.declaration, self.mirror.alias, refusal)


def renew(mirror: Mirror, *, wait: bool = False, aging: bool = False) -> None:
    """Get the mirror a lease, within a reader's budget. Raises NotServed if there is none yet.

    `aging`: it still has one. Then it is enough that some process of the database renews them.
    """
    if aging and not renewal_turn(mirror.place).take():
        return
    if not mirror.database.sees_only_commits():
        _in_transaction(mirror)
    elif wait:
        _guarded(
            mirror,
            partial(
                _catch_up_or_rebuild, mirror, partial(catchup.wait_for_lease, mirror, _WAIT_SECONDS), 10**6
            ),
        )
    else:
        _catch_up_in_budget(mirror, unless_fresh=aging)


def poll_now(mirrors: Sequence[Mirror]) -> set[Mirror]:
    """One poll for mirrors of one log. Returns those that have every commit made before this call."""
    database, unpaused = mirrors[0].database, [each for each in mirrors if not each.lease.paused()]
    if not database.can_poll(mirrors[0].site):
        return set()
    for each in unpaused:
        if each.lease.void_pending:  # or it would take the new lease away
            each.lease.void()
    try:
        return catchup.poll_now(unpaused)
    except Error:  # the next renewal meets the same fault, and reports it
        database.recover()
        return set()


def _in_transaction(mirror: Mirror) -> None:
    database, left = mirror.database, [mirror]
    connection = database.connection
    known = orm.has_hook(connection, _AfterCommit(mirror)) or mirror.lease.paused()
    if not known and database.can_poll(mirror.site):
        with suppress(Error):
            busy, quiet = peers.of(mirror)
            left = catchup.keep_fresh(peers.Peers([mirror, *busy], quiet))
            left = [each for each in left if each is mirror or each in mirror.last_reads]
    for each in left if connection.in_atomic_block else ():
        if not orm.has_hook(connection, _AfterCommit(each)):
            connection.on_commit(_AfterCommit(each))
    if mirror in left:
        reason = "The mirror must catch up, which it does only once this transaction has ended."
        raise mirror.lease.paused() or NoLease(reason)


def _catch_up_in_budget(mirror: Mirror, unless_fresh: bool) -> None:
    lease, started = mirror.lease, monotonic()
    overdue = started - _unfinished.get(mirror, inf) > OVERDUE_SECONDS
    if lease.budget.spent() or (lease.paused() and not overdue):
        raise lease.paused() or mirror.unfinished_because or NoLease(_OVER_BUDGET)
    if overdue:
        attempt = partial(catchup.catch_up, mirror, _SMALL_BATCHES, take_turn=True)
    else:
        options = {"take_turn": True, "all_or_nothing": True, "unless_fresh": unless_fresh}
        others = peers.NO_PEERS if lease.was_paused() else peers.of(mirror)  # it is likely to fail again
        attempt = partial(catchup.catch_up, mirror, SYNC_BATCHES, peers=others, **options)
    try:
        _guarded(mirror, partial(_catch_up_or_rebuild, mirror, attempt, int(overdue)))
    finally:
        lease.budget.charge(started)


def after_response(**kwargs: object) -> None:
    """A slice of the work that is left, now that nobody waits for it."""
    if not _unfinished:
        return
    deadline = monotonic() + SLICE_SECONDS
    for mirror in sorted(_unfinished.copy(), key=lambda each: _unfinished.get(each, 0)):
        started, attempt = monotonic(), partial(catchup.catch_up, mirror, SYNC_BATCHES, take_turn=True)
        if started > deadline or mirror.lease.budget.spent() or not mirror.database.sees_only_commits():
            continue
        with suppress(NotServed):
            while mirror in _unfinished and monotonic() < deadline:
                with suppress(CatchingUp, _Rebuilding):
                    _guarded(mirror, partial(_catch_up_or_rebuild, mirror, attempt, PAGES))
        mirror.lease.budget.charge(started)
        if mirror in _unfinished:
            _unfinished[mirror] = monotonic()


def _guarded(mirror: Mirror, work: Callable[[], None]) -> None:
    """Raises nothing but NotServed, and notes whether slices are left."""
    database, since = mirror.database, _unfinished.pop(mirror, monotonic())
    mirror.unfinished_because = None
    mirror.lease.pause(None)
    try:
        work()
    except (CatchingUp, _Rebuilding) as refusal:
        _unfinished[mirror], mirror.unfinished_because = since, refusal
        mirror.lease.pause(refusal)
        raise
    except (backoff.Waiting, backoff.Stalled) as refusal:
        raise _pause(mirror, refusal) from None
    except Exception as error:
        if isinstance(error, NotServed) and not isinstance(error, RedisRefused):
            raise
        _examine_failure(mirror, error)
        if database.is_lock_timeout(error):
            raise NoLease("Another connection holds a lock that catch-up needs.") from error
        raise _pause(mirror, backoff.catch_up_failed(mirror, error)) from error


def _examine_failure(mirror: Mirror, error: Exception) -> None:
    """Raises what is the application's. After any other error, the tables may not be what they were."""
    if not isinstance(error, _FAILURES):
        contain(error, f"Reads of {mirror} use SQL for now.")
    if not isinstance(error, NotServed):
        mirror.database.recover()
        mirror.recheck_soon()


def _pause(mirror: Mirror, reason: NotServed) -> NotServed:
    message = "%s Reads use SQL. %s"
    if mirror.earlier:
        message = "An earlier copy serves all but the new indexes, since their copy is not built. %s %s"
    report((mirror.log.feed, reason.code), message, reason.reason, reason.hint)
    mirror.lease.pause(reason)
    return reason


def _catch_up_or_rebuild(mirror: Mirror, attempt: Callable[[], None], pages: int) -> None:
    try:
        attempt()
    except NotBuilt as refusal:
        if mirror.is_earlier:
            raise
        if not _rebuild_some(mirror, refusal, pages):
            raise _Rebuilding(f"The mirror of {mirror} was lost, and is being rebuilt.") from None
        attempt()


def claim_rebuild(mirror: Mirror, heads: list[Head], refusal: NotServed) -> None:
    """Raises Waiting unless a lost mirror is ours to rebuild unasked. Puts missing triggers back if it is."""
    database = mirror.database
    log_head = mirror.log.head(database)
    # `flush` empties the feeds too, but a generation in Redis shows that someone ran `reindex`.
    if log_head is None or not (log_head.wanted or any(head.live for head in heads)):
        raise backoff.wait_for_reindex(mirror, heads, refusal)
    if log_head.paused:
        raise backoff.postpone(mirror, heads, refusal)
    if not log_head.complete:
        mirror.log.install(database, _TRIGGER_PATIENCE)
    if not log_head.wanted:
        mirror.log.want(database)


def _rebuild_some(mirror: Mirror, refusal: NotServed, pages: int) -> bool:
    """Rebuild so many pages of a lost mirror, or all of a small one. Returns whether it is whole again."""
    heads = mirror.store.look()
    backoff.check_rebuild(mirror, heads, conf.settings().auto_rebuild_rows)
    building = [head.sound(head.next) for head in heads if head.next or not head.sound(head.live)]
    going_on = any(building) and all(building) and mirror.approved_rebuild == _names(heads)
    try:
        if going_on or _is_current(mirror):
            small = not going_on and _begin(mirror, heads, refusal)
            pages = max(pages, PAGES + 1) if small else pages
            return pages > 0 and rebuild.advance(mirror, pages, sparing=True)
    except Exception as error:
        if not backoff.counts(mirror, error):
            raise
        _examine_failure(mirror, error)
        if waiting := backoff.rebuild_failed(mirror, error):
            raise waiting from error
        return True
    backoff.reset(mirror)  # so that the other processes find out too
    raise refusal  # the tables changed, and the next read finds their new mirror


def _names(heads: Sequence[Head]) -> bytes:
    return b" ".join([head.next.id for head in heads if head.next])


def _is_current(mirror: Mirror) -> bool:
    current = locate(mirror.declaration, mirror.database, afresh=True)
    try:
        rebuild.refuse_unfit(current)
    except NotServed as unfit:
        raise _pause(current, unfit) from None
    return current.stores_like(mirror)


def _begin(mirror: Mirror, heads: list[Head], refusal: NotServed) -> bool:
    """Raises Waiting unless the rebuild is within a reader's budget. Returns whether it is a small one."""
    limit, few = conf.settings().auto_rebuild_rows, PAGES * rebuild.PAGE_ROWS
    claim_rebuild(mirror, heads, refusal)
    if lost := next((head.of(head.next, b"broken") for head in heads if head.next), b""):
        backoff.rebuild_failed(mirror, examining.not_built(mirror, lost.decode()))
        backoff.check_rebuild(mirror, mirror.store.look(), limit)
    heads = mirror.store.look()
    replacing = (
        limit > 0 and _was_broken_by_the_database(heads) and not rebuild_lock(mirror.store.base).held()
    )
    watch = watching.why_still_watched(mirror, heads[0])
    rows = 0
    if not (watch or mirror.declaration.watched):
        rows = mirror.table.count(mirror.database, (few if replacing else limit) + 1)
    if rows > min(few, limit) and (watch := watching.why_too_large(mirror)):
        rows = 0
    if rows > limit and not replacing:
        raise backoff.wait_for_reindex(mirror, heads, refusal, limit)
    # A rebuild ends only with all its generations, so one that an earlier run left behind counts too.
    lacking = [n for n, head in enumerate(heads) if head.next or not head.sound(head.live)]
    rebuild.begin(mirror, heads, lacking, watch=watch, sparing=True)
    if rows > few:
        mirror.approved_rebuild = _names(mirror.store.look())
    return rows <= few


def _was_broken_by_the_database(heads: Sequence[Head]) -> bool:
    return all(head.live and head.of(head.live, b"broken").decode() in _BY_THE_DATABASE for head in heads)
