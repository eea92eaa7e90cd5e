"""A replica's answer may be kept if the replica has every commit that the tables' versions stand for.

It has if its copy of the change log reaches as far as the primary's did once the versions were taken.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import NamedTuple, TypeVar

from django.db import Error, connections

from django_redis_index._boundary import contain
from django_redis_index._process import owned
from django_redis_index.database import log
from django_redis_index.database.connection import Database
from django_redis_index.database.log import Poll
from django_redis_index.database.vendors import database_of
from django_redis_index.sync.mirror import Mirror

T = TypeVar("T")

#: A replica that lags again and again in some table is not asked about it for twice as long each time.
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 5.0


class _Goal(NamedTuple):
    version: bytes
    poll: Poll  # of the primary


class _Behind(Exception):
    pass


_goals: dict[Mirror, _Goal] = owned({})
#: By replica and table: until when it is not asked, and for how long after the next failure.
_pauses: dict[tuple[str, Mirror], tuple[float, float]] = owned({})


def read(
    using: str, mirrors: Sequence[Mirror], versions: Sequence[bytes], run: Callable[[bool], T]
) -> tuple[T, bool]:
    """Calls `run` once, and tells it and the caller whether `using` has all that the versions stand for."""
    if using == mirrors[0].alias:
        return run(True), True
    replica, now = database_of(connections[using]), monotonic()
    may_ask = all(versions) and all(_pauses.get((using, each), (0, 0))[0] <= now for each in mirrors)
    if may_ask and (goals := _goals_for(mirrors, versions)):
        inside = replica.in_transaction()

        def checked() -> T:
            _require_level(using, goals, _poll(replica, mirrors, inside))
            return run(True)

        with suppress(_Behind):
            # A pooler may send each transaction to another replica, so the two statements share one.
            return checked() if inside else replica.as_one(checked), True
    return run(False), False


def _poll(database: Database, mirrors: Sequence[Mirror], aside: bool) -> dict[Mirror, Poll]:
    """`aside`: an error must leave the caller's transaction usable. It only leaves the tables out."""
    found: dict[Mirror, Poll] = {}
    try:
        for place in {each.place for each in mirrors}:
            own = [each for each in mirrors if each.place == place]
            poll = partial(log.poll, database, [each.log for each in own], on_any_server=True)
            polls = database.briefly(poll) if aside else poll()
            found |= {each: polls[each.log.feed] for each in own if each.log.feed in polls}
    except Error:  # such as a role that may not read the log
        if not database.in_transaction():
            database.recover()
    except Exception as error:
        contain(error, "A replica's answer was not kept.")
    return found


def _goals_for(mirrors: Sequence[Mirror], versions: Sequence[bytes]) -> dict[Mirror, Poll] | None:
    """One poll of the primary serves for as long as a table's version stays."""
    wanted, primary = dict(zip(mirrors, versions, strict=True)), mirrors[0].database
    goals = {each: own.poll for each in mirrors if (own := _goals.get(each)) and own.version == wanted[each]}
    lacking = [each for each in mirrors if each not in goals]
    if lacking and primary.can_poll(lacking[0].site):
        for mirror, poll in _poll(primary, lacking, primary.in_transaction()).items():
            goals[mirror], _goals[mirror] = poll, _Goal(wanted[mirror], poll)
    return goals if len(goals) == len(wanted) else None


def _require_level(using: str, goals: dict[Mirror, Poll], found: dict[Mirror, Poll]) -> None:
    behind = [each for each, goal in goals.items() if each not in found or not _reaches(found[each], goal)]
    for mirror in goals:
        _, pause = _pauses.pop((using, mirror), (0, 0))
        if mirror in behind:
            _pauses[using, mirror] = monotonic() + pause, min(LONGEST_PAUSE, 2 * pause or FIRST_PAUSE)
            _goals.pop(mirror, None)  # the log may only have been sealed since
    if behind:
        raise _Behind


def _reaches(replica: Poll, primary: Poll) -> bool:
    """A poll lists only so many changes, so it is of use only if those are few."""
    return (
        primary.few
        and (replica.last, replica.paused, replica.catalogue) == (primary.last, False, primary.catalogue)
        and set(replica.unsealed) >= set(primary.unsealed)
    )
