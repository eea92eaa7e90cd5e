"""Catch-up: look at Redis, poll the log, replay what is new, then grant the lease that readers trust.

One look, one poll and one renewal serve all the mirrors of a log.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic, sleep

from django.db import Error

from django_redis_index import conf
from django_redis_index._logging import FAULTS
from django_redis_index.database import log
from django_redis_index.database.log import BATCH_ROWS, Poll
from django_redis_index.exceptions import InTransaction, NoLease, NotServed
from django_redis_index.store import news, state
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import Head
from django_redis_index.sync import backoff, examining, replaying, trimming
from django_redis_index.sync.examining import not_built, sound_live
from django_redis_index.sync.extending import Extension
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.peers import NO_PEERS, Peers
from django_redis_index.sync.replaying import SYNC_BATCHES, Position, position_of
from django_redis_index.sync.syncing import Refused

#: Changes that are few are sealed only once they have waited this long.
SEAL_SECONDS = 60.0
#: For mirrors that nobody is waiting for, no further work begins after this long.
PEER_SECONDS = 0.025
_TURN_SECONDS = 0.5
_FOLLOW_SECONDS = 30.0

Looks = Mapping[Mirror, list[Head]]


class CatchingUp(NoLease):
    def __init__(self) -> None:
        super().__init__("The mirror is still catching up with recent writes.")


def catch_up(
    mirror: Mirror,
    budget: int,
    *,
    take_turn: bool = False,
    all_or_nothing: bool = False,
    unless_fresh: bool = False,
    peers: Peers = NO_PEERS,
) -> None:
    """One attempt at the lease, syncing at most `budget` batches. Raises NotServed unless it was granted.

    Those of `peers` that need little work are renewed along with it.
    """
    heads, *others = state.look([each.store for each in (mirror, *peers.busy)], _TURN_SECONDS * take_turn)
    if not heads:
        raise NoLease("Another process is catching up.")
    try:
        if not sound_live(heads):
            examining.require_sound(mirror, heads)
        if unless_fresh and _is_fresh(heads):
            mirror.store.end_turn()
            return
        if take_turn:
            backoff.check_catch_up(mirror, heads)
        mirror.lease.lags = False
        due, extension = _due(dict(zip(peers.busy, others, strict=True))), Extension(peers.quiet)
        polls = log.poll(mirror.database, [each.log for each in (mirror, *due, *extension.due)])
        extension.finish(polls)
        goal = _bring_up(mirror, heads, polls.get(mirror.log.feed), budget, all_or_nothing)
        goals = {mirror: goal, **_ready(due, polls, PEER_SECONDS)}
        outcomes = _renew({mirror: heads, **due}, goals, polls)[mirror]
        examining.require_sound(mirror, heads)
    except (NotServed, Error):
        if take_turn and heads[0].own(b"void"):  # or the lease would run out while nobody may renew it
            with suppress(NotServed):
                mirror.store.end_turn()
        raise
    if b"broken" in outcomes:
        raise not_built(mirror, "a key is missing from Redis")
    if b"held" in outcomes:
        raise InTransaction("A connection with autocommit turned off is writing this model.")
    if outcomes != {b"ok"}:
        raise NoLease("The mirror was written again while it caught up.")


def keep_fresh(mirrors: Peers, seconds: float = PEER_SECONDS) -> list[Mirror]:
    """Renew those mirrors of one log that need little work, and return the rest.

    In a transaction it only renews what needs none: a row copied there might be rolled back.
    """
    extension = Extension(mirrors.quiet)
    busy = [*mirrors.busy, *extension.left]
    looks = dict(zip(busy, state.look([each.store for each in busy]), strict=True))
    left = [each for each, heads in looks.items() if each.lease.lags or not _is_fresh(heads)]
    renewed = _poll_and_renew(_due(looks), extension, seconds)
    unextended = [each for each in extension.left if each not in looks]
    return [each for each in left if each not in renewed] + unextended


def poll_now(mirrors: Sequence[Mirror]) -> set[Mirror]:
    """Like `keep_fresh()`, however fresh they are. Returns those that have every earlier commit."""
    looks = zip(mirrors, state.look([each.store for each in mirrors]), strict=True)
    due = {each: heads for each, heads in looks if _is_whole(heads) and not backoff.is_stalled(heads)}
    return _poll_and_renew(due, Extension([]), PEER_SECONDS)


def _poll_and_renew(due: Looks, extension: Extension, seconds: float) -> set[Mirror]:
    if not (polled := [*due, *extension.due]):
        return set()
    database = polled[0].database
    poll, outside = partial(log.poll, database, [each.log for each in polled]), database.sees_only_commits()
    polls = poll() if outside else database.briefly(poll)
    extension.finish(polls)
    outcomes = _renew(due, _ready(due, polls, seconds if outside else 0), polls)
    return {each for each, own in outcomes.items() if own == {b"ok"}}


def _is_whole(heads: list[Head]) -> bool:
    return len(sound_live(heads)) == len(heads)


def _is_fresh(heads: list[Head]) -> bool:
    return _is_whole(heads) and max(head.lease_age for head in heads) < conf.settings().max_lag / 4


def _due(looks: Looks) -> Looks:
    now, due = monotonic(), {}
    for each, heads in looks.items():
        if _is_whole(heads) and (each.lease.lags or not _is_fresh(heads)) and not backoff.is_stalled(heads):
            due[each] = heads
        each.lease.looked, each.lease.lags = now, False
    return due


def _renew(
    looks: Looks, goals: Mapping[Mirror, Position], polls: Mapping[str, Poll]
) -> dict[Mirror, set[bytes]]:
    asked = [(looks[each], bytes(goal), polls[each.log.feed].name) for each, goal in goals.items()]
    return dict(zip(goals, state.renew(asked), strict=True))


def _ready(looks: Looks, polls: Mapping[str, Poll], seconds: float) -> dict[Mirror, Position]:
    """The mirrors that have every change, after about `seconds` of work on those that do not."""
    found, deadline = {}, monotonic() + seconds
    for mirror, heads in looks.items():
        if (poll := polls.get(mirror.log.feed)) is None:
            continue
        if monotonic() < deadline:
            try:
                found[mirror] = _bring_up(mirror, heads, poll, SYNC_BATCHES, True, brief=True)
            except FAULTS:  # its own readers will meet the fault, and report it
                mirror.database.recover()
        elif poll.few and not poll.paused and not _may_commit_late(mirror, heads):
            positions = {position_of(heads[each.partition], each) for each in sound_live(heads)}
            if (
                positions == {replaying.end_of(poll)}
                and examining.unexamined_for(heads, poll.catalogue) < inf
            ):
                found[mirror] = positions.pop()
    return found


def _may_commit_late(mirror: Mirror, heads: list[Head]) -> bool:
    """Where a writer may void just before its commit, only the write lock proves that we come after it."""
    database = mirror.database
    return database.commits_late and not database.in_transaction() and not all(v.own(b"lease") for v in heads)


def _bring_up(
    mirror: Mirror,
    heads: list[Head],
    poll: Poll | None,
    budget: int,
    all_or_nothing: bool,
    brief: bool = False,
) -> Position:
    """Replay the log, and return the position at which the live generations have every change."""
    if (
        poll is None
        or poll.paused
        or examining.unexamined_for(heads, poll.catalogue) > examining.seconds_trusted(mirror)
    ):
        examine = partial(examining.examine, mirror, heads)
        mirror.database.briefly(examine) if brief else examine()
        if poll is None or poll.paused:
            raise NoLease("The mirror's triggers were put back a moment ago.")
        for each in sound_live(heads):
            mirror.store.note_examined(each, poll.catalogue, mirror.home)
    live, goal, name = sound_live(heads), replaying.end_of(poll), poll.name
    if poll.unsealed:
        mirror.lease.note_change()
    if all_or_nothing and _is_backlog(heads, poll, budget):
        raise CatchingUp
    late = _may_commit_late(mirror, heads)
    if not poll.few or late or mirror.lease.unsealed_for(bool(poll.unsealed)) > SEAL_SECONDS:
        sealing = trimming.seal(mirror)
        if sealing and sealing.whole:
            replaying.step_over(mirror, heads, live, sealing)
            goal = Position(sealing.last)
            if sealing.before != poll.last or not set(sealing.changes) <= set(poll.unsealed):
                name = news.NO_POLL  # it goes beyond what the poll has seen
            mirror.lease.unsealed_for(False)
            if all_or_nothing and _is_backlog(heads, poll._replace(last=sealing.last, unsealed=[]), budget):
                raise CatchingUp
        elif sealing:
            raise CatchingUp
        elif late or not poll.few:
            raise NoLease("Another connection holds the lock of the log.")
    if not replaying.replay(mirror, heads, live, goal, budget, brief=brief, poll=name):
        raise CatchingUp
    return goal


def _is_backlog(heads: list[Head], poll: Poll, budget: int) -> bool:
    if not (live := [each for each in sound_live(heads) if not each.watches]):
        return False
    cursors = [position_of(heads[each.partition], each).cursor.number for each in live]
    rows = (poll.last.number - min(cursors, default=poll.last.number)) * BATCH_ROWS
    rows += poll.rows - min(
        (log.rows_in(position_of(heads[g.partition], g).unsealed) for g in live), default=0
    )
    return rows > min(budget * BATCH_ROWS, replaying.rows_per_sync(live))


def sealed_end(mirror: Mirror, rounds: int = 20) -> Position:
    """A batch at or after every commit made before this call."""
    if (poll := mirror.log.poll(mirror.database)) and not poll.unsealed:
        return Position(poll.last)
    for _ in range(rounds):
        if (sealing := trimming.seal(mirror)) is None:
            raise NoLease("Another connection holds the lock of the log.")
        if sealing.whole:
            return Position(sealing.last)
    raise CatchingUp


def wait_for_lease(mirror: Mirror, seconds: float) -> None:
    """Catch up until there is a fresh lease. Gives up after `seconds`, or if only a rebuild would help."""
    deadline = monotonic() + seconds
    while True:
        started = monotonic()
        try:
            catch_up(mirror, 100)
        except NoLease as refusal:
            if monotonic() > deadline:
                raise
            if not isinstance(refusal, Refused | CatchingUp):
                sleep(0.005)
        else:
            if monotonic() - started < conf.settings().max_lag / 2 or monotonic() > deadline:
                return


def follow(mirror: Mirror) -> list[Generation]:
    """The live generations, once they have every commit made before this call.

    Unlike a reader it needs no lease, so busy writers cannot starve it.
    """
    deadline, goal = monotonic() + _FOLLOW_SECONDS, None
    while True:
        try:
            heads = mirror.store.look()
            if not all(head.live for head in heads):
                raise not_built(mirror, examining.NOT_IN_REDIS)
            examining.examine(mirror, heads)
            goal = goal or sealed_end(mirror)
            done = replaying.replay(mirror, heads, replaying.behind(heads, goal.cursor), goal, 100)
            examining.require_sound(mirror, heads)
            if done:
                return sound_live(heads)
            deadline = monotonic() + _FOLLOW_SECONDS
        except NoLease:
            if monotonic() > deadline:
                raise
            sleep(0.005)
