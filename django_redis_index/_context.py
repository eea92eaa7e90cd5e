"""What the code around a read or a write has asked for: one object, in the package's one context variable."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from msgspec import Struct
from msgspec.structs import replace


class Context(Struct, frozen=True):
    """It is replaced and never changed, since tasks and threads inherit it from each other.

    Every layer reads it, so it cannot import their classes. The comments name them.
    """

    #: The innermost `Scope`. It also hears of the writes inside `sql_only()`.
    scope: Any = None
    #: Answers each `Statement` that no queryset has offered. None while plain querysets use SQL.
    scope_handler: Callable[[Any], object] | None = None
    sql_only: bool = False
    #: The `read_scope()` and `sql_only()` objects that `with` has entered, each with its `Override`.
    blocks: tuple[tuple[object, Any], ...] = ()
    #: The `Offer` of the `redis_filter()` that is being evaluated.
    offer: Any = None
    #: The `Read` that SQL is answering.
    falling_back: Any = None
    #: The `Replay` of the async read that is running.
    replay: Any = None
    #: While a cache group's value is computed, reads must show every commit made before this time.
    fresh_since: float | None = None
    #: The `Recording` of the value or the page that is being made, if that follows its reads.
    recording: Any = None
    #: Inside `bulk_writes()`, each `Mirror` that was written.
    postponed: set[Any] | None = None
    #: The `Writes` of each connection that began a transaction here. Async code has connections of its own,
    #: yet its SQL may run on one of these.
    transacting: tuple[Any, ...] = ()
    #: The `Misses` of cache groups that no `set()` has followed yet.
    group_misses: Any = None
    #: A build, a check or a report is running. Its statements are no part of what serving reads costs.
    in_maintenance: bool = False
    #: The toolbar's panel for this request.
    panel: object = None


_variable = ContextVar("django_redis_index", default=Context())  # noqa: B039
current = _variable.get


def update(**fields: Any) -> None:
    _variable.set(replace(current(), **fields))


def swap(context: Context) -> Context:
    """Returns the one that it replaces."""
    replaced = current()
    _variable.set(context)
    return replaced


@contextmanager
def maintenance() -> Iterator[None]:
    """Also a decorator."""
    with Override(in_maintenance=True):
        yield


class Override:
    """Sets some fields for a `with` block. What the block does to the others outlasts it."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def include(self, **fields: Any) -> None:
        self._fields |= fields

    def __enter__(self) -> None:
        self._outside = current()
        self._inside = replace(self._outside, **self._fields)
        _variable.set(self._inside)

    def __exit__(self, *error: object) -> None:
        if (now := current()) is self._inside:
            _variable.set(self._outside)
        else:  # an abandoned generator ends in another context, where the fields are not ours to restore
            ours = [name for name, value in self._fields.items() if getattr(now, name) is value]
            update(**{name: getattr(self._outside, name) for name in ours})
        self._fields, self._inside = {}, self._outside  # `blocks` refers back to this object
