"""Slices of a plain queryset. Its SQL is never changed, so only SQL knows which tied rows it takes."""

from collections.abc import Callable, Sequence

from django_redis_index.columns.column import Row
from django_redis_index.exceptions import Unsupported

END_WITH_KEY = 'End the order with "pk", or for groups with their value.'


def widened(start: int, stop: int | None) -> tuple[int, int | None]:
    """One more row at each end shows whether the slice cuts through a tie."""
    return max(0, start - 1), None if stop is None else stop + 1


def narrowed(
    rows: Sequence[Row], start: int, stop: int | None, key: Callable[[Row], object]
) -> Sequence[Row]:
    """The slice itself, from the widened one. Raises NotServed unless the order decides what is in it."""
    first = min(1, start)
    end = len(rows) if stop is None else first + stop - start
    for edge in (first, end):
        if 0 < edge < len(rows) and key(rows[edge - 1]) == key(rows[edge]):
            raise Unsupported(
                "The slice begins or ends among rows that its order does not tell apart.",
                END_WITH_KEY,
            )
    return rows[first:end]
