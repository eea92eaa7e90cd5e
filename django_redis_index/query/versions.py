"""The table versions that one scope has taken, each good for a moment and never beyond its lease.

They also keep the scope from the middle of a transaction: once it has read a table that has a commit, it
reads no other from Redis that lacks it.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import inf
from time import monotonic

from django.db.models import Model

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.exceptions import KeptToSQL, NoLease, NotServed
from django_redis_index.query import visibility
from django_redis_index.query.execution import leased_reads
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning.plan import Binding
from django_redis_index.store import state
from django_redis_index.store.state import Version
from django_redis_index.sync.backoff import Waiting
from django_redis_index.sync.mirror import Mirror

#: A long scope looks again this often.
HELD_SECONDS = 0.1
#: A table that another program has written within this time is taken to have more of that waiting.
OUTSIDE_WRITE_SECONDS = 5.0
_ROUTE_SECONDS = 600.0
#: Of more tables than this, a route's look takes only those that one in so many of its scopes reads.
_FEW_TABLES, _ONE_IN = 32, 8


@dataclass
class TablesByRoute:
    """What the scopes of one name have read, and when. One trip fetches the versions of all that."""

    by_place: dict[str, dict[Mirror, float]] = field(default_factory=dict)
    by_alias: dict[str, Mirror] = field(default_factory=dict)  # any one of them
    scopes: int = 0
    scopes_reading: Counter[Mirror] = field(default_factory=Counter)

    def usual(self, place: str, now: float) -> list[Mirror]:
        read = self.by_place.get(place, {})
        for mirror in [each for each, time in read.copy().items() if now - time > _ROUTE_SECONDS]:
            read.pop(mirror, None)
            self.scopes_reading.pop(mirror, None)
        least = self.scopes / _ONE_IN * (len(read) > _FEW_TABLES)
        return [each for each in read.copy() if self.scopes_reading[each] >= least]


@owned
@lru_cache(maxsize=1024)
def _tables_of(name: Hashable) -> TablesByRoute:
    return TablesByRoute()


class Versions:
    def __init__(self, name: Callable[[], Hashable]) -> None:
        self._name = name
        #: Until when each is good. Those of one database are all from one look, so they can be compared.
        self._held: dict[Mirror, tuple[float, Version]] = {}
        self._refused: dict[Mirror, tuple[float, NotServed]] = {}
        self._news: dict[Mirror, Version] = {}  # those of the latest look that have had news lately
        self._noted: set[Mirror] = set()  # all that the scope has read
        self._counted_in: TablesByRoute | None = None
        self._usual: dict[tuple[Hashable, str], list[Mirror]] = {}
        #: The tables that SQL has answered for, and whether that was because they were catching up.
        self._by_sql: dict[Mirror, bool] = {}

    def clear(self) -> None:
        self._held, self._refused, self._usual = {}, {}, {}

    def of(self, mirrors: Sequence[Mirror], *, afresh: bool = False) -> list[bytes]:
        """Raises NotServed unless each has a lease, and every commit that the scope has seen in others.

        Take them before the answer: if a write comes in between, they are already old and never match again.
        """
        now = monotonic()
        if not self._noted.issuperset(mirrors):
            self._note(mirrors, now)
        found = None if afresh else self._current(mirrors, now)
        if found is None:
            found = self._fetch(mirrors, now)
        if (self._news or self._by_sql) and not self._are_consistent(mirrors, found):
            found = self._renew_together(mirrors, found)
        return [each.text for each in found]

    def prefetch(self, sample: Mirror) -> Steps[None]:
        """Look at the tables that such scopes read on this one's database. It can share its round trip."""
        asked = monotonic()
        mirrors = list(dict.fromkeys([sample, *self.route_mirrors(sample, asked)]))
        stores = [each.store for each in mirrors]
        found = self._hold(mirrors, state.versions_in((yield state.version_calls(stores)), stores), asked)
        if aging := _aging(found):
            yield partial(leased_reads.renew, aging, False, asked, aging=True)

    def needs_check(self, mirrors: Sequence[Mirror]) -> bool:
        """Notes a read that needs no versions of its own. Returns whether it needs `of()` all the same."""
        now = monotonic()
        if not self._noted.issuperset(mirrors):
            self._note(mirrors, now)
        if len(self._noted) < 2:
            return False
        found = self._current(mirrors, now)
        return found is None or not self._are_consistent(mirrors, found)

    def confirm(self, binding: Binding) -> bool:
        """Whether the indexes have answered under the versions that we hold. If not, we drop them all."""
        for mirror, stamp in binding.stamps or ():
            if mirror not in self._held or stamp not in self._held[mirror][1].text:
                self._held = {}
                return False
        return True

    def news_counts(self, mirrors: Sequence[Mirror]) -> list[int]:
        """How often each has had news. Call it right after `of()`."""
        return [self._held[each][1].notes if each in self._held else -1 for each in mirrors]

    def note_sql(self, mirrors: Sequence[Mirror], *, just_now: bool, catching_up: bool = False) -> None:
        """SQL has given an answer about these tables, which may be newer than any version."""
        self._noted.update(mirrors)
        self._by_sql |= {each: catching_up or self._by_sql.get(each, False) for each in mirrors}
        if just_now:
            self._held = {}

    def catch_up(self, alias: str) -> None:
        """Get leases for the tables that such scopes read, which a transaction could not."""
        if (sample := _tables_of(self._name()).by_alias.get(alias)) is None:
            return
        with suppress(NotServed):
            for mirror in self.route_mirrors(visibility.readable(sample.declaration, alias), monotonic()):
                with suppress(NoLease):
                    is_left_alone = mirror.lease.paused() or mirror.state == "resting"
                    if not (is_left_alone or self._current([mirror], monotonic())):
                        self._fetch([mirror], monotonic())

    def _current(self, mirrors: Sequence[Mirror], now: float) -> list[Version] | None:
        found = []
        for mirror in mirrors:
            until, version = self._held.get(mirror, (0, None))
            if version and now < until and not mirror.lease.void_pending:
                found.append(version)
            elif mirror in self._refused and now < self._refused[mirror][0]:
                raise copy(self._refused[mirror][1])
            else:
                return None
        return found

    def _note(self, mirrors: Sequence[Mirror], now: float) -> None:
        tables = _tables_of(self._name())
        tables.scopes += tables is not self._counted_in  # a request's name changes once its URL is resolved
        self._counted_in = tables
        for mirror in mirrors:
            tables.scopes_reading[mirror] += mirror not in self._noted
            tables.by_place.setdefault(mirror.place, {})[mirror] = now
            tables.by_alias[mirror.alias] = mirror
        self._noted.update(mirrors)

    def route_mirrors(self, sample: Mirror, now: float) -> list[Mirror]:
        """The tables that this scope and its kind read, on the sample's database."""
        name, place = key = self._name(), sample.place
        if (usual := self._usual.get(key)) is None:
            usual = self._usual[key] = _tables_of(name).usual(place, now)
        return [*usual, *(each for each in self._noted.copy() if each.place == place)]

    def _fetch(self, needed: Sequence[Mirror], now: float) -> list[Version]:
        for mirror in needed:
            if mirror.lease.void_pending:
                mirror.lease.void()
        wanted, renewed = list(dict.fromkeys([*needed, *self.route_mirrors(needed[0], now)])), set()
        while True:
            asked = monotonic()
            found = self._hold(wanted, state.versions([each.store for each in wanted]), asked)
            if (lapsed := next((each for each in needed if each not in found), None)) is None:
                break
            refusal = (
                NoLease("Writes keep voiding the lease.")
                if lapsed in renewed
                else leased_reads.renew(lapsed, False, asked)
            )
            if refusal:
                raise self._refuse(lapsed, refusal)
            renewed.add(lapsed)
        if aging := _aging(found):
            leased_reads.renew(aging, False, asked, aging=True)
        return [found[each] for each in needed]

    def _refuse(self, mirror: Mirror, refusal: NotServed) -> NotServed:
        self._held.pop(mirror, None)
        self._refused[mirror] = monotonic() + HELD_SECONDS, copy(refusal)
        return refusal

    def _hold(
        self, mirrors: Sequence[Mirror], looked: Sequence[Version], asked: float
    ) -> dict[Mirror, Version]:
        """Returns the versions that have a lease."""
        max_lag, found, held, news = conf.settings().max_lag, {}, {}, {}
        for mirror, version in zip(mirrors, looked, strict=True):
            mirror.last_reads[mirror] = asked
            if version.lease_age < max_lag:
                found[mirror] = version
                held[mirror] = asked + min(HELD_SECONDS, max_lag - version.lease_age), version
            else:
                mirror.lease.looked = -inf  # so that the next renewal takes it along
                if isinstance(reason := mirror.lease.paused(), Waiting):  # or each read would look again
                    self._refused[mirror] = asked + HELD_SECONDS, reason
            if version.news_age < max_lag or version.outside_write_age < OUTSIDE_WRITE_SECONDS:
                news[mirror] = version
        place = mirrors[0].place
        self._news = {each: own for each, own in self._news.items() if each.place != place} | news
        self._held = {each: own for each, own in self._held.copy().items() if each.place != place} | held
        return found

    def _lagging(self, mirrors: Sequence[Mirror], versions: Sequence[Version]) -> Mirror | None:
        """One that may lack a commit which the scope has seen, or is about to see, in another table."""
        for other, theirs in self._news.items():
            for mirror, version in zip(mirrors, versions, strict=True) if other in self._noted else ():
                if mirror is not other and mirror.place == other.place and not version.has_news_of(theirs):
                    return mirror
        return None

    def _are_consistent(self, mirrors: Sequence[Mirror], versions: Sequence[Version]) -> bool:
        """Raises NotServed where only SQL is likely to have what SQL has shown of a linked table."""
        for other, catching_up in self._by_sql.copy().items():
            for mirror in mirrors if catching_up or self._has_outside_writes(other) else ():
                linked = _are_linked(mirror.declaration.model, other.declaration.model)
                if linked and (catching_up or self._has_outside_writes(mirror)):
                    label = other.declaration.label
                    raise KeptToSQL(f"SQL has answered for {label}, which may be ahead of this table.")
        return self._lagging(mirrors, versions) is None

    def _has_outside_writes(self, mirror: Mirror) -> bool:
        if mirror.state == "resting":  # nobody polls its log, so it may have
            return True
        return mirror in self._news and self._news[mirror].outside_write_age < OUTSIDE_WRITE_SECONDS

    def _renew_together(self, mirrors: Sequence[Mirror], versions: Sequence[Version]) -> list[Version]:
        """One poll for all the tables that such scopes read, so that none is ahead of another."""
        lagging, now = self._lagging(mirrors, versions) or mirrors[0], monotonic()
        for each in self.route_mirrors(lagging, now):
            each.lease.lags, each.lease.looked = True, -inf
        if refusal := leased_reads.renew(lagging, False, now):
            raise self._refuse(lagging, refusal)
        found = self._fetch(mirrors, now)
        if late := self._lagging(mirrors, found):
            raise self._refuse(late, NoLease("Another table that this scope has read keeps getting ahead."))
        return found


def _aging(found: Mapping[Mirror, Version]) -> Mirror | None:
    """The one whose lease is mostly spent, if it is for this caller to renew it."""
    oldest = max(found, key=lambda each: found[each].lease_age, default=None)
    spent = oldest and found[oldest].lease_age > conf.settings().max_lag * 3 / 4
    return oldest if oldest and spent and oldest.lease.take_renewal() else None


@lru_cache(maxsize=4096)
def _are_linked(first: type[Model], second: type[Model]) -> bool:
    """Whether one has a foreign key to the other."""
    return first is not second and any(
        field.related_model and field.related_model._meta.concrete_model is target
        for model, target in ((first, second), (second, first))
        for field in model._meta.concrete_fields
    )
