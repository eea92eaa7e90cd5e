"""Other people's execute wrappers. A read that Redis answers passes through none of them."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from inspect import getclosurevars, isfunction, ismethod
from types import CodeType
from typing import Any

from django_redis_index._process import owned

_DEPTH = 3  # of calls that are followed
# MySQL runs what is in /*! */. Texts and names are matched too, so that what they hold is left alone.
_COMMENTS = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|/\*(?!M?!).*?\*/|--[^\n]*|[\s;]""", re.DOTALL)
_SETTINGS = re.compile(r"\b(?:SET\b|SELECT\s+set_config\b)[^;]*(?:;|$)", re.IGNORECASE)

#: The kinds that have been seen to make a SELECT ask something else.
rewriting: set[object] = owned(set(), lasting=True)


def _function_of(wrapper: Any) -> Any:
    if isinstance(wrapper, partial):
        return _function_of(wrapper.func)
    return (
        wrapper.__func__ if ismethod(wrapper) else wrapper if isfunction(wrapper) else type(wrapper).__call__
    )


def kind_of(wrapper: object) -> object:
    """The same for wrappers that run the same code."""
    return getattr(_function_of(wrapper), "__code__", type(wrapper))


def texts_of(wrapper: Any, depth: int = _DEPTH) -> Iterator[str]:
    """The strings that its code can reach by name, also in the functions that it calls."""
    if not isfunction(function := _function_of(wrapper)):
        return
    owner = getattr(wrapper, "__self__", wrapper)
    outside, members = getclosurevars(function), {**vars(type(owner)), **getattr(owner, "__dict__", {})}
    named = [members.get(name) for name in function.__code__.co_names]
    for value in (
        *_constants(function.__code__),
        *outside.nonlocals.values(),
        *outside.globals.values(),
        *named,
    ):
        if isinstance(value, str) and value != function.__doc__:
            yield value
        elif isfunction(value) and depth > 1:
            yield from texts_of(value, depth - 1)


def _constants(code: CodeType) -> Iterable[object]:
    return (each for own in code.co_consts for each in (_constants(own) if type(own) is CodeType else [own]))


def asks_the_same(given: str, sent: str) -> bool:
    """Whether a statement has only gained comments and settings, or is only that."""
    before, after = (_COMMENTS.sub(r"\1", _SETTINGS.sub("", each)) for each in (given, sent))
    return after in (before, "")
