"""The owner of all that a process remembers between reads, and the one way to reset it."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_clear_caches: list[Callable[[], None]] = []
_clear_lasting: list[Callable[[], None]] = []


def owned(state: T, *, lasting: bool = False) -> T:
    """Register a collection or a cached function, so that `reset()` empties it.

    `lasting` state cannot be found out again, such as what an open connection has changed about its session.
    """
    given: Any = state
    (_clear_lasting if lasting else _clear_caches).append(getattr(given, "cache_clear", None) or given.clear)
    return state


def one_per_process(make: Callable[[], T], *, lasting: bool = False) -> Callable[[], T]:
    """For what a fork must not share, such as sockets, or a lock that another thread may hold.

    It goes by the pid, because uWSGI runs no hook when it forks. A child keeps its parent's object, unused:
    collecting that one would close sockets and event loops that the two share.
    """
    made: dict[int, T] = owned({}, lasting=lasting)

    def get() -> T:
        found = made.get(os.getpid())
        return made.setdefault(os.getpid(), make()) if found is None else found

    return get


def reset(*, lasting: bool = False) -> None:
    """Start anew, as after a change of settings. With `lasting`, the connections must be as good as new."""
    for clear in _clear_caches + _clear_lasting * lasting:
        clear()
