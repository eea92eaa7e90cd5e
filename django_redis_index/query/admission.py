"""Which answers are worth caching. A wrong guess here costs only speed.

Filling a cache takes round trips of its own, which are lost if the answer is never used.
"""

from functools import lru_cache
from time import monotonic

from django_redis_index._orm.compilers import Selection
from django_redis_index._orm.shapes import Shape
from django_redis_index._process import owned
from django_redis_index.query.cache_keys import has_plain_values
from django_redis_index.query.planning.planner import MAX_PLANS
from django_redis_index.sync.mirror import Mirror

#: A shape skips the local cache for so many seconds, once so many writes in a row have outdated its answers.
SKIP_SECONDS, MAX_OUTDATED = 1.0, 8
#: After so many answers to one SQL text that nobody asked for again, one is cached only at its second miss.
MAX_UNUSED = 200
#: After an answer with no rows, so many of a shape's next answers are hoped to have none either.
TRIES_FOR_NONE = 8


class ShapeStats:
    """What this process knows of one shape on one mirror. It stands for both in keys, being quick to hash."""

    #: What Django selects for it.
    selection: Selection | None = None
    #: Its name in every process, once that has been needed.
    name = ""
    #: How often in a row its answers were outdated.
    outdated = 0
    #: Where Redis lacks one of its columns: how often the indexes are still asked whether it has no rows.
    tries_for_none = 0
    _skipped_until, _outdated_by = 0.0, [b""]

    def __init__(self, shape: Shape) -> None:
        self._has_plain_values = has_plain_values(shape)

    def admits(self) -> bool:
        return self._has_plain_values and monotonic() >= self._skipped_until

    def note_outdated(self, versions: list[bytes]) -> None:
        self.outdated, self._outdated_by = self.outdated + (versions != self._outdated_by), versions
        if self.outdated >= MAX_OUTDATED:
            self.outdated, self._skipped_until = 0, monotonic() + SKIP_SECONDS


class SQLStats:
    """How the answers to one SQL text have fared in this process."""

    def __init__(self) -> None:
        self.unused = 0
        self._missed: set[int] = set()

    def admits(self, key: bytes) -> bool:
        if self.unused < MAX_UNUSED or hash(key) in self._missed:
            return True
        if len(self._missed) >= MAX_UNUSED:
            self._missed.clear()
        self._missed.add(hash(key))
        return False


@owned
@lru_cache(maxsize=MAX_PLANS)
def of_shape(mirror: Mirror, shape: Shape) -> ShapeStats:
    return ShapeStats(shape)


@owned
@lru_cache(maxsize=1024)
def of_sql(text_hash: int) -> SQLStats:
    return SQLStats()
