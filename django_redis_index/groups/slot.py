"""One key of one group, and the steps that read and write it. They raise NotServed to bypass the cache."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django_redis_index._logging import report
from django_redis_index.exceptions import InTransaction, NoLease, NotServed
from django_redis_index.groups import expiry, places, values
from django_redis_index.groups.misses import UNSTORABLE
from django_redis_index.groups.parts import Path
from django_redis_index.groups.tracking import Tracking
from django_redis_index.query import visibility
from django_redis_index.query.execution import leased_reads
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning.plan import Binding
from django_redis_index.store import group_entries, searching
from django_redis_index.store.group_entries import GroupEntry
from django_redis_index.store.keys import Generation
from django_redis_index.store.locks import Lock
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport
from django_redis_index.sync.mirror import Mirror, write_alias


class Found(NamedTuple):
    stamp: bytes = UNSTORABLE
    hit: bool = False
    value: Any = None
    turn: Lock | None = None  # held by the caller, who is to compute
    busy: bool = False  # someone else is computing
    renewing: bool = False  # a tracker has no lease yet, but is likely to get one soon


def _salt(trackers: Sequence[Mirror]) -> bytes:
    """A rebuilt tracker cannot know which groups changed meanwhile, so it expires them all."""
    return b" ".join(each.store.live[0].id for each in trackers)


def _may_renew(trackers: Sequence[Mirror]) -> bool:
    return all(
        each.database.sees_only_commits() and not (each.lease.budget.spent() or each.lease.paused())
        for each in trackers
    )


def _under_leases(entry: GroupEntry, trackers: Sequence[Mirror]) -> Steps[list[bytes]]:
    """Read the entry after each tracker's lease: in the same round trip, unless one had to catch up."""
    asked: list[bytes] = []

    def lease_call(generation: Generation, lease_check: searching.LeaseCheck) -> Call:
        asked.append(generation.id)
        return searching.fetch_call(generation, lease_check, ())

    def check(tracker: Mirror) -> Steps[NotServed | None]:
        # A refusal waits for the other trackers, so that one transaction's end renews all their leases.
        try:
            yield from leased_reads.run_scripts(tracker, [0], lease_call, Binding(()))
        except NotServed as refusal:
            return refusal
        return None

    def read() -> Steps[list[bytes]]:
        (reply,) = yield [entry.get_call(_salt(trackers))]
        return list(reply)

    if not trackers:
        return (yield from read())
    *refusals, reply = yield from together([*map(check, trackers), read()])
    if any(refusals):
        raise next(filter(None, refusals))
    return list(reply) if len(asked) == len(trackers) else (yield from read())


@dataclass(frozen=True, slots=True)
class Slot:
    tracking: Tracking
    path: Path
    key: object
    timeout: float
    lock_timeout: float

    @property
    def name(self) -> str:
        return json.dumps([self.tracking.name, self.path, self.key])

    def _open(self) -> Steps[tuple[GroupEntry, list[Mirror]]]:
        """Raises NotServed unless this connection may use the cache now."""
        transport()
        database, base = visibility.session(places.home()).database, places.base_of(self.tracking.name)
        for connection in places.open_transactions():
            places.require_commits_only(connection)
            if expiry.awaits_commit(connection, base):
                raise InTransaction("This transaction has expired a group.")
        trackers = [visibility.readable(each, write_alias(each.model)) for each in self.tracking.declarations]
        tenant = [values.version(), str(database.scope()), *(each.store.base for each in trackers)]
        tenant += places.origin_of(database)
        keys = [group_entries.entry_key(base, [tenant, self.path, self.key])]
        keys += (
            group_entries.generation_key(base, self.path[:length]) for length in range(len(self.path) + 1)
        )
        if len(self.path) < len(self.tracking.fields):
            keys.append(group_entries.own_generation_key(base, self.path))
        if (failed_expiries := expiry.failed_expiries()).keys:
            yield failed_expiries.resend
        timeout = int(self.timeout * 1000)
        return GroupEntry(tuple(keys), timeout, timeout + int(self.lock_timeout * 1000)), trackers

    def _read(self, entry: GroupEntry, trackers: Sequence[Mirror]) -> Steps[Found]:
        reply = yield from _under_leases(entry, trackers)
        if len(reply) < 2:
            return Found(reply[0] if reply else UNSTORABLE)
        try:
            return Found(reply[0], True, values.load(reply[1]))
        except Exception as error:  # such as the pickle of a class that a deploy has renamed
            name = self.tracking.name
            report((name, "load"), "CacheGroup(%r) could not load a value (%s).", name, type(error).__name__)
            return Found(reply[0])

    def get(self) -> Steps[Found]:
        return (yield from self._read(*(yield from self._open())))

    def get_or_turn(self) -> Steps[Found]:
        """The value; or else the turn to compute it, if that is free."""
        entry, trackers = yield from self._open()
        try:
            found = yield from self._read(entry, trackers)
        except NoLease:
            # One caller catches up. If the others did not wait for it, every write would cause a stampede.
            if _may_renew(trackers):
                return Found(renewing=True)
            raise
        if found.hit or not found.stamp:
            return found
        turn = group_entries.turn_to_compute(entry, found.stamp, self.lock_timeout)
        return found._replace(turn=turn) if (yield turn.take) else found._replace(busy=True)

    def set(self, stamp: bytes | None, value: object) -> Steps[bool]:
        """With no stamp, the value counts as computed just now."""
        if stamp is None:
            stamp = (yield from self.get()).stamp
        if stamp == UNSTORABLE:
            return False
        entry, trackers = yield from self._open()
        places.require_no_open_cursor()
        if len(dumped := values.dump(value)) > values.MAX_BYTES:
            name = self.tracking.name
            report((name, "size"), "CacheGroup(%r) does not store a value of more than 4 MB.", name)
            return False
        return bool((yield [entry.set_call(_salt(trackers), stamp, dumped)])[0])
