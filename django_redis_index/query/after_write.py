"""Serving a scope that has written.

A write can be a lock, and what its last holder committed may not have reached Redis yet. The log has it. So
after each write, a table is served again only once a new poll has brought it up to date.
"""

from collections.abc import Sequence
from time import monotonic

from django_redis_index import _context, conf
from django_redis_index.exceptions import KeptToSQL, NoLease
from django_redis_index.query.execution import leased_reads
from django_redis_index.query.scope import Scope
from django_redis_index.sync import peers, upkeep
from django_redis_index.sync.mirror import Mirror

#: A scope catches up after so many writes, and after one more for every few reads that this has let it serve.
FREE_CATCH_UPS, READS_PER_CATCH_UP = 3, 4
RUN_IT_LAST = "Run that statement after the reads, or outside the request."
WRITE_TOGETHER = "Collect those writes, and make them together before or after the reads."


def check(scope: Scope) -> None:
    """Raises NotServed if no poll can make up for what the scope has done."""
    if scope.effect == "unknown":
        reason = "This scope has run SQL that may write or lock, so the rest of it uses SQL."
        raise KeptToSQL(reason, RUN_IT_LAST).caused_at(scope.culprit)
    if conf.settings().capture != "triggers":
        reason = "This scope has written or taken a lock, and without triggers the rest of it uses SQL."
        raise KeptToSQL(reason, RUN_IT_LAST).caused_at(scope.culprit)
    if any(each.wrote and not each.connection.autocommit for each in _context.current().transacting):
        reason = "A transaction on another database has written or taken a lock."
        raise KeptToSQL(reason, RUN_IT_LAST).caused_at(scope.culprit)


def catch_up(scope: Scope, mirrors: Sequence[Mirror]) -> None:
    """Raises NotServed unless these have every commit that was made before the scope's last write ended."""
    polled = scope.polled  # if another thread writes meanwhile, the scope gets a new one
    if not polled:
        if scope.catch_ups >= FREE_CATCH_UPS + scope.reads_after_writes // READS_PER_CATCH_UP:
            reason = "This scope writes so often between its reads that catching up would cost more."
            raise KeptToSQL(reason, WRITE_TOGETHER).caused_at(scope.culprit)
        scope.catch_ups += 1
    for mirror in mirrors:
        if mirror not in polled:
            polled |= _poll(scope, mirror, mirrors, widely=bool(polled))
        if not polled[mirror]:
            raise NoLease(f"{mirror.declaration.label} could not catch up after this scope's write.")
    scope.reads_after_writes += 1


def _poll(scope: Scope, needed: Mirror, beside: Sequence[Mirror], *, widely: bool) -> dict[Mirror, bool]:
    """One statement covers the tables that such scopes read. After a surprise it covers more."""
    started = monotonic()
    likely = [*beside, *scope.versions.route_mirrors(needed, started)]
    likely += peers.likely_read(needed) if widely else ()
    wanted = [each for each in dict.fromkeys(likely) if each.place == needed.place]
    fresh = upkeep.poll_now([each for each in wanted if each in beside or each.state != "resting"])
    # It needs more work than that, such as a rebuild.
    if needed not in fresh and needed.database.sees_only_commits():
        if refusal := leased_reads.renew(needed, False, started):
            scope.polled[needed] = False
            raise refusal
        fresh.add(needed)
    scope.versions.clear()
    return {needed: False} | dict.fromkeys(fresh, True)
