"""When each process hands in its counts, and takes the turn to review them for all.

The ledger has the outcome, and every process learns it when it next hands in.
"""

from asyncio import _get_running_loop
from collections import defaultdict
from collections.abc import Sequence
from time import monotonic

from django.db import connections

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync import payoff, stepping
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.review import UNUSED, Review, add_counts, on_its_own

#: Between two hand-ins of a process. Where no response ends, as in a task, a read or a write does one later.
HAND_IN_SECONDS, OVERDUE_SECONDS = 5.0, 5.0
#: Between two reviews of every table, also of those that nobody has used.
SWEEP_SECONDS = 300.0


class Clock:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.started = self.handed_in = self.found_due = monotonic()


clock = owned(Clock())


def if_due(*, as_worker: bool = False, **kwargs: object) -> None:
    """For a moment at which nobody waits, as after a response."""
    if monotonic() - clock.handed_in >= HAND_IN_SECONDS:
        hand_in(as_worker=as_worker)
    stepping.go_on()


def if_overdue() -> None:
    """For the middle of a read or a write. In a request, the response comes first and takes the work."""
    if (now := monotonic()) - clock.handed_in < HAND_IN_SECONDS:
        return
    if clock.found_due <= clock.handed_in:
        clock.found_due = now
    elif now - clock.found_due >= OVERDUE_SECONDS and not _get_running_loop():
        if_due()


def hand_in(*, as_worker: bool = False, at_once: bool = False) -> None:
    """The worker does so even where it has used nothing. `at_once` waits for no turn."""
    clock.handed_in = now = monotonic()
    accounts: dict[str, list[Mirror]] = defaultdict(list)
    for mirror in mirrors.located():
        if mirror.alias in connections.settings:  # a tenant's may come and go
            accounts[mirror.account].append(mirror)
    # A process that is about to end, as most commands are, leaves the review to others.
    turns = {"review": payoff.WINDOW_SECONDS, "sweep": SWEEP_SECONDS} if not at_once else {"sweep": 0.0}
    settled = at_once or now - clock.started >= payoff.WINDOW_SECONDS
    reviews = settled and (as_worker or conf.settings().auto_rebuild_rows > 0)
    for own in accounts.values() if conf.settings().enabled else ():
        if not as_worker and all(each.usage == UNUSED for each in own):
            continue
        with on_its_own(own[0]):
            sample = _current(own) if reviews else None
            receipt = add_counts(own, turns if sample else {})
            if sample and receipt.turns:
                Review(sample, receipt).run()
                add_counts(own, {})


def _current(own: Sequence[Mirror]) -> Mirror | None:
    """One that the connection would find now. It may have moved to another tenant."""
    return mirrors.known_among(own, own[0].database) if stepping.may_work_on(own[0]) else None
