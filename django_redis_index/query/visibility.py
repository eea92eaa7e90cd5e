"""Whether a connection sees just what a mirror holds: the same tables, as they are committed now."""

import asyncio
from dataclasses import replace
from math import inf

from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.db.models import Model

from django_redis_index import _context, conf
from django_redis_index._orm import connections as orm
from django_redis_index._orm.shapes import Request
from django_redis_index.capture.writes import Writes, transaction_in_context, writes_of
from django_redis_index.database.connection import Database
from django_redis_index.database.site import Site
from django_redis_index.exceptions import (
    DatabaseUnfit,
    InTestCase,
    InTransaction,
)
from django_redis_index.query.planning.plan import Plan
from django_redis_index.query.planning.planner import new_plan, plan_for
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.registry import declaration_of, may_be_a_view
from django_redis_index.store.transport import transport
from django_redis_index.sync import earlier
from django_redis_index.sync.mirror import Mirror, locate
from django_redis_index.sync.rebuild import refuse_unfit

_NEVER_COMMITS = "A TestCase never commits, so it reads from SQL."


def session(alias: str) -> Writes:
    """The connection whose transaction a read belongs to. Raises NotServed unless we know its session."""
    writes = writes_of(connections[alias])
    _require_known(writes)
    return writes


def _require_known(writes: Writes) -> None:
    connection = writes.connection
    if connection.connection is None:
        # On an event loop this is a stand-in, and the connection that counts lives in a thread.
        if asyncio._get_running_loop() and (
            transaction_in_context() or writes.database.session.is_per_thread()
        ):
            raise SynchronousOnlyOperation
    elif connection.in_atomic_block and orm.in_test_case(connection):
        raise InTestCase(_NEVER_COMMITS)
    elif connection.needs_rollback:
        raise InTransaction("This transaction has failed.")
    writes.database.require_known()


def require_possible_view(model: type[Model], alias: str, using: str) -> None:
    """For a model without a mirror. Raises NotServed unless it may stand for a view of watched tables."""
    if not conf.settings().enabled:
        transport()  # raises
    if orm.in_test_case(connections[alias]):
        raise InTestCase(_NEVER_COMMITS)
    if model._meta.managed or not may_be_a_view(model._meta.db_table):
        declaration_of(model)  # raises
    session(alias)
    session(using)


def readable(declaration: Declaration, alias: str, using: str = "") -> Mirror:
    """The mirror on `alias`, unless a connection would see something else than it holds.

    `using` is where Django would send the read, which may be a replica.
    """
    return readable_by(writes_of(connections[alias]), declaration, using)


def readable_by(writes: Writes, declaration: Declaration, using: str) -> Mirror:
    if not conf.settings().enabled:
        transport()  # raises
    _require_known(writes)
    database = writes.database
    mirror = locate(declaration, database)
    if mirror.site.refusal:  # others may keep a lease on what this connection must not see
        refuse_unfit(mirror)
    if writes.has_written(mirror):
        raise InTransaction(f"This transaction has written {declaration.label}, so it reads it from SQL.")
    if database.in_transaction():
        _refuse_snapshot(database, mirror.site)
    if using and using != mirror.alias:
        _require_same_view(mirror, session(using))
    return mirror if mirror.settled_until == inf else _serving(mirror)


def _serving(mirror: Mirror) -> Mirror:
    if earlier.is_unsettled(mirror):
        if not asyncio._get_running_loop():
            earlier.settle(mirror)
        elif _context.current().replay:
            raise SynchronousOnlyOperation
    serving = mirror.earlier or mirror
    if mirror.lease.void_pending:  # writers know only the model's own mirror
        mirror.lease.void_pending, serving.lease.void_pending = False, True
    return serving


def _refuse_snapshot(database: Database, site: Site | None) -> None:
    if database.keeps_snapshot(site):
        hint = 'Set OPTIONS["transaction_mode"] to "IMMEDIATE".' if database.commits_late else ""
        raise InTransaction("This transaction reads from a snapshot, which Redis does not have.", hint)


def _require_same_view(mirror: Mirror, writes: Writes) -> None:
    """A replica's connection has a role, a search path and a transaction of its own."""
    replica, alias = writes.database, writes.connection.alias
    if writes.has_effects():
        raise InTransaction(f"The transaction on {alias!r} has written or taken a lock.")
    if (session_key := (alias, replica.session_key())) not in mirror.reached_by:
        mirror.reached_by[session_key] = replica.reaches(mirror.declaration, mirror.site)
    if not mirror.reached_by[session_key]:
        raise DatabaseUnfit(f"On {alias!r}, the tables of {mirror} are other ones, or may not be read.")
    if replica.in_transaction():
        _refuse_snapshot(replica, replace(mirror.site, snapshots=replica.defaults_to_snapshots()))


def readable_plan(request: Request, alias: str, using: str = "") -> Plan:
    """The plan, if this connection may read every mirror in it."""
    return plan_on(readable(declaration_of(request.shape.model), alias, using), request, using)


def plan_on(mirror: Mirror, request: Request, using: str) -> Plan:
    """The same, for a mirror that is known to be readable."""
    plan = new_plan(mirror, request.shape) if request.is_large else plan_for(mirror, request.shape)
    for other in plan.mirrors[1:]:
        if readable(declaration_of(other.declaration.model), mirror.alias, using) is not other:
            plan_for.cache_clear()  # a related table has changed, or this is another tenant's
            return readable_plan(request, mirror.alias, using)
    return plan
