"""Which other mirrors a renewal takes along, so that their readers need no poll of their own."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from django.db import Error

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.sync.mirror import Mirror, all_beside, known_among

#: A renewal takes along the mirrors that this process has read within this time.
READ_LATELY = 60.0
#: Up to so many are all caught up. Beyond that, the leases of those that seldom change are only extended.
FEW = 16
#: If so many mirrors that no renewal knew of need one within MAX_LAG, renewals take all along for a while.
_SURPRISES = 3


class Peers(NamedTuple):
    busy: list[Mirror]
    quiet: list[Mirror]


NO_PEERS = Peers([], [])


@dataclass
class _Place:
    covered: set[Mirror] = field(default_factory=set)  # by the last renewal, or fresh at the time
    surprises: deque[float] = field(default_factory=lambda: deque(maxlen=_SURPRISES))
    everything: list[Mirror] = field(default_factory=list)
    everything_until: float = 0.0


_places: dict[str, _Place] = owned(defaultdict(_Place))


def of(mirror: Mirror) -> Peers:
    now, max_lag, read = monotonic(), conf.settings().max_lag, mirror.last_reads
    for each in [each for each, time in read.copy().items() if now - time > READ_LATELY]:
        read.pop(each, None)
    lately, place = read.copy(), _places[mirror.place]
    if mirror not in place.covered:
        place.surprises.append(now)
        many = len(place.surprises) == _SURPRISES and now - place.surprises[0] < max_lag
        if many and now > place.everything_until and known_among([mirror], mirror.database):
            place.everything_until = now + READ_LATELY
            with suppress(Error):  # the poll meets the same fault
                place.everything = all_beside(mirror)
    unread = [each for each in place.everything if each not in lately] if now < place.everything_until else []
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
