"""Judges whether copying or watching a table pays. Savings and costs are counted in simple statements.

The costs follow from counts that are the same in every state, so a step does not undo its own reason.
"""

from typing import NamedTuple

from django_redis_index import conf
from django_redis_index.store.ledger import Cause, Record, State
from django_redis_index.sync.usage import Usage

#: Counts are judged once they span this long and amount to so much, or else once they span the longer time.
WINDOW_SECONDS, EVIDENCE, LONGEST_WINDOW = 20.0, 100, 600.0
#: So many judgements in a row make a step back, and a step up.
BACK_AFTER, UP_AFTER = 3, 2
#: A copy that nobody has read for this long leaves Redis.
UNREAD_SECONDS = 24 * 3600.0
#: The wait before a step up. It grows each time that one is undone within the longest.
FIRST_WAIT, LONGEST_WAIT = 60.0, 4 * 3600.0
#: A step up must save this many times what it will cost.
_MARGIN = 2
#: A loss that is smaller than this is no reason for a step back.
_SMALL_LOSS = 20
# Measured on PostgreSQL: a catch-up of its own, a share in one that renews all, and a row that is replayed.
_CATCH_UP, _REPLAY, _ROW = 5, 2, 0.05


class Step(NamedTuple):
    state: State
    cause: Cause = ""
    why: str = ""


def is_due(record: Record, usage: Usage, now: float) -> bool:
    """Whether there is enough to judge by."""
    if record.state != "copied" and (usage.asked or (record.cause == "unread" and usage.reads)):
        return True
    if record.state == "resting" and usage.followed:
        return True
    seen, seconds = usage.reads + usage.followed + usage.writes + usage.rows * _ROW, now - record.opened
    return seconds >= (WINDOW_SECONDS if seen >= EVIDENCE else LONGEST_WINDOW) and (seen or usage.asked) > 0


def is_unread(record: Record, pending: Usage, now: float) -> bool:
    return now - record.read > UNREAD_SECONDS and not (pending.reads or pending.followed or pending.asked)


class Window:
    """One table's counts over a stretch of time. Making it brings the record's estimates up to date."""

    def __init__(self, record: Record, usage: Usage, now: float) -> None:
        self._record, self._usage, self._now = record, usage, now
        self._seconds, record.opened = max(1.0, now - record.opened), now
        if usage.missed:  # a few reads say less than many
            share = usage.missed / (usage.missed + 10)
            record.price += share * (usage.missed_weight / usage.missed - record.price)
        record.read = now if usage.reads or usage.followed else record.read
        record.asked = now if usage.asked else record.asked
        renewals = min(usage.writes, usage.reads, self._seconds / conf.settings().max_lag)
        self._watch_cost = renewals * _REPLAY
        self._copy_cost = (
            usage.named_writes
            + min(usage.blind_writes, usage.reads) * _CATCH_UP
            + usage.rows * _ROW
            + renewals * _REPLAY
        )
        # While a table rests, nobody finds out which of its reads the indexes could answer.
        by_indexes = usage.missed if record.state == "resting" else usage.indexed + usage.wanted
        self._copy_saves = by_indexes * record.price
        record.worth += ((self._copy_saves - self._copy_cost) / self._seconds - record.worth) / 4

    def next_step(self, may_copy: bool) -> Step | None:
        """It moves the record's streak, and gives a step once that is long enough."""
        record = self._record
        copying_pays = may_copy and self._copy_saves > _MARGIN * self._copy_cost
        if back := self._step_back(copying_pays):
            record.streak = min(record.streak, 0) - 1
            return back if -record.streak >= BACK_AFTER else None
        up = self._step_up(copying_pays)
        record.streak = max(record.streak, 0) + 1 if up else 0
        at_once = record.cause == "unread" or (record.state == "resting" and self._usage.followed)
        has_waited = record.rose or self._now - record.since >= record.wait
        return up if at_once or (record.streak >= UP_AFTER and has_waited) else None

    def _step_back(self, copying_pays: bool) -> Step | None:
        record, usage = self._record, self._usage
        if record.state == "copied" and self._copy_cost - self._copy_saves >= _SMALL_LOSS:
            figures = self._figures("copying", self._copy_cost, self._copy_saves)
            return Step("watched" if usage.reads or usage.followed else "resting", "cost", figures)
        saved = usage.cached * record.price
        loses = usage.writes >= _SMALL_LOSS and saved <= self._watch_cost and not usage.followed
        if record.state == "watched" and loses and not copying_pays:
            cause: Cause = "cost" if record.cause == "unread" else record.cause
            return Step("resting", cause, self._figures("watching", self._watch_cost, saved))
        return None

    def _step_up(self, copying_pays: bool) -> Step | None:
        record, usage = self._record, self._usage
        if copying_pays and (record.state == "watched" or record.cause == "unread"):
            return Step("copied")
        watching_pays = (usage.reads - usage.writes) * record.price > _MARGIN * self._watch_cost
        if record.state == "resting" and (usage.followed or watching_pays or copying_pays):
            return Step("watched", record.cause, "reads want it again, and a copy has yet to pay")
        return None

    def _figures(self, doing: str, cost: float, saved: float) -> str:
        usage = self._usage
        if not usage.reads:
            return f"it had about {usage.writes:,} writes and no read in {self._seconds:,.0f} s"
        return (
            f"{doing} it cost about {cost:,.0f} statements and saved {saved:,.0f}, "
            f"in {self._seconds:,.0f} s with about {usage.writes:,} writes and {usage.reads:,} reads"
        )


def take(record: Record, step: Step, now: float) -> None:
    """Note a step in the record."""
    order = ("resting", "watched", "copied")
    rises = order.index(step.state) > order.index(record.state)
    if not rises and now - record.since > LONGEST_WAIT:
        record.wait = FIRST_WAIT
    elif not rises:
        record.wait = min(LONGEST_WAIT, max(FIRST_WAIT, record.wait * (4 if record.rose else 1)))
    record.state, record.cause, record.why = step
    record.since, record.streak, record.rose = now, 0, rises
