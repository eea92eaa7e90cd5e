"""The optional worker: the upkeep that readers and writers do on the side, without their limits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, sleep

from django.db import Error

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index._logging import report
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import (
    DatabaseUnfit,
    InTransaction,
    NoLease,
    NotBuilt,
    NotServed,
    RedisAway,
    RedisIndexError,
    Unsupported,
)
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.sync import (
    backoff,
    catchup,
    earlier,
    examining,
    peers,
    rebuild,
    reviewing,
    stepping,
    tally,
    trimming,
    upkeep,
    watching,
)
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import AlreadyRunning, reindex, require_autocommit

PAUSE_SECONDS = 1.0  # after a failure, and ever longer where looking again takes SQL
_LONGEST_REST = 600.0
_LONGEST_WAIT = 4.0  # where Redis says when to go on
TRIM_SECONDS = 10.0  # between two looks at the logs that no catch-up follows
_BATCHES = 50  # per turn, so that one backlog does not starve the other mirrors
_SEALS = 20
_FAILURES = (RedisIndexError, Error, ValueError)


class _Stopped(Exception):
    pass


@dataclass(eq=False)
class _TrackedMirror:
    """One mirror in the worker's care."""

    declaration: Declaration
    database: Database
    due: float = 0.0
    last_said: str = ""
    pause: float = 0.0


class Worker:
    """`say` is told each change of a mirror's state, once."""

    def __init__(self, chosen: Sequence[tuple[Declaration, Database]], say: Callable[[str], object]) -> None:
        for _, database in chosen:
            require_autocommit(database, "redis_index_worker")
        self._tracked = [_TrackedMirror(*each) for each in chosen]
        self._say = say
        self._rebuilding: _TrackedMirror | None = None
        self._once = False
        self._unattended: set[Mirror] = set()
        self._trim_due = 0.0
        # Readers would step in once three quarters of a lease are spent.
        self._interval = min(1.0, conf.settings().max_lag / 2)
        self.stopping = False

    def stop(self) -> None:
        """Safe in a signal handler, which is why this is a flag and not an Event."""
        self.stopping = True

    def run(self, once: bool = False) -> None:
        self._once = once
        with suppress(_Stopped):
            self._round()
            if once:
                reviewing.hand_in(as_worker=True, at_once=True)
                stepping.finish()
            while self._tracked and not once:
                sleep(min(self._interval, max(0.0, min(each.due for each in self._tracked) - monotonic())))
                self._round()
                tally.flush_if_due()
                reviewing.if_due(as_worker=True)

    def _round(self) -> None:
        if self.stopping:
            raise _Stopped
        now = monotonic()
        due = [each for each in self._tracked if each is not self._rebuilding and now >= each.due]
        for tracked in due:
            # All are in step, so that they share polls.
            tracked.due = (now // self._interval + 1) * self._interval
        for tracked in due if self._once else self._renew_together(due):
            if self.stopping:
                raise _Stopped
            try:
                self._attend(tracked)
            except _Stopped:
                raise
            except Exception as error:
                self._failed(tracked, error)
        if self._unattended and (self._once or now >= self._trim_due):
            self._trim()

    def _trim(self) -> None:
        """Keep short the logs of the mirrors that could not catch up, with one poll for each database."""
        places: dict[str, list[Mirror]] = defaultdict(list)
        while self._unattended:
            mirror = self._unattended.pop()
            places[mirror.place].append(mirror)
        self._trim_due = monotonic() + TRIM_SECONDS
        for mirrors in places.values():
            try:
                if trimming.shorten_all(mirrors, _SEALS):
                    self._trim_due = monotonic()
            except _FAILURES as error:
                mirrors[0].database.recover()
                report((mirrors[0].place, "trim"), "Could not shorten the change log: %s", error)

    def _renew_together(self, due: list[_TrackedMirror]) -> list[_TrackedMirror]:
        """Returns those that need more than that."""
        places: dict[str, dict[Mirror, _TrackedMirror]] = defaultdict(dict)
        resting = set()
        for tracked in due:
            try:
                mirror = locate(tracked.declaration, tracked.database)
                if mirror.state == "resting":
                    resting.add(tracked)
                    self._unattended.add(mirror)
                    self._tell(tracked, "resting")
                elif not watching.lacks_its_rows(mirror):
                    places[mirror.place][mirror] = tracked
            except Exception as error:  # `_attend` meets the same fault, and tells of it
                _contain(tracked, error)
        renewed = set()
        for of_place in places.values():
            try:
                seconds = max(catchup.PEER_SECONDS, self._interval / 4)
                left = catchup.keep_fresh(peers.split(list(of_place)), seconds)
            except Exception as error:
                _contain(next(iter(of_place.values())), error)
                left = list(of_place)
                for tracked in of_place.values() if isinstance(error, RedisAway) else ():
                    self._failed(tracked, error)  # the next attempt would only hear of the cool-down
            renewed |= {tracked for mirror, tracked in of_place.items() if mirror not in left}
        for tracked in filter(renewed.__contains__, due):
            self._tell(tracked, "up to date")
        return [tracked for tracked in due if tracked not in renewed and tracked not in resting]

    def _tell(self, tracked: _TrackedMirror, message: str, topic: str = "") -> None:
        if tracked.last_said != (topic or message):
            tracked.last_said, tracked.pause = topic or message, 0
            self._say(f"{tracked.declaration.label}: {message}")

    def _attend(self, tracked: _TrackedMirror) -> None:
        mirror = locate(tracked.declaration, tracked.database)
        rebuild.refuse_unfit(mirror)
        try:
            if self._once:
                backoff.check_catch_up(mirror, mirror.store.look())
                catchup.follow(mirror)
            catchup.catch_up(mirror, _BATCHES, take_turn=True)
            if watching.lacks_its_rows(mirror):
                raise examining.not_built(mirror, "a wildcard had only watched it")
        except (NoLease, InTransaction) as refusal:  # a backlog, or another process is at it
            if isinstance(refusal, NoLease):
                tracked.due = monotonic() + (0 if isinstance(refusal, catchup.CatchingUp) else 0.02)
            return
        except NotBuilt as refusal:
            self._unattended.add(mirror)
            self._rebuild(tracked, mirror, refusal)
        except Exception as error:
            self._unattended.add(mirror)
            _contain(tracked, error)
            if tracked.database.is_lock_timeout(error) or not backoff.counts(mirror, error):
                raise
            mirror.recheck_soon()
            raise backoff.catch_up_failed(mirror, error) from error
        self._unattended.discard(mirror)
        self._tell(tracked, "up to date")

    def _rebuild(self, tracked: _TrackedMirror, known: Mirror, refusal: NotBuilt) -> None:
        backoff.check_rebuild(known, known.store.look(), after_deploy=self._once)
        if self._rebuilding:
            raise backoff.Waiting(refusal.reason, "It is next, once another mirror has been rebuilt.")
        if rebuild_lock(known.store.base).held():
            raise AlreadyRunning("Another process is rebuilding it.")
        mirror = locate(tracked.declaration, tracked.database, afresh=True)
        rebuild.refuse_unfit(mirror)
        self._rebuilding, heads = tracked, mirror.store.look()
        try:
            backoff.check_rebuild(mirror, heads, after_deploy=self._once)
            upkeep.claim_rebuild(mirror, heads, refusal)
            mirror.earlier = earlier.find(mirror, heads[0])
            self._tell(tracked, "rebuilding")
            watch = watching.why_still_watched(mirror, heads[0])
            rows = reindex(mirror, lambda done: self._between_pages(), watch=watch, sparing=True, asked=False)
        except (_Stopped, AlreadyRunning):
            raise
        except Exception as error:
            _contain(tracked, error)
            if not backoff.counts(mirror, error):
                raise
            if waiting := backoff.rebuild_failed(mirror, error):
                raise waiting from error
            rows = 0
        finally:
            self._rebuilding = None
        why = watching.why_watched(mirror.store.look()[0])
        self._tell(tracked, f"only watched, as {why}" if why else f"rebuilt, {rows:,} row{'s' * (rows != 1)}")

    def _between_pages(self) -> None:
        if self.stopping:
            raise _Stopped
        if not self._once:
            self._round()

    def _failed(self, tracked: _TrackedMirror, error: Exception) -> None:
        _contain(tracked, error)
        if isinstance(error, Error):
            tracked.database.recover()
            if tracked.database.is_lock_timeout(error):
                return
        topic = error.code if isinstance(error, NotServed) else type(error).__name__
        self._tell(tracked, " ".join(str(error).split()), topic)
        if isinstance(error, backoff.Waiting | backoff.Stalled):
            longest = _LONGEST_WAIT
        else:  # only the catalogue can tell that one of these has passed
            unfit = isinstance(error, NotBuilt | DatabaseUnfit | Unsupported) or not isinstance(
                error, _FAILURES
            )
            longest = _LONGEST_REST if unfit else 0
        tracked.pause = max(PAUSE_SECONDS, min(longest, 4 * tracked.pause))
        tracked.due = monotonic() + tracked.pause


def _contain(tracked: _TrackedMirror, error: Exception) -> None:
    """One model's error must not stop the others."""
    if not isinstance(error, _FAILURES):
        contain(error, f"The worker cannot attend to {tracked.declaration.label}.", any_class=True)
