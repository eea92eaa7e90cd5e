"""One key of one group, and the steps that read and write it. They raise NotServed to bypass the cache."""

import json
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django_redis_index import _context, conf
from django_redis_index._logging import report
from django_redis_index.exceptions import InShadow, InTransaction, KeptToSQL, NoLease, NotServed, NotStored
from django_redis_index.following import entries, questions, tenants
from django_redis_index.following.checking import Checker, Renewing, may_renew
from django_redis_index.following.recording import Recording
from django_redis_index.groups import expiry, places, values
from django_redis_index.groups.misses import UNSTORABLE
from django_redis_index.groups.parts import Path
from django_redis_index.groups.tracking import Tracking
from django_redis_index.query import visibility
from django_redis_index.query.execution import leased_reads
from django_redis_index.query.execution.steps import Steps, leave_loop, together
from django_redis_index.query.planning.plan import Binding
from django_redis_index.store import group_entries, searching
from django_redis_index.store.group_entries import GroupEntry
from django_redis_index.store.keys import Generation
from django_redis_index.store.locks import Lock
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport
from django_redis_index.sync.mirror import Mirror, write_alias

#: Stands in for a value whose reads could not be followed.
_NOT_STORED, _NOT_STORED_MILLISECONDS = b"-", 10_000


class Found(NamedTuple):
    stamp: bytes = UNSTORABLE
    hit: bool = False
    stored: bytes = b""  # the value, as the serializer gave it
    value: Any = None
    turn: Lock | None = None  # held by the caller, who is to compute
    busy: bytes = b""  # someone else has that turn. It differs for each entry that was outdated.
    renewing: bool = False  # a table has no lease yet, but is likely to get one soon
    private: bool = False  # it stays in this process
    outdated: bytes = b""  # the signature of an entry whose reads may have changed
    unstorable: bool = False  # the last computation was, so nobody waits for the next

    def digest(self) -> bytes:
        return questions.digest(self.stored) if self.hit else b"miss"


def _salt(trackers: Sequence[Mirror]) -> bytes:
    """A rebuilt tracker cannot know which groups changed meanwhile, so it expires them all."""
    return b" ".join(each.store.live[0].id for each in trackers)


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
    follows: bool

    def pickled(self) -> bytes:
        return pickle.dumps(self)

    @property
    def name(self) -> str:
        return json.dumps([self.tracking.name, self.path, self.key])

    def _open(self) -> Steps[tuple[GroupEntry, list[Mirror]]]:
        """Raises NotServed unless this connection may use the cache now."""
        transport()
        if conf.settings().shadow:
            raise InShadow("SHADOW is on, so every value is computed.")
        if self.follows:
            yield leave_loop
            if _context.current().fresh_since is not None:
                raise KeptToSQL("A value that does not follow its reads is being computed.")
        database, base = visibility.session(tenants.home()).database, places.base_of(self.tracking.name)
        for connection in places.open_transactions():
            places.require_commits_only(connection)
            if expiry.awaits_commit(connection, base):
                raise InTransaction("This transaction has expired a group.")
        trackers = [visibility.readable(each, write_alias(each.model)) for each in self.tracking.declarations]
        tenant = [values.version(), str(database.scope()), *(each.store.base for each in trackers)]
        tenant += places.origin_of(database)
        tenant += ["follows", ascii(tenants.asker())] if self.follows else []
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

    def _read(
        self,
        entry: GroupEntry,
        trackers: Sequence[Mirror],
        checker: Checker | None = None,
        *,
        ask_again: bool = True,
    ) -> Steps[Found]:
        """It does not load the value. `checker` is that of the entry in which this one is nested."""
        reading = _under_leases(entry, trackers)
        if self.follows and not checker:
            checker = Checker((self.tracking.name, tenants.asker()))
            reply, _ = yield from together([reading, checker.look()])
        else:
            reply = yield from reading
        if len(reply) < 2:
            return Found(reply[0] if reply else UNSTORABLE)
        stamp, stored = reply
        if not (checker and self.follows):
            return Found(stamp, True, stored)
        if stored == _NOT_STORED:
            return Found(stamp, unstorable=True)
        name, signature = entry.keys[0] + stamp, stored[: entries.SIGNATURE_BYTES]
        check = (followed := entries.verified(name, stored)) and checker.begin(followed)
        if not check or (check.has_moved and not ask_again) or not check.holds():
            return Found(stamp, outdated=signature)
        if check.has_moved:
            yield [entry.replace_call(stamp, signature, entries.signed(name, check.renewed()))]
        return Found(stamp, True, check.entry.value, private=check.entry.private)

    def _loaded(self, found: Found) -> Found:
        try:
            return found._replace(value=values.load(found.stored)) if found.hit else found
        except Exception as error:  # such as the pickle of a class that a deploy has renamed
            name = self.tracking.name
            report((name, "load"), "CacheGroup(%r) could not load a value (%s).", name, type(error).__name__)
            return Found(found.stamp)

    def get(self) -> Steps[Found]:
        return self._loaded((yield from self._read(*(yield from self._open()))))

    def digest(self, checker: Checker) -> Steps[bytes | None]:
        """Of what `get()` would give now, for the check of an entry that was made with it."""
        found = yield from self._read(*(yield from self._open()), checker)
        return found.digest() if found.stamp else None

    def get_or_turn(self) -> Steps[Found]:
        """The value; or else the turn to check it or to compute it, if that is free."""
        entry, trackers = yield from self._open()
        try:
            found = self._loaded((yield from self._read(entry, trackers, ask_again=False)))
        except NoLease as refusal:
            # One caller catches up. If the others did not wait for it, every write would cause a stampede.
            if isinstance(refusal, Renewing) or (trackers and may_renew(trackers)):
                return Found(renewing=True)
            raise
        if found.hit or found.unstorable or not found.stamp:
            return found
        turn = group_entries.turn_to_compute(entry, found.stamp, self.lock_timeout)
        return (
            found._replace(turn=turn) if (yield turn.take) else found._replace(busy=b"for " + found.outdated)
        )

    def set(self, stamp: bytes | None, value: object) -> Steps[bool]:
        """With no stamp, the value counts as computed just now."""
        if stamp is None:
            stamp = (yield from self.get()).stamp
        return (yield from self.store(stamp, value, None)).hit

    def store(self, stamp: bytes, value: object, recording: Recording | None) -> Steps[Found]:
        """What a read would find afterwards. That is a miss if the group has expired since the stamp."""
        if stamp == UNSTORABLE:
            return Found()
        entry, trackers = yield from self._open()
        places.require_no_open_cursor()
        stored = dumped = values.dump(value)
        private = False
        try:
            if recording is not None:
                followed = recording.entry(dumped)
                stored, private = (
                    entries.signed(entry.keys[0] + stamp, followed, self.timeout),
                    followed.private,
                )
            if len(stored) > values.MAX_BYTES:
                name = self.tracking.name
                report((name, "size"), "CacheGroup(%r) does not store a value of more than 4 MB.", name)
                raise NotStored("size", "It takes more than 4 MB.")
        except NotServed:
            if recording is not None:
                brief = entry._replace(timeout=min(entry.timeout, _NOT_STORED_MILLISECONDS))
                yield [brief.set_call(_salt(trackers), stamp, _NOT_STORED)]
            raise
        (done,) = yield [entry.set_call(_salt(trackers), stamp, stored)]
        return Found(stamp, bool(done), dumped, private=private)
