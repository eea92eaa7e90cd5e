"""Keeping the log short: sealing and pruning, and the share that writers and readers on SQL take in it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from django.db import OperationalError, connections

from django_redis_index._logging import FAULTS, report
from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.database import log
from django_redis_index.database.log import SEAL_ROWS, Sealing
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import Disabled, NotBuilt, NotServed, RedisAway, RedisRefused
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import state
from django_redis_index.store.locks import trimming_turn
from django_redis_index.sync import backoff, replaying, watching
from django_redis_index.sync.mirror import Mirror, locate, located_on
from django_redis_index.sync.replaying import Position

#: A writer looks at the log this often, and after so many rows. A reader that used SQL goes by the time.
TRIM_SECONDS, TRIM_ROWS = 60.0, 1000
#: Past LOG_RETENTION, so many batches are still kept for a mirror that has not replayed them.
KEPT_BATCHES = 20_000
_SEALS = 2  # per reader or writer
#: The reasons for reading from SQL that leave the log unattended.
_UNATTENDED = (NotBuilt, Disabled, RedisAway, RedisRefused, backoff.Stalled)


def seal(mirror: Mirror) -> Sealing | None:
    """Seal the first changes, and prune. None if someone else has the lock. Needs no Redis."""
    database, sealing = mirror.database, None
    try:
        sealing = mirror.log.seal(database)
        if sealing and sealing.overdue is not None:
            mirror.log.prune(database, sealing.overdue, _no_longer_needed(mirror, sealing.last.number))
        if sealing and sealing.changes:
            mirror.usage.changes += len(sealing.changes)
            mirror.usage.rows += log.rows_in(sealing.changes)
            watching.after_sealing(mirror, sealing.last.number)
    except OperationalError as error:
        if not database.is_lock_timeout(error):
            raise
    return sealing


def _no_longer_needed(mirror: Mirror, last: int) -> int:
    try:
        heads = mirror.store.look()
    except Disabled:
        return last
    except NotServed:
        return last - KEPT_BATCHES
    sound = [(head, each) for head in heads for each in (head.live, head.next) if each and head.sound(each)]
    cursors = (replaying.position_of(head, each).cursor for head, each in sound if not each.watches)
    replayed = min((each.number for each in cursors), default=last)
    return max(replayed, last - KEPT_BATCHES)


def shorten_all(mirrors: Sequence[Mirror], seals: int) -> list[Mirror]:
    """With one poll, for mirrors of one log. Returns those whose changes are left over."""
    polls = log.poll(mirrors[0].database, [each.log for each in mirrors])
    return [
        mirror
        for mirror in mirrors
        if (poll := polls.get(mirror.log.feed))
        and not poll.few
        and not any((sealing := seal(mirror)) is None or sealing.whole for _ in range(seals))
    ]


@dataclass
class _Turn:
    due: float = 0.0
    rows: int = 0  # that this process has written since its last turn
    left_over: bool = False  # a reader's last turn did not get through the log
    unattended: bool = False  # a read has used SQL since that turn


#: Writers go by the mirror's keys. Readers go by declaration and alias: finding the mirror may take a query.
_turns: dict[str | tuple[Declaration, str], _Turn] = owned(defaultdict(_Turn))


def count_rows(mirror: Mirror, rows: int) -> None:
    _turns[mirror.store.base].rows += rows


def after_write(mirrors: Iterable[Mirror], *, replay: bool) -> None:
    """With `replay`, a mirror that nobody reads stays so near that its next reader can catch up."""
    places: dict[str, dict[Mirror, int]] = defaultdict(dict)
    for mirror in mirrors:
        turn = _turns[mirror.store.base]
        if (monotonic() >= turn.due or turn.rows >= TRIM_ROWS) and mirror.database.sees_only_commits():
            places[mirror.place][mirror] = turn.rows
            turn.rows, turn.due = 0, monotonic() + TRIM_SECONDS
    for due in places.values():
        own = list(due)
        try:
            # It must keep pace with what we write.
            shorten_all(own, _SEALS + max(due.values()) // SEAL_ROWS)
            if replay:
                _replay_some([each for each in own if not each.store.watches])
        except NotServed:
            pass
        except FAULTS as error:
            for each in own:
                each.recheck_soon()
            _failed(own[0].declaration, own[0].alias, error)


def _replay_some(mirrors: Sequence[Mirror]) -> None:
    unread = {
        mirror: heads
        for mirror, heads in zip(mirrors, state.look([each.store for each in mirrors]), strict=True)
        if heads[0].sound(heads[0].live) and heads[0].is_unread and not backoff.is_stalled(heads)
    }
    polls = log.poll(mirrors[0].database, [each.log for each in unread]) if unread else {}
    for mirror, heads in unread.items():
        if poll := polls.get(mirror.log.feed):
            late = replaying.behind(heads, poll.last)
            replaying.replay(mirror, heads, late, Position(poll.last), replaying.SYNC_BATCHES)


def after_fallback(declaration: Declaration, alias: str, refusal: NotServed) -> None:
    """A reader's share. Inside a transaction it waits for the commit."""
    turn = _turns[declaration, alias]
    turn.unattended = isinstance(refusal, _UNATTENDED)
    if not turn.unattended or monotonic() < turn.due:
        return
    turn.due, connection = monotonic() + TRIM_SECONDS, connections[alias]
    if not connection.in_atomic_block:
        _trim(declaration, alias)
    elif not orm.in_test_case(connection):
        connection.on_commit(partial(_trim, declaration, alias))


def _trim(declaration: Declaration, alias: str) -> None:
    started, turn = monotonic(), _turns[declaration, alias]
    try:
        with suppress(NotServed):
            database = database_of(connections[alias])
            if database.sees_only_commits():
                mirror = locate(declaration, database)
                if turn.left_over or _takes_turn(mirror):
                    turn.left_over = False
                    for each in shorten_all([mirror, *_taken_along(mirror)], _SEALS):
                        own = _turns[each.declaration, alias]
                        own.left_over, own.due = True, monotonic() + 4 * (monotonic() - started)
    except FAULTS as error:
        _failed(declaration, alias, error)


def _taken_along(mirror: Mirror) -> list[Mirror]:
    """The other mirrors of its log whose reads use SQL. One poll serves them all."""
    found = []
    for each in located_on(mirror.alias):
        turn = _turns.get((each.declaration, each.alias))
        waits = turn and turn.unattended and each.place == mirror.place and each.log.feed != mirror.log.feed
        if turn and waits and turn.due - monotonic() < TRIM_SECONDS / 4 and _takes_turn(each):
            turn.due, turn.unattended = monotonic() + TRIM_SECONDS, False
            found.append(each)
    return found


def _takes_turn(mirror: Mirror) -> bool:
    """One reader does it for all processes. Where Redis cannot choose one, each does."""
    try:
        return not TRIM_SECONDS or trimming_turn(mirror.store.base, TRIM_SECONDS * 3 / 4).take()
    except NotServed:
        return True


def _failed(declaration: Declaration, alias: str, error: Exception) -> None:
    database = database_of(connections[alias])
    database.recover()
    if not database.is_lock_timeout(error):
        report((declaration, "trim"), "Could not shorten the log of %s: %s", declaration.label, error)
