"""A lookup or a page in one straight line, for a shape of query that the planner has seen.

On the way to Redis, each function call costs about as much as a command does there. Whatever is unusual
returns None and is left to `simple`: a lease that needs attention, a limit, a damaged row.
"""

from time import monotonic
from typing import Any

from msgspec import DecodeError

from django_redis_index import conf
from django_redis_index._orm.querysets import Shorthand
from django_redis_index.query import freshness, leases, prepared, simple
from django_redis_index.query.rows import MAX_OFFSET
from django_redis_index.store.searching import MAX_ROWS, fetch_call, page_call
from django_redis_index.store.transport import transport


def instances(queryset: Any, short: Shorthand, ordered: bool, alias: str) -> list[Any] | None:
    model, start, stop = queryset.model, short.start, short.stop
    if stop is None or stop - start > MAX_ROWS or start >= MAX_OFFSET:
        return None
    mirror = leases.readable(leases.declaration_of(model), alias)
    layout, generation = mirror.layout, mirror.store.live[0]
    until, lease = generation.admitted
    if layout.partitions > 1 or mirror.owes_void or monotonic() >= until:
        return None
    plan = prepared.recall(layout, (model, short.keys, ordered and short.ordering, True), short.tests)
    if not plan:
        return None
    lag = b"%d %b" % (freshness.max_age(conf.settings().max_lag) * 1e6, lease)
    if plan.scan and plan.in_order:
        call = page_call(plan.scan, start, stop - start, False, generation, lag)
    elif plan.names and not start:
        call = fetch_call(generation, lag, plan.names)
    else:
        return None
    (reply,) = transport().run([call])
    if reply[0] != 0:
        generation.admitted = (0.0, b"")
        return None
    try:
        stored = layout.decode(reply[2])
    except DecodeError:
        return None
    return simple.as_instances(queryset, layout, alias, stored)
