"""The optional worker: the upkeep that readers and writers do on the side, without their limits."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, sleep

from django.db import Error

from django_redis_index import conf
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import (
    InTransaction,
    NoLease,
    NotBuilt,
    NotServed,
    RedisAway,
    RedisIndexError,
)
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.sync import catchup, rebuild, tally, trimming, upkeep
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import AlreadyRunning, reindex, require_autocommit

REST_SECONDS = 1.0  # after a failure, and ever longer while a mirror is not built
_LONGEST_REST = 30.0
REBUILD_REST_SECONDS = 10.0  # after a rebuild that failed: another at once would only load the database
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
    may_rebuild_from: float = 0.0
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
            except _FAILURES as error:
                self._failed(charge, error)

    def _renew_together(self, due: list[_Charge]) -> list[_Charge]:
        """Returns those that need more than that."""
        places: dict[str, dict[Mirror, _Charge]] = defaultdict(dict)
        for charge in due:
            with suppress(*_FAILURES):  # `_attend` meets the same fault, and tells of it
                mirror = locate(charge.declaration, charge.database)
                places[mirror.place][mirror] = charge
        renewed = set()
        for charges in places.values():
            try:
                left = catchup.keep_fresh(list(charges), max(catchup.PEER_SECONDS, self._interval / 4))
            except _FAILURES as error:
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
        try:
            if self._once:
                catchup.follow(mirror)
            catchup.catch_up(mirror, _BATCHES, take_turn=True)
        except (NoLease, InTransaction) as refusal:  # a backlog, or another process is at it
            if isinstance(refusal, NoLease):
                charge.due = monotonic() + (0 if isinstance(refusal, catchup.Backlog) else 0.02)
            return
        except NotServed as refusal:
            trimming.shorten(mirror, _SEALS)
            if not isinstance(refusal, NotBuilt) or not self._rebuild(charge):
                raise
        self._tell(charge, "following the log")

    def _rebuild(self, charge: _Charge) -> bool:
        mirror = locate(charge.declaration, charge.database, afresh=True)
        rebuild.refuse_unfit(mirror)
        if self._rebuilding or monotonic() < charge.may_rebuild_from or not upkeep.may_rebuild(mirror):
            return False
        if rebuild_lock(mirror.store.base).held():
            raise AlreadyRunning("Another process is rebuilding it.")
        self._rebuilding = charge
        try:
            self._tell(charge, "rebuilding")
            rows = reindex(mirror, lambda done: self._between_pages())
        except _FAILURES as error:
            if not isinstance(error, AlreadyRunning | RedisAway):
                charge.may_rebuild_from = monotonic() + REBUILD_REST_SECONDS
            raise
        finally:
            self._rebuilding = None
        self._tell(charge, f"rebuilt, {rows:,} row{'s' * (rows != 1)}")
        return True

    def _between_pages(self) -> None:
        if self.stopping:
            raise _Stopped
        if not self._once:
            self._round()

    def _failed(self, charge: _Charge, error: Exception) -> None:
        if isinstance(error, Error):
            charge.database.recover()
            if charge.database.held_up(error):
                return
        topic = error.code if isinstance(error, NotServed) else type(error).__name__
        self._tell(charge, " ".join(str(error).split()), topic)
        charge.rest = min(_LONGEST_REST, 2 * charge.rest) if isinstance(error, NotBuilt) else 0
        charge.rest = max(REST_SECONDS, charge.rest)
        charge.due = monotonic() + charge.rest
