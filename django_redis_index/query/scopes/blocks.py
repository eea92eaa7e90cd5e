"""`read_scope()` and `sql_only()`."""

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar, Token
from functools import partial, wraps
from types import FrameType
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.template.response import SimpleTemplateResponse

from django_redis_index._orm.compilers import standing
from django_redis_index.capture.writes import listener
from django_redis_index.query.scopes import answering
from django_redis_index.query.scopes.scope import Scope, current

F = TypeVar("F", bound=Callable[..., Any])
Name = Callable[[], Hashable]

_forbidden = ContextVar("sql_only", default=False)
#: Not on the blocks themselves, which threads and tasks may share.
_entered: ContextVar[tuple[tuple["_Block", AbstractContextManager[None]], ...]] = ContextVar(
    "entered", default=()
)


def _reset(tokens: Iterable[Token[Any]]) -> None:
    with suppress(ValueError):  # an async generator that is abandoned ends in another task's context
        for token in tokens:
            token.var.reset(token)


@contextmanager
def opened(name: Name, opener: FrameType | None) -> Iterator[None]:
    if _forbidden.get():
        yield
        return
    scope = Scope(name, opener)
    tokens = current.set(scope), listener.set(scope.note), standing.set(partial(answering.answer, scope))
    try:
        yield
    finally:
        scope.close()
        _reset(tokens)


@contextmanager
def _shut(name: Name, opener: FrameType | None) -> Iterator[None]:
    tokens = current.set(None), _forbidden.set(True), standing.set(None)
    try:
        yield
    finally:
        _reset(tokens)


class _Block:
    """For `with`, for `async with`, and as a decorator of sync and async functions."""

    def __init__(self, make: Callable[[Name, FrameType | None], AbstractContextManager[None]]) -> None:
        self._make = make

    def _enter(self, caller: FrameType) -> None:
        code = caller.f_code
        manager = self._make(lambda: code, caller)
        manager.__enter__()
        _entered.set((*_entered.get(), (self, manager)))

    def __enter__(self) -> None:
        self._enter(sys._getframe(1))

    def __exit__(self, *error: object) -> None:
        for last in [each for each in _entered.get() if each[0] is self][-1:]:
            _entered.set(tuple(each for each in _entered.get() if each is not last))
            last[1].__exit__(None, None, None)

    async def __aenter__(self) -> None:
        self._enter(sys._getframe(1))

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()

    def __call__(self, function: F) -> F:
        def name() -> Hashable:
            return id(function)

        def call(*args: object, **kwargs: object) -> object:
            with self._make(name, sys._getframe()):
                return self._finish(function(*args, **kwargs))

        async def acall(*args: object, **kwargs: object) -> object:
            with self._make(name, None):
                return self._finish(await function(*args, **kwargs))

        return cast(F, wraps(function)(acall if iscoroutinefunction(function) else call))

    def _finish(self, result: object) -> object:
        return result


class _SQLOnly(_Block):
    def _finish(self, result: Any) -> object:
        """A view's template is rendered after it has returned, and evaluates its querysets only then."""
        if isinstance(result, SimpleTemplateResponse) and not result.is_rendered:
            state, render = vars(result), self(result.render)

            def render_once() -> object:
                state.pop("render", None)  # or the response could not be pickled
                return render()

            state["render"] = render_once
        return result


def read_scope() -> _Block:
    """Inside, plain querysets of mirrored and watched models are answered without SQL where they can be.

    The scope sees every commit that had returned when it began, and its own. Also a decorator.
    """
    return _Block(opened)


def sql_only() -> _Block:
    """Inside, plain querysets use SQL, whatever scopes are opened around or within. Also a decorator."""
    return _SQLOnly(_shut)
