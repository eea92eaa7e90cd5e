"""When a mirror may be read: the state of this connection, and the lease in Redis."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections

from django_redis_index import conf
from django_redis_index._orm import connections as orm
from django_redis_index.capture.writes import Writes, transaction_in_context, writes_of
from django_redis_index.exceptions import NotServed
from django_redis_index.query import freshness
from django_redis_index.query.driving import Steps
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import searching
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call
from django_redis_index.store.searching import Lag
from django_redis_index.store.transport import transport
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import refuse_unfit

_LIMITS = {
    b"rows": f"The query returns more than {searching.MAX_ROWS} rows.",
    b"bytes": "The rows are more than 4 MB together.",
    b"steps": "The indexes leave too many rows to look through.",
    b"values": f"The field has more than {searching.MAX_FACET_VALUES} values.",
    b"changed": "The field's values changed during the read.",
    b"amounts": "A summed value is too large or too precise for an exact total.",
}
_AGING_PAUSE = 0.02
_CITE_SECONDS = 0.05


def declaration_of(model: Any) -> Declaration:
    declaration = registry.find(model)
    if declaration is None:
        raise NotServed(
            "unsupported", f"{model._meta.label} is not mirrored.", "Add RedisIndexMixin, or register() it."
        )
    return declaration


def session(alias: str) -> Writes:
    """The connection whose transaction a read belongs to."""
    writes = writes_of(connections[alias])
    if writes.connection.connection is None:
        # On an event loop this is a stand-in, and the connection that counts lives in a thread.
        if (
            transaction_in_context() or writes.database.scope_is_per_thread()
        ) and asyncio._get_running_loop():
            raise SynchronousOnlyOperation
    elif writes.connection.in_atomic_block and orm.in_test_case(writes.connection):
        raise NotServed("transaction", "A TestCase never commits, so it reads from SQL.")
    elif reason := writes.database.elsewhere():
        raise NotServed("database", reason)
    return writes


def readable(declaration: Declaration, alias: str) -> Mirror:
    """The mirror, unless this connection would see something else than it holds."""
    transport()
    writes = session(alias)
    database = writes.database
    if writes.connection.needs_rollback:
        raise NotServed("transaction", "This transaction has failed.")
    mirror = locate(declaration, database)
    if mirror.site.refusal:  # others may keep a lease on what this connection must not see
        refuse_unfit(mirror)
    if writes.has_written(mirror):
        raise NotServed(
            "transaction", f"This transaction has written {declaration.label}, so it reads it from SQL."
        )
    if database.in_transaction() and database.keeps_snapshot(mirror.site):
        hint = 'Set OPTIONS["transaction_mode"] to "IMMEDIATE".' if database.commits_late else ""
        raise NotServed(
            "transaction", "This transaction reads from a snapshot, which Redis does not have.", hint
        )
    return mirror


def _tend(mirror: Mirror, insist: bool, asked: float) -> NotServed | None:
    try:
        if insist or mirror.renewed <= asked:  # tasks that find no lease together queue for one thread
            started = monotonic()
            upkeep.tend(mirror, insist=insist)
            mirror.renewed = started
    except NotServed as refusal:
        return refusal
    return None


def _pay_void(mirror: Mirror) -> None:
    mirror.owes_void = False
    try:
        mirror.store.void()
    except NotServed:
        mirror.owes_void = True
        raise


def _epoch(reply: list[Any]) -> Any:
    return reply[1].rpartition(b" ")[2]


def ask(
    mirror: Mirror, partitions: Sequence[int], build: Callable[[Generation, Lag], Call], insist: bool
) -> Steps[list[Any]]:
    """One reply per partition, each given under a lease. Catches up first if it has to."""
    store, max_lag = mirror.store, conf.settings().max_lag
    if mirror.owes_void:
        yield partial(_pay_void, mirror)
    renewals = 3 if insist else 1
    for _ in range(7):
        max_age = freshness.max_age(max_lag)
        lag = b"%d " % (max_age * 1e6)
        asked, calls, checked = monotonic(), [], {}
        for number in partitions:
            generation = store.live[number]
            until, lease = generation.admitted
            if asked >= until:
                checked[number], lease = generation, b""
            calls.append(build(generation, lag + lease))
        replies: list[Any] = yield calls
        aging, words = False, set()
        for number, reply in zip(partitions, replies, strict=True):
            if reply[0] == 0:
                if number in checked:  # half of this lease was left, so it outlives the citing
                    checked[number].admitted = asked + min(_CITE_SECONDS, max_lag / 4), reply[1]
            elif reply[0] == 1:
                aging = max_age == max_lag
            elif reply[0] == b"limit":
                raise NotServed("limit", _LIMITS[reply[1]])
            else:
                words.add(reply[0])
                if reply[0] == b"moved":
                    store.moved(number, reply[1])
        # A row or a unique value that changes partition starts a new epoch. Replies from two might lack it.
        if not words and (len(replies) < 2 or len(set(map(_epoch, replies))) < 2):
            if aging and monotonic() >= mirror.next_renewal:
                mirror.next_renewal = monotonic() + _AGING_PAUSE
                yield partial(_tend, mirror, False, asked)
            return replies
        if words != {b"moved"}:
            if not renewals:
                break
            renewals -= 1
            if refusal := (yield partial(_tend, mirror, insist, asked)):
                raise refusal
    raise NotServed("lease", "Writes keep voiding the lease.")
