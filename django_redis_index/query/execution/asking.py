"""Asking a mirror: whether this connection may, and under which lease."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections

from django_redis_index._orm import connections as orm
from django_redis_index._orm.shapes import Request
from django_redis_index.capture.writes import Writes, transaction_in_context, writes_of
from django_redis_index.database.connection import Database
from django_redis_index.database.site import Site
from django_redis_index.exceptions import (
    DatabaseUnfit,
    InTestCase,
    InTransaction,
    NoLease,
    NotServed,
    PastLimit,
)
from django_redis_index.indexes.filters import MAX_FACET_VALUES
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning import advice
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.planning.planner import declaration_of, new_plan, plan_for
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import searching
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call, Reply
from django_redis_index.store.searching import Lag, lacking_in
from django_redis_index.store.transport import transport
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import refuse_unfit

_LIMITS = {
    b"rows": f"The query returns more than {searching.MAX_ROWS} rows.",
    b"bytes": "The rows are more than 4 MB together.",
    b"steps": f"The indexes leave too many rows: more than {searching.FEW_ROWS} to test, and more than "
    f"{searching.MAX_STEPS:,} entries to look through.",
    b"values": f"The field has more than {MAX_FACET_VALUES} values.",
    b"changed": "The field's values changed during the read.",
    b"amounts": "A summed value is too large or too precise for an exact total.",
}


def session(alias: str) -> Writes:
    """The connection whose transaction a read belongs to. Raises NotServed unless we know its session."""
    writes = writes_of(connections[alias])
    connection = writes.connection
    if connection.connection is None:
        # On an event loop this is a stand-in, and the connection that counts lives in a thread.
        if asyncio._get_running_loop() and (
            transaction_in_context() or writes.database.session.is_per_thread()
        ):
            raise SynchronousOnlyOperation
    elif connection.in_atomic_block and orm.in_test_case(connection):
        raise InTestCase("A TestCase never commits, so it reads from SQL.")
    elif connection.needs_rollback:
        raise InTransaction("This transaction has failed.")
    writes.database.require_known()
    return writes


def readable(declaration: Declaration, alias: str, using: str = "") -> Mirror:
    """The mirror on `alias`, unless a connection would see something else than it holds.

    `using` is where Django would send the read, which may be a replica.
    """
    transport()
    writes = session(alias)
    database = writes.database
    mirror = locate(declaration, database)
    if mirror.site.refusal:  # others may keep a lease on what this connection must not see
        refuse_unfit(mirror)
    if writes.has_written(mirror):
        raise InTransaction(f"This transaction has written {declaration.label}, so it reads it from SQL.")
    _refuse_snapshot(database, mirror.site)
    if using and using != alias:
        _require_same_view(mirror, session(using))
    return mirror


def _refuse_snapshot(database: Database, site: Site | None) -> None:
    if database.in_transaction() and database.keeps_snapshot(site):
        hint = 'Set OPTIONS["transaction_mode"] to "IMMEDIATE".' if database.commits_late else ""
        raise InTransaction("This transaction reads from a snapshot, which Redis does not have.", hint)


def _require_same_view(mirror: Mirror, writes: Writes) -> None:
    """A replica's connection has a role, a search path and a transaction of its own."""
    replica, alias = writes.database, writes.connection.alias
    if writes.has_acted():
        raise InTransaction(f"The transaction on {alias!r} has written or taken a lock.")
    if (asker := (alias, replica.asker())) not in mirror.reached_by:
        mirror.reached_by[asker] = replica.reaches(mirror.declaration, mirror.site)
    if not mirror.reached_by[asker]:
        raise DatabaseUnfit(f"On {alias!r}, the tables of {mirror} are other ones, or may not be read.")
    if replica.in_transaction():
        _refuse_snapshot(replica, replace(mirror.site, snapshots=replica.defaults_to_snapshots()))


def readable_plan(request: Request, alias: str, using: str = "") -> Plan:
    """The plan, if this connection may read every mirror in it."""
    shape = request.shape
    mirror = readable(declaration_of(shape.model), alias, using)
    plan = new_plan(mirror, shape) if request.is_large else plan_for(mirror, shape)
    for other in plan.others:
        if readable(declaration_of(other.declaration.model), alias, using) is not other:
            plan_for.cache_clear()  # a related table has changed, or this is another tenant's
            return readable_plan(request, alias, using)
    return plan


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


def ask(
    mirror: Mirror, partitions: Sequence[int], build: Callable[[Generation, Lag], Call], binding: Binding
) -> Steps[list[Reply]]:
    """One reply per partition, each given under a lease. Catches up first if it has to."""
    lease, live, wait = mirror.lease, mirror.store.live, binding.wait
    binding.asked = True
    if lease.owes_void:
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
        if any(each.watches and reply[0] != b"moved" for each, reply in zip(asked_of, replies, strict=True)):
            raise advice.only_watched(mirror.declaration)
        mirror.neighbours[mirror] = asked
        aging, words = False, set()
        for number, reply in zip(partitions, replies, strict=True):
            if reply[0] == 0:
                if number in unchecked:
                    lease.accepted(unchecked[number], reply[1], asked)
            elif reply[0] == 1:
                aging = True
            elif reply[0] == b"limit":
                raise PastLimit(_LIMITS[reply[1]])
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
