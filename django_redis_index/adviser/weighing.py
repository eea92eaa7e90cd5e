"""What following a piece of advice would cost in Redis."""

from contextlib import suppress
from threading import Lock
from typing import NamedTuple

from cachetools import TTLCache, cached

from django_redis_index._logging import FAULTS
from django_redis_index._process import owned
from django_redis_index.adviser.boundary import advice_on
from django_redis_index.adviser.changes import Change
from django_redis_index.sync.estimate import estimate
from django_redis_index.sync.mirror import database_for
from django_redis_index.sync.rebuild import PAGE_ROWS


class Weight(NamedTuple):
    rows: int
    memory: dict[str, int]  # of the whole new copy, by index


@owned
@cached(TTLCache(maxsize=256, ttl=600), lock=Lock())
def weigh(change: Change) -> Weight | None:
    """None if a trial copy cannot be made just now."""
    with advice_on(change.label), suppress(*FAULTS):
        found = estimate(change.declaration, database_for(change.model), PAGE_ROWS)
        return Weight(found.rows, found.memory)
    return None
