"""One review of the ledger: which tables step back, which return, and which copies go."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import inf

from msgspec.structs import asdict

from django_redis_index._logging import FAULTS, report
from django_redis_index.exceptions import NotServed
from django_redis_index.store import ledger, state
from django_redis_index.store.ledger import Receipt, Record, Summary
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.store.state import Head
from django_redis_index.sync import budget, payoff, retiring, stepping, trimming, watching
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.payoff import Step
from django_redis_index.sync.usage import Usage

#: A table stays copied for this long after `redis_filter()` has read it.
_ASKED_SECONDS = 35 * 24 * 3600.0
UNUSED = Usage()
_UNREAD = Step("resting", "unread", "nobody has read it for a day")
_OUTRANKED = Step("watched", "memory", "other tables save more for the memory")
_SEALS = 50  # per table and review


@contextmanager
def on_its_own(mirror: Mirror) -> Iterator[None]:
    """A fault with one table or one database must not keep the others from their review."""
    try:
        yield
    except NotServed:
        pass
    except FAULTS as error:
        mirror.database.recover()
        report((mirror.account, "review"), "Could not review whether %s is worth copying: %r", mirror, error)


def add_counts(own: Sequence[Mirror], turns: dict[str, float]) -> Receipt:
    """Move the counts of one account's mirrors to the ledger, and learn their states."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    used = [each for each in own if each.usage != UNUSED]
    for mirror in used:
        usage, mirror.usage = mirror.usage, Usage()
        if stepping.may_step_back(mirror.declaration):
            counts[mirror.log.feed].update(asdict(usage.of_all_requests()))
    receipt = ledger.add(own[0].account, counts, turns)
    for mirror in own:
        found = receipt.states.get(mirror.log.feed, "")
        mirror.state = found if found and stepping.may_step_back(mirror.declaration) else ""
    # A process that only writes a table would not notice by itself that the rows have gone or come back.
    if unsure := [each.store for each in used if bool(each.state) != each.store.watches]:
        state.look(unsure)
    return receipt


class Review:
    """Of the mirrors that share an account with `sample`."""

    def __init__(self, sample: Mirror, receipt: Receipt) -> None:
        self._account, self._now, self._sweeping = sample.account, receipt.time, "sweep" in receipt.turns
        self._mirrors = [each for each in mirrors.all_beside(sample) if each.account == sample.account]
        self._states = receipt.states
        stored = ledger.records(self._account)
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
            add_counts(resting, {})
            usages = self._usages()
        judged = {each: usages.get(each, UNUSED) for each in due}
        taken = {each.log.feed: {name: -n for name, n in asdict(own).items()} for each, own in judged.items()}
        ledger.add(self._account, taken, {})
        looked_at = [
            each for each in self._mirrors if self._sweeping or each in judged or self._is_named(each)
        ]
        try:
            looks = dict(zip(looked_at, state.look([each.store for each in looked_at]), strict=True))
            for mirror, heads in looks.items():
                with on_its_own(mirror):
                    self._review(mirror, heads[0], judged.get(mirror), usages.get(mirror, UNUSED))
            if self._sweeping:
                self._retire_unused(looks, self._spend_budget())
            elif self._wishes:
                self._spend_budget()
        finally:
            ledger.save(self._account, {each.log.feed: self._records[each] for each in self._changed})

    def _usages(self) -> dict[Mirror, Usage]:
        counts = ledger.counts(self._account)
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
        if not head.sound(head.live):
            if record.state == "resting":  # or no reader would ever come to rebuild it
                record.state = "watched"
            return
        if not self._agree(mirror, head):
            return
        if self._is_chosen(mirror):
            if watching.why_watched(head) == watching.STEPPED_BACK:
                self._take(mirror, Step("copied"))
            elif record.state == "resting":
                self._take(mirror, Step("watched", record.cause, "the site's code asks for it"))
        elif step := window and window.next_step(stepping.may_copy(mirror, head)):
            self._wishes.append(mirror) if step.state == "copied" else self._take(mirror, step)
        elif record.state == "copied" and payoff.is_unread(record, usage, self._now):
            self._take(mirror, _UNREAD)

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

    def _spend_budget(self) -> float:
        """Returns the bytes that are left of it."""
        chosen = set(filter(self._is_chosen, self._mirrors))
        own, elsewhere = budget.Budget(self._records, chosen, self._now), self._elsewhere()
        spent = own.spend(self._wishes, elsewhere)
        for account in spent.evicted_accounts:
            retiring.vacate(account, elsewhere[account], _OUTRANKED, self._now)
        for mirror in spent.evicted:
            with on_its_own(mirror):
                self._take(mirror, _OUTRANKED)
        for mirror in self._wishes:
            with on_its_own(mirror):
                if mirror in spent.admitted:
                    self._take(mirror, Step("copied"))
                elif self._records[mirror].cause != "memory" or self._records[mirror].rose:
                    stepping.refuse(mirror, self._records[mirror])
        for mirror, record in self._records.items():
            may_go = record.state == "copied" and mirror not in chosen
            record.copy = (mirror.store.base, mirror.layout.fingerprint) if may_go else None
        self._changed.update(self._mirrors if self._sweeping else ())
        ledger.summarize(self._account, own.summary())
        return spent.left

    def _elsewhere(self) -> dict[str, Summary]:
        """The other accounts. One that nobody has used for a day loses its optional copies."""
        found = {account: each for account, each in ledger.summaries().items() if account != self._account}
        for account, summary in found.copy().items():
            if self._now - summary.noted > payoff.UNREAD_SECONDS and summary.optional:
                retiring.vacate(account, found.pop(account), _UNREAD._replace(state="watched"), self._now)
            elif self._now - summary.noted > ledger.KEPT_SECONDS:  # as of a tenant that is gone
                ledger.summarize(account, None)
        return found

    def _retire_unused(self, looks: Mapping[Mirror, list[Head]], left: float) -> None:
        """Other code's copies are outside the budget. So where memory is short, they go far sooner."""
        old = sum(
            self._records[each].size * len(head.fingerprints.keys() - {head.fingerprint})
            for each, (head, *_) in looks.items()
        )
        waiting = any(head.fingerprints and not head.live for head, *_ in looks.values())
        is_short = (
            old > left or (left < inf and waiting) or any(r.cause == "memory" for r in self._records.values())
        )
        retiring.retire_unused(looks, budget.IDLE_SECONDS if is_short else payoff.UNREAD_SECONDS)

    def _take(self, mirror: Mirror, step: Step) -> None:
        self._changed.add(mirror)
        stepping.take(mirror, self._records[mirror], step, self._now)
