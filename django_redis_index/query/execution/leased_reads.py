"""Runs read scripts on a mirror under its lease, and catches up first if there is none."""

from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic

from django_redis_index.exceptions import NoLease, NotServed
from django_redis_index.query.execution.limits import LimitMet
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.plan import Binding
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call, Reply
from django_redis_index.store.searching import LeaseCheck, lacking_in
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import Mirror

#: The generation that was asked is no longer the one to go by.
_GONE = (b"moved", b"absent", b"broken")


def renew(mirror: Mirror, wait: bool, asked: float, aging: bool = False) -> NotServed | None:
    try:
        if wait or mirror.lease.renewed <= asked:  # tasks that find no lease together queue for one thread
            started = monotonic()
            upkeep.renew(mirror, wait=wait, aging=aging)
            if not aging:
                mirror.lease.renewed = started
    except NotServed as refusal:
        return refusal
    return None


def _epoch(reply: Reply) -> object:
    return reply[1].rpartition(b" ")[2]


def run_scripts(
    mirror: Mirror,
    partitions: Sequence[int],
    build: Callable[[Generation, LeaseCheck], Call],
    binding: Binding,
) -> Steps[list[Reply]]:
    """One reply per partition, each given under a lease. Catches up first if it has to."""
    lease, live, wait = mirror.lease, mirror.store.live, binding.wait
    binding.asked = True
    if lease.void_pending:
        yield lease.void
    renewals = 3 if wait else 1
    for _ in range(7):
        asked, calls, unchecked = monotonic(), [], {}
        for generation in (asked_of := [live[number] for number in partitions]):
            if not (proof := lease.recently_checked(generation, asked)):
                proof, unchecked[generation.partition] = lease.longest_age(asked), generation
            calls.append(build(generation, proof))
        replies: list[Reply] = yield calls
        if binding.stamps is not None:
            binding.stamps += (
                (mirror, b"%b %b " % (each.id, reply[1].partition(b"|")[0]))
                for each, reply in zip(asked_of, replies, strict=True)
                if reply[0] in (0, 1)
            )
        if len(replies) == 1 and replies[0][0] == 0 and not unchecked and b"!" not in replies[0][1]:
            return replies
        if any(each.watches and reply[0] not in _GONE for each, reply in zip(asked_of, replies, strict=True)):
            raise advice.only_watched(mirror.declaration)
        mirror.last_reads[mirror] = asked
        aging, words = False, set()
        for number, reply in zip(partitions, replies, strict=True):
            if reply[0] == 0:
                if number in unchecked:
                    lease.accepted(unchecked[number], reply[1], asked)
            elif reply[0] == 1:
                aging = True
            elif reply[0] == b"limit":
                raise LimitMet(*reply[1:])
            else:
                words.add(reply[0])
                if reply[0] == b"moved":
                    mirror.store.moved(number, reply[1])
        # A row or a unique value that changes partition starts a new epoch. Replies from two might lack it.
        if not words and len(set(map(_epoch, replies))) < 2:
            if aging and lease.take_renewal():
                yield partial(renew, mirror, False, asked, aging=True)
            binding.lacking += (each for reply in replies for each in lacking_in(mirror.layout, reply[1]))
            return replies
        if words != {b"moved"}:
            if not renewals:
                break
            renewals -= 1
            if refusal := (yield partial(renew, mirror, wait, asked)):
                raise refusal
    raise NoLease("Writes keep voiding the lease.")
