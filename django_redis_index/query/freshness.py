"""How old a lease may be. A value that is cached for an hour cannot rest on rows that lag by a second."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import monotonic

_since: ContextVar[float | None] = ContextVar("fresh_since", default=None)


@contextmanager
def from_now_on() -> Iterator[None]:
    """Reads in the block show every commit made before it began: they catch up first, or use SQL."""
    token = _since.set(monotonic())
    try:
        yield
    finally:
        _since.reset(token)


def max_age(max_lag: float) -> float:
    """The age in seconds at which a lease no longer serves the current read."""
    since = _since.get()
    return max_lag if since is None else min(max_lag, monotonic() - since)
