"""The decorator form of `get_or_set()`."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from inspect import iscoroutinefunction, signature
from typing import Any


def decorate(cache: Any, group: Sequence[str], function: Callable[..., Any]) -> Any:
    """The arguments named in `group` are the group. The function's name and all arguments are the key."""
    parameters, name = signature(function), f"{function.__module__}.{function.__qualname__}"
    if unknown := [each for each in group if each not in parameters.parameters]:
        raise TypeError(f"{name}() has no parameter {unknown[0]!r} to take a part of the group from.")

    def split(args: Any, kwargs: Any) -> tuple[Any, Any, Callable[[], Any]]:
        bound = parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments  # in the key again, because a group does not tell two models' rows apart
        return [given[each] for each in group], (name, given), partial(function, *args, **kwargs)

    def cached(*args: Any, **kwargs: object) -> object:
        return cache.get_or_set(*split(args, kwargs))

    async def acached(*args: object, **kwargs: object) -> object:
        return await cache.aget_or_set(*split(args, kwargs))

    return wraps(function)(acached if iscoroutinefunction(function) else cached)
