"""Extends the leases of tables that have not changed, hundreds at a time, with no look at each one's head."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import NamedTuple

from django_redis_index import conf
from django_redis_index.database.log import Poll
from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport
from django_redis_index.sync import examining
from django_redis_index.sync.mirror import Mirror

#: Per script, which keeps it below a millisecond.
_HEADS = 100
#: Of MAX_LAG. The worker comes by after a half.
_AGED_SHARE = 0.4
_NO_LEASE, _AGED, _EXTENDED = b"021"


class _Group(NamedTuple):
    """Mirrors on one server, and its time and name before the poll."""

    time: bytes
    server: bytes
    mirrors: list[Mirror]


class Extension:
    """Make it before the poll. `due` are those of the mirrors that the poll is to cover."""

    def __init__(self, mirrors: Sequence[Mirror]) -> None:
        settings = conf.settings()
        size, aged = 1 if transport().has_slots else _HEADS, int(settings.max_lag * _AGED_SHARE * 1e6)
        groups = [mirrors[at : at + size] for at in range(0, len(mirrors), size)]
        calls = [
            Call(scripts.AGING, _heads(group), (aged, *[each.store.fingerprint for each in group]))
            for group in groups
        ]
        self._groups: list[_Group] = []
        #: Those that need a catch-up of their own.
        self.left: list[Mirror] = []
        now = monotonic()
        for group, (time, server, digits) in zip(
            groups, transport().run(calls) if calls else (), strict=True
        ):
            due = []
            for mirror, digit in zip(group, digits, strict=True):
                mirror.lease.looked = now
                if digit == _AGED:
                    due.append(mirror)
                elif digit == _NO_LEASE:
                    self._leave(mirror)
            self._groups.append(_Group(time, server, due))
        self.due = [each for group in self._groups for each in group.mirrors]

    def finish(self, polls: Mapping[str, Poll]) -> None:
        calls, asked = [], []
        for time, server, mirrors in self._groups:
            by_poll: dict[bytes, list[tuple[Mirror, Poll]]] = {}
            for mirror in mirrors:
                # Changes that wait for their sealing are for a catch-up, also if Redis has them.
                if (poll := polls.get(mirror.log.feed)) and not (poll.paused or poll.unsealed):
                    by_poll.setdefault(poll.name, []).append((mirror, poll))
                else:
                    self._leave(mirror)
            for name, pairs in by_poll.items():
                own = [mirror for mirror, _ in pairs]
                args: list[object] = [time, server, name, int(examining.seconds_trusted(own[0]) * 1e6)]
                for mirror, poll in pairs:
                    args += mirror.store.fingerprint, f"{poll.last.number} {poll.last.token}", poll.catalogue
                calls.append(Call(scripts.EXTEND, _heads(own), tuple(args)))
                asked += own
        for mirror, digit in zip(asked, b"".join(transport().run(calls)) if calls else b"", strict=True):
            if digit != _EXTENDED:
                self._leave(mirror)

    def _leave(self, mirror: Mirror) -> None:
        mirror.lease.note_change()
        self.left.append(mirror)


def _heads(mirrors: Sequence[Mirror]) -> tuple[bytes, ...]:
    return tuple([each.store.live[0].head for each in mirrors])
