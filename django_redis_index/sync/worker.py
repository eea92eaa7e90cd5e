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
from django_redis_index.sync import backoff, catchup, rebuild, tally, trimming, upkeep, watching
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import AlreadyRunning, reindex, require_autocommit

REST_SECONDS = 1.0  # after a failure, and ever longer where looking again takes SQL
_LONGEST_REST = 600.0
_LONGEST_WAIT = 4.0  # where Redis says when to go on
TRIM_SECONDS = 10.0  # between two looks at the logs that no catch-up follows
_BATCHES = 50  # per turn, so that one backlog does not starve the other mirrors
_SEALS = 20
_FAILURES = (RedisIndexError, Error, ValueError)


class _Stopped(Exception):
    pass


@dataclass(eq=False)
class _Charge:
    """One mirror in the worker's care."""

    declaration: Declaration
    database: Database
    due: float = 0.0
    news: str = ""
    rest: float = 0.0


class Worker:
    """`say` is told each change of a mirror's state, once."""

    def __init__(self, chosen: Sequence[tuple[Declaration, Database]], say: Callable[[str], object]) -> None:
        for _, database in chosen:
            require_autocommit(database, "redis_index_worker")
        self._charges = [_Charge(*each) for each in chosen]
        self._say = say
        self._rebuilding: _Charge | None = None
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
            while self._charges and not once:
                sleep(min(self._interval, max(0.0, min(each.due for each in self._charges) - monotonic())))
                self._round()
                tally.hand_in_if_due()

    def _round(self) -> None:
        if self.stopping:
            raise _Stopped
        now = monotonic()
        due = [each for each in self._charges if each is not self._rebuilding and now >= each.due]
        for charge in due:
            charge.due = (now // self._interval + 1) * self._interval  # all in step, so that they share polls
        for charge in due if self._once else self._renew_together(due):
            if self.stopping:
                raise _Stopped
            try:
                self._attend(charge)
            except _Stopped:
                raise
            except Exception as error:
                self._failed(charge, error)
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

    def _renew_together(self, due: list[_Charge]) -> list[_Charge]:
        """Returns those that need more than that."""
        places: dict[str, dict[Mirror, _Charge]] = defaultdict(dict)
        for charge in due:
            try:
                mirror = locate(charge.declaration, charge.database)
                places[mirror.place][mirror] = charge
            except Exception as error:  # `_attend` meets the same fault, and tells of it
                _contain(charge, error)
        renewed = set()
        for charges in places.values():
            try:
                left = catchup.keep_fresh(list(charges), max(catchup.PEER_SECONDS, self._interval / 4))
            except Exception as error:
                _contain(next(iter(charges.values())), error)
                left = list(charges)
                for charge in charges.values() if isinstance(error, RedisAway) else ():
                    self._failed(charge, error)  # the next attempt would only hear of the cool-down
            renewed |= {charge for mirror, charge in charges.items() if mirror not in left}
        for charge in filter(renewed.__contains__, due):
            self._tell(charge, "following the log")
        return [charge for charge in due if charge not in renewed]

    def _tell(self, charge: _Charge, news: str, topic: str = "") -> None:
        if charge.news != (topic or news):
            charge.news, charge.rest = topic or news, 0
            self._say(f"{charge.declaration.label}: {news}")

    def _attend(self, charge: _Charge) -> None:
        mirror = locate(charge.declaration, charge.database)
        rebuild.refuse_unfit(mirror)
        try:
            if self._once:
                backoff.check_catch_up(mirror, mirror.store.look())
                catchup.follow(mirror)
            catchup.catch_up(mirror, _BATCHES, take_turn=True)
        except (NoLease, InTransaction) as refusal:  # a backlog, or another process is at it
            if isinstance(refusal, NoLease):
                charge.due = monotonic() + (0 if isinstance(refusal, catchup.Backlog) else 0.02)
            return
        except NotBuilt as refusal:
            self._unattended.add(mirror)
            self._rebuild(charge, mirror, refusal)
        except Exception as error:
            self._unattended.add(mirror)
            _contain(charge, error)
            if charge.database.held_up(error) or not backoff.counts(mirror, error):
                raise
            mirror.doubt()
            raise backoff.catch_up_failed(mirror, error) from error
        self._unattended.discard(mirror)
        self._tell(charge, "following the log")

    def _rebuild(self, charge: _Charge, known: Mirror, refusal: NotBuilt) -> None:
        backoff.check_rebuild(known, known.store.look(), after_deploy=self._once)
        if self._rebuilding:
            raise backoff.Waiting(refusal.reason, "It is next, once another mirror has been rebuilt.")
        if rebuild_lock(known.store.base).held():
            raise AlreadyRunning("Another process is rebuilding it.")
        mirror = locate(charge.declaration, charge.database, afresh=True)
        rebuild.refuse_unfit(mirror)
        self._rebuilding, views = charge, mirror.store.look()
        try:
            backoff.check_rebuild(mirror, views, after_deploy=self._once)
            upkeep.claim_rebuild(mirror, views, refusal)
            self._tell(charge, "rebuilding")
            watch = watching.why_still_watched(mirror, views[0])
            rows = reindex(mirror, lambda done: self._between_pages(), watch=watch, sparing=True, asked=False)
        except (_Stopped, AlreadyRunning):
            raise
        except Exception as error:
            _contain(charge, error)
            if not backoff.counts(mirror, error):
                raise
            if waiting := backoff.rebuild_failed(mirror, error):
                raise waiting from error
            rows = 0
        finally:
            self._rebuilding = None
        why = watching.why_watched(mirror.store.look()[0])
        self._tell(charge, f"only watched, as {why}" if why else f"rebuilt, {rows:,} row{'s' * (rows != 1)}")

    def _between_pages(self) -> None:
        if self.stopping:
            raise _Stopped
        if not self._once:
            self._round()

    def _failed(self, charge: _Charge, error: Exception) -> None:
        _contain(charge, error)
        if isinstance(error, Error):
            charge.database.recover()
            if charge.database.held_up(error):
                return
        topic = error.code if isinstance(error, NotServed) else type(error).__name__
        self._tell(charge, " ".join(str(error).split()), topic)
        if isinstance(error, backoff.Waiting | backoff.Stalled):
            longest = _LONGEST_WAIT
        else:  # only the catalogue can tell that one of these has passed
            unfit = isinstance(error, NotBuilt | DatabaseUnfit | Unsupported) or not isinstance(
                error, _FAILURES
            )
            longest = _LONGEST_REST if unfit else 0
        charge.rest = max(REST_SECONDS, min(longest, 4 * charge.rest))
        charge.due = monotonic() + charge.rest


def _contain(charge: _Charge, error: Exception) -> None:
    """One model's error must not stop the others."""
    if not isinstance(error, _FAILURES):
        contain(error, f"The worker cannot attend to {charge.declaration.label}.", any_class=True)
