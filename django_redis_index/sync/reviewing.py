"""Each process hands in its counts, and one reviews them for all: which tables step back, and which return.

The ledger has the outcome, and every process learns it when it next hands in.
"""

from asyncio import _get_running_loop
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from django.db import connections
from msgspec.structs import asdict

from django_redis_index import conf
from django_redis_index._logging import FAULTS, report
from django_redis_index._process import owned
from django_redis_index.exceptions import NotServed
from django_redis_index.store import ledger, state
from django_redis_index.store.ledger import Receipt, Record
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.store.state import Head
from django_redis_index.sync import budget, payoff, retiring, stepping, trimming, watching
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.payoff import Step
from django_redis_index.sync.usage import Usage

#: Between two hand-ins of a process. Where no response ends, as in a task, a read or a write does one later.
HAND_IN_SECONDS, OVERDUE_SECONDS = 5.0, 10.0
#: Between two reviews of every table, also of those that nobody has used.
SWEEP_SECONDS = 300.0
#: A table stays copied for this long after `redis_filter()` has read it.
_ASKED_SECONDS = 35 * 24 * 3600.0
_UNUSED = Usage()
_SEALS = 50  # per table and review


class Clock:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.started = self.handed_in = monotonic()


clock = owned(Clock())


def if_due(*, as_worker: bool = False, **kwargs: object) -> None:
    """For a moment at which nobody waits, as after a response."""
    if monotonic() - clock.handed_in >= HAND_IN_SECONDS:
        hand_in(as_worker=as_worker)
    stepping.go_on()


def if_overdue() -> None:
    if monotonic() - clock.handed_in >= OVERDUE_SECONDS and not _get_running_loop():
        if_due()


def hand_in(*, as_worker: bool = False, at_once: bool = False) -> None:
    """The worker does so even where it has used nothing. `at_once` waits for no turn."""
    clock.handed_in = now = monotonic()
    places: dict[str, list[Mirror]] = defaultdict(list)
    for mirror in mirrors.located():
        if mirror.alias in connections.settings:  # a tenant's may come and go
            places[mirror.place].append(mirror)
    # A process that is about to end, as most commands are, leaves the review to others.
    turns = {"review": payoff.WINDOW_SECONDS, "sweep": SWEEP_SECONDS} if not at_once else {"sweep": 0.0}
    settled = at_once or now - clock.started >= payoff.WINDOW_SECONDS
    reviews = settled and (as_worker or conf.settings().auto_rebuild_rows > 0)
    for own in places.values() if conf.settings().enabled else ():
        if not as_worker and all(each.usage == _UNUSED for each in own):
            continue
        with _on_its_own(own[0]):
            sample = _current(own) if reviews else None
            receipt = _add(own, turns if sample else {})
            if sample and receipt.turns:
                Review(sample, receipt).run()
                _add(own, {})


@contextmanager
def _on_its_own(mirror: Mirror) -> Iterator[None]:
    """A fault with one table or one database must not keep the others from their review."""
    try:
        yield
    except NotServed:
        pass
    except FAULTS as error:
        mirror.database.recover()
        report((mirror.place, "review"), "Could not review whether %s is worth copying: %r", mirror, error)


def _current(own: Sequence[Mirror]) -> Mirror | None:
    """One that the connection would find now. It may have moved to another tenant."""
    database = own[0].database
    return mirrors.known_among(own, database) if database.sees_only_commits() else None


def _add(own: Sequence[Mirror], turns: dict[str, float]) -> Receipt:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    used = [each for each in own if each.usage != _UNUSED]
    for mirror in used:
        usage, mirror.usage = mirror.usage, Usage()
        if stepping.may_step_back(mirror.declaration):
            counts[mirror.log.feed].update(asdict(usage))
    receipt = ledger.add(own[0].place, counts, turns)
    for mirror in own:
        found = receipt.states.get(mirror.log.feed, "")
        mirror.state = found if found and stepping.may_step_back(mirror.declaration) else ""
    # A process that only writes a table would not notice by itself that the rows have gone or come back.
    if unsure := [each.store for each in used if bool(each.state) != each.store.watches]:
        state.look(unsure)
    return receipt


class Review:
    """Of the mirrors that share a log with `sample`."""

    def __init__(self, sample: Mirror, receipt: Receipt) -> None:
        self._place, self._now, self._sweeping = sample.place, receipt.time, "sweep" in receipt.turns
        self._mirrors, self._states = mirrors.all_beside(sample), receipt.states
        stored = ledger.records(self._place)
        self._records = {
            each: stored.get(each.log.feed) or Record(self._now - payoff.WINDOW_SECONDS, self._now)
            for each in self._mirrors
        }
        self._changed = {each for each in self._mirrors if each.log.feed not in stored}
        self._wishes: list[Mirror] = []

    def run(self) -> None:
        usages = self._usages()
        due = [each for each in usages if payoff.is_due(self._records[each], usages[each], self._now)]
        # Only the log tells what other programs have written to a table that nobody polls.
        visited = self._mirrors if self._sweeping else due
        if resting := [each for each in visited if self._records[each].state == "resting"]:
            trimming.shorten_all(resting, _SEALS)
            _add(resting, {})
            usages = self._usages()
        judged = {each: usages.get(each, _UNUSED) for each in due}
        taken = {each.log.feed: {name: -n for name, n in asdict(own).items()} for each, own in judged.items()}
        ledger.add(self._place, taken, {})
        looked_at = [
            each for each in self._mirrors if self._sweeping or each in judged or self._is_named(each)
        ]
        try:
            looks = dict(zip(looked_at, state.look([each.store for each in looked_at]), strict=True))
            for mirror, heads in looks.items():
                with _on_its_own(mirror):
                    self._review(mirror, heads[0], judged.get(mirror), usages.get(mirror, _UNUSED))
            if self._sweeping:
                retiring.retire_unused(looks)
            if self._sweeping or self._wishes:
                self._spend_budget()
        finally:
            ledger.save(self._place, {each.log.feed: self._records[each] for each in self._changed})

    def _usages(self) -> dict[Mirror, Usage]:
        counts = ledger.counts(self._place)
        return {
            each: Usage(*(counts[each.log.feed][name] for name in Usage.__struct_fields__))
            for each in self._mirrors
            if each.log.feed in counts
        }

    def _is_named(self, mirror: Mirror) -> bool:
        """Whether it had stepped back, and this code has chosen it."""
        return mirror.log.feed in self._states and not stepping.may_step_back(mirror.declaration)

    def _is_chosen(self, mirror: Mirror) -> bool:
        asked = self._records[mirror].asked
        return not stepping.may_step_back(mirror.declaration) or 0 < asked > self._now - _ASKED_SECONDS

    def _review(self, mirror: Mirror, head: Head, judged: Usage | None, usage: Usage) -> None:
        record = self._records[mirror]
        self._changed.add(mirror)
        window = None if judged is None else payoff.Window(record, judged, self._now)
        if not head.sound(head.live) or not self._agree(mirror, head):
            return
        if self._is_chosen(mirror):
            if watching.why_watched(head) == watching.STEPPED_BACK:
                self._take(mirror, Step("copied"))
            elif record.state == "resting":
                self._take(mirror, Step("watched", record.cause, "the site's code asks for it"))
        elif step := window and window.next_step(stepping.may_copy(mirror, head)):
            self._wishes.append(mirror) if step.state == "copied" else self._take(mirror, step)
        elif record.state == "copied" and payoff.is_unread(record, usage, self._now):
            self._take(mirror, Step("resting", "unread", "nobody has read it for a day"))

    def _agree(self, mirror: Mirror, head: Head) -> bool:
        """The head knows best whether Redis has the rows. Returns False while a copy is on its way."""
        record, why = self._records[mirror], watching.why_watched(head)
        if head.next:
            if head.live and head.live.watches and not rebuild_lock(mirror.store.base).held():
                stepping.resume(mirror)
            return False
        if not mirror.store.watches:
            record.state, record.cause, record.why = "copied", "", ""
        elif record.state == "copied" and why == watching.STEPPED_BACK:
            payoff.take(record, Step("watched", "cost", "copying it had not paid"), self._now)
        elif record.state == "copied" and why == watching.NO_ROOM:
            payoff.take(record, Step("watched", "memory", "Redis has no room for its rows"), self._now)
        elif record.state == "copied":
            record.state = "watched"
        return True

    def _spend_budget(self) -> None:
        chosen = set(filter(self._is_chosen, self._mirrors))
        admitted, evicted = budget.spend(self._records, chosen, self._wishes, self._now, 3 * SWEEP_SECONDS)
        self._changed.update(self._mirrors if self._sweeping else ())
        for mirror in evicted:
            with _on_its_own(mirror):
                self._take(mirror, Step("watched", "memory", "other tables save more for the memory"))
        for mirror in admitted:
            with _on_its_own(mirror):
                self._take(mirror, Step("copied"))

    def _take(self, mirror: Mirror, step: Step) -> None:
        self._changed.add(mirror)
        stepping.take(mirror, self._records[mirror], step, self._now)
