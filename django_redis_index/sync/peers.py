"""Which other mirrors a renewal takes along, so that their readers need no poll of their own."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from django.db import Error

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.sync.mirror import Mirror, all_beside, known_among

#: A renewal takes along the mirrors that this process has read within this time, or of more than so many
#: only those that it has read within MAX_LAG.
READ_LATELY, _MANY = 60.0, 64
#: Up to so many are all caught up. Beyond that, the leases of those that seldom change are only extended.
FEW = 16
#: If so many mirrors that the last renewal had left out need one within MAX_LAG, renewals take all along for
#: a while. That costs about as much as one poll for every hundred, so a larger site needs more surprises.
_SURPRISES, _MIRRORS_PER_POLL, EVERYTHING_SECONDS = 3, 100, 15.0


class Peers(NamedTuple):
    busy: list[Mirror]
    quiet: list[Mirror]


NO_PEERS = Peers([], [])


@dataclass
class _Place:
    covered: set[Mirror] = field(default_factory=set)  # by the last renewal, or fresh at the time
    surprises: list[float] = field(default_factory=list)
    everything: list[Mirror] = field(default_factory=list)
    everything_until: float = 0.0

    def note_surprise(self, mirror: Mirror, now: float) -> None:
        self.surprises = [*(each for each in self.surprises if now - each < conf.settings().max_lag), now]
        enough = len(self.surprises) >= max(_SURPRISES, len(self.everything) // _MIRRORS_PER_POLL)
        if enough and now > self.everything_until and known_among([mirror], mirror.database):
            self.everything_until = now + EVERYTHING_SECONDS
            with suppress(Error):  # the poll meets the same fault
                self.everything = all_beside(mirror)


_places: dict[str, _Place] = owned(defaultdict(_Place))


def of(mirror: Mirror) -> Peers:
    now, max_lag, place = monotonic(), conf.settings().max_lag, _places[mirror.place]
    lately = _read_lately(mirror, now)
    if mirror not in place.covered:
        place.note_surprise(mirror, now)
    unread = []
    if now < place.everything_until:
        unread = [each for each in place.everything if each not in lately]
    elif len(lately) > _MANY:
        lately = {each: time for each, time in lately.items() if now - time < max_lag}
    place.covered = {mirror, *lately, *unread}

    def are_due(mirrors: Iterable[Mirror]) -> list[Mirror]:
        return [
            each
            for each in mirrors
            if now - each.lease.looked > max_lag / 4
            and (each.state != "resting" or each.lease.lags)
            and not each.lease.paused()
            and each.log.feed != mirror.log.feed
        ]

    busy, quiet = split(are_due(lately))
    return Peers(busy, quiet + [each for each in are_due(unread) if _is_quiet(each, now)])


def likely_read(mirror: Mirror) -> list[Mirror]:
    """Those beside it that this process has read last."""
    lately = _read_lately(mirror, monotonic())
    return sorted(lately, key=lately.__getitem__)[-_MANY:]


def _read_lately(mirror: Mirror, now: float) -> dict[Mirror, float]:
    read = mirror.last_reads
    for each in [each for each, time in read.copy().items() if now - time > READ_LATELY]:
        read.pop(each, None)
    return read.copy()


def split(mirrors: list[Mirror]) -> Peers:
    if len(mirrors) <= FEW:
        return Peers(mirrors, [])
    found, now = Peers([], []), monotonic()
    for each in mirrors:
        (found.quiet if _is_quiet(each, now) else found.busy).append(each)
    return found


def _is_quiet(mirror: Mirror, now: float) -> bool:
    lease = mirror.lease
    return now > lease.busy_until and not lease.lags and mirror.layout.partitions == 1
