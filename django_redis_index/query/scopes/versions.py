"""The table versions that one scope has taken, each good for a moment and never beyond its lease."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from time import monotonic

from django_redis_index import conf
from django_redis_index.exceptions import NoLease, NotServed
from django_redis_index.query.execution import asking
from django_redis_index.store import state
from django_redis_index.sync.mirror import Mirror

#: A long scope looks again this often.
HELD_SECONDS = 0.1
_HABIT_SECONDS = 600.0


@dataclass
class _Habits:
    """What the scopes of one name have read, and when. One trip fetches the versions of all that."""

    by_place: dict[str, dict[Mirror, float]] = field(default_factory=dict)
    by_alias: dict[str, Mirror] = field(default_factory=dict)  # any one of them


@lru_cache(maxsize=1024)
def _habits_of(name: Hashable) -> _Habits:
    return _Habits()


def forget() -> None:
    _habits_of.cache_clear()


class Versions:
    def __init__(self, name: Callable[[], Hashable]) -> None:
        self._name = name
        #: Until when, and the version or why there is none.
        self._held: dict[Mirror, tuple[float, bytes | NotServed]] = {}
        self._noted: set[Mirror] = set()

    def forget(self) -> None:
        self._held = {}

    def of(self, mirrors: Sequence[Mirror], *, afresh: bool = False) -> list[bytes]:
        """Raises NotServed unless each has a lease. Take them before the answer that they vouch for."""
        now, found = monotonic(), []
        if not self._noted.issuperset(mirrors):
            self._note(mirrors, now)
        for mirror in mirrors:
            until, version = self._held.get(mirror, (0, b""))
            if now >= until or afresh or mirror.lease.owes_void:
                return self._fetch(mirrors, [] if afresh else self._usual(mirrors[0], now))
            if not isinstance(version, bytes):
                raise copy(version)
            found.append(version)
        return found

    def catch_up(self, alias: str) -> None:
        """Get leases for the tables that such scopes read, which a transaction could not."""
        if (sample := _habits_of(self._name()).by_alias.get(alias)) is None:
            return
        with suppress(NotServed):
            usual = self._usual(asking.readable(sample.declaration, alias), monotonic())
            for mirror in usual:
                if monotonic() >= self._held.get(mirror, (0,))[0] and not mirror.lease.resting():
                    with suppress(NoLease):
                        self._fetch([mirror], usual)

    def _note(self, mirrors: Sequence[Mirror], now: float) -> None:
        habits = _habits_of(self._name())
        for mirror in mirrors:
            habits.by_place.setdefault(mirror.place, {})[mirror] = now
            habits.by_alias[mirror.alias] = mirror
        self._noted.update(mirrors)

    def _usual(self, sample: Mirror, now: float) -> list[Mirror]:
        usual = _habits_of(self._name()).by_place.get(sample.place, {})
        for mirror in [each for each, read in usual.copy().items() if now - read > _HABIT_SECONDS]:
            usual.pop(mirror, None)
        return list(usual.copy())

    def _fetch(self, needed: Sequence[Mirror], usual: Sequence[Mirror]) -> list[bytes]:
        for mirror in needed:
            if mirror.lease.owes_void:
                mirror.lease.void()
        wanted, renewed = list(dict.fromkeys([*needed, *usual])), set()
        while True:
            asked = monotonic()
            found = self._look(wanted, asked)
            if (lapsed := next((each for each in needed if each not in found), None)) is None:
                break
            refusal = (
                NoLease("Writes keep voiding the lease.")
                if lapsed in renewed
                else asking.renew(lapsed, False, asked)
            )
            if refusal:
                self._held[lapsed] = monotonic() + HELD_SECONDS, copy(refusal)
                raise refusal
            renewed.add(lapsed)
        oldest = max(found, key=lambda each: found[each].lease_age)
        if found[oldest].lease_age > conf.settings().max_lag * 3 / 4 and oldest.lease.take_renewal():
            asking.renew(oldest, False, asked, aging=True)
        return [found[each].text for each in needed]

    def _look(self, mirrors: Sequence[Mirror], asked: float) -> dict[Mirror, state.Version]:
        max_lag, found, held = conf.settings().max_lag, {}, self._held
        for mirror, version in zip(mirrors, state.versions([each.store for each in mirrors]), strict=True):
            mirror.neighbours[mirror] = asked
            if version and version.lease_age < max_lag:
                found[mirror] = version
                held[mirror] = asked + min(HELD_SECONDS, max_lag - version.lease_age), version.text
            else:
                mirror.lease.looked = -inf  # so that the next renewal takes it along
                if isinstance(held.get(mirror, (0, None))[1], bytes):
                    held.pop(mirror, None)
        return found
