"""What this process knows of one mirror's lease. The lease itself is in Redis, and every read checks it."""

from copy import copy
from math import inf
from time import monotonic

from django_redis_index import _context, conf
from django_redis_index.exceptions import NotServed
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import Store

#: For this long after Redis has accepted a lease, reads skip the checks of its age and of Redis's `run_id`.
CHECKED_SECONDS = 0.05
_RENEWAL_INTERVAL = 0.02
_BUSY_SECONDS = 15.0
PAUSE_SECONDS = 2.0  # after finding that only an operator can help


class TimeBudget:
    """A mirror's upkeep may take a fifth of a process's time. Beyond that, SQL is the cheaper way."""

    SHARE, BURST = 0.2, 0.5

    def __init__(self) -> None:
        self.paid_until = 0.0

    def spent(self) -> bool:
        return self.paid_until - monotonic() > self.BURST / self.SHARE

    def charge(self, since: float) -> None:
        self.paid_until = max(self.paid_until, since) + (monotonic() - since) / self.SHARE


class Lease:
    def __init__(self, store: Store) -> None:
        self._store = store
        #: A write of this process did not reach Redis. Our next read voids the lease first.
        self.void_pending = False
        self.renewed = 0.0  # when a reader of this process began the last renewal that succeeded
        self.looked = -inf  # when this process last saw whether it needs renewing
        #: A scope has found it behind another table. The next renewal takes it along, however fresh it is.
        self.lags = False
        #: Until this time its table is taken to change often, so that its lease cannot just be extended.
        self.busy_until = 0.0
        self.budget = TimeBudget()
        self._unsealed_since = inf
        self._checked: dict[int, tuple[float, Generation, bytes]] = {}
        self._next_renewal = 0.0
        self._paused: tuple[float, NotServed] | None = None

    def recently_checked(self, generation: Generation, now: float) -> bytes:
        """What spares a read script those checks, if anything does."""
        until, checked, proof = self._checked.get(generation.partition, (0, None, b""))
        return (
            proof if now < until and checked is generation and _context.current().fresh_since is None else b""
        )

    def longest_age(self, now: float) -> bytes:
        """What a read script judges the lease by otherwise."""
        since, max_lag = _context.current().fresh_since, conf.settings().max_lag
        return b"%d " % (1e6 * (max_lag if since is None else min(max_lag, now - since)))

    def accepted(self, generation: Generation, lease: bytes, asked: float) -> None:
        """Redis has checked a lease of which a quarter was left, so it outlives our trust in it."""
        max_lag = conf.settings().max_lag
        until = asked + min(CHECKED_SECONDS, max_lag / 4)
        self._checked[generation.partition] = until, generation, b"%d %b" % (1e6 * max_lag, lease)

    def take_renewal(self) -> bool:
        """Whether it is for this caller to renew a lease that is mostly spent."""
        if _context.current().fresh_since is not None or monotonic() < self._next_renewal:
            return False
        self._next_renewal = monotonic() + _RENEWAL_INTERVAL
        return True

    def note_change(self) -> None:
        self.busy_until = monotonic() + _BUSY_SECONDS

    def unsealed_for(self, any_left: bool) -> float:
        """For how long this process has seen changes that wait to be sealed."""
        self._unsealed_since = min(self._unsealed_since, monotonic()) if any_left else inf
        return monotonic() - self._unsealed_since

    def void(self, *, holder: str = "", seconds: float = 0) -> bool:
        """Returns whether Redis has a mirror of this model. If Redis is away, the void stays pending."""
        self.void_pending = False
        try:
            return self._store.void(holder=holder, seconds=seconds) > 0
        except BaseException:
            self.void_pending = True
            raise

    def pause(self, reason: NotServed | None) -> None:
        """Have readers leave renewals alone for a while, and give this reason. None ends the pause."""
        self._paused = (monotonic() + PAUSE_SECONDS, copy(reason)) if reason else None

    def was_paused(self) -> bool:
        """Whether the last attempt ended in a pause, even one that is over."""
        return self._paused is not None

    def paused(self) -> NotServed | None:
        paused = self._paused
        return copy(paused[1]) if paused and monotonic() < paused[0] else None
