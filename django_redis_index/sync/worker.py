"""The optional worker: the upkeep that readers and writers do on the side, without their limits."""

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
from django_redis_index.sync import catchup, rebuild, trimming, upkeep
from django_redis_index.sync.mirror import locate
from django_redis_index.sync.rebuild import AlreadyRunning, reindex, require_autocommit

REST_SECONDS = 1.0  # after a failure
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


class Worker:
    """`say` is told each change of a mirror's state, once."""

    def __init__(self, chosen: Sequence[tuple[Declaration, Database]], say: Callable[[str], object]) -> None:
        for _, database in chosen:
            require_autocommit(database, "redis_index_worker")
        self._charges = [_Charge(*each) for each in chosen]
        self._say = say
        self._rebuilding: _Charge | None = None
        self._once = False
        # Renewed this often, a lease is never half spent, which is when readers would step in.
        self._interval = min(1.0, conf.settings().max_lag / 4)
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

    def _round(self) -> None:
        for charge in self._charges:
            if self.stopping:
                raise _Stopped
            if charge is not self._rebuilding and monotonic() >= charge.due:
                charge.due = monotonic() + self._interval
                try:
                    self._attend(charge)
                except _FAILURES as error:
                    self._failed(charge, error)

    def _tell(self, charge: _Charge, news: str, topic: str = "") -> None:
        if charge.news != (topic or news):
            charge.news = topic or news
            self._say(f"{charge.declaration.label}: {news}")

    def _attend(self, charge: _Charge) -> None:
        mirror = locate(charge.declaration, charge.database)
        try:
            if self._once:
                catchup.follow(mirror)
            catchup.catch_up(mirror, _BATCHES, take_turn=True)
        except (NoLease, InTransaction) as refusal:  # a backlog, or another process is at it
            charge.due = monotonic() + (0.02 if isinstance(refusal, NoLease) else self._interval)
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
        charge.due = monotonic() + REST_SECONDS
        topic = error.code if isinstance(error, NotServed) else type(error).__name__
        self._tell(charge, " ".join(str(error).split()), topic)
