"""`read_scope()` and `sql_only()`."""

import sys
from asyncio import _get_running_loop
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial, wraps
from inspect import unwrap
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.template.response import SimpleTemplateResponse

from django_redis_index import _context
from django_redis_index._boundary import contain
from django_redis_index._orm.compilers import Statement
from django_redis_index.query import pipeline
from django_redis_index.query.reads import PlainRead
from django_redis_index.query.scope import Scope
from django_redis_index.schema import registry

F = TypeVar("F", bound=Callable[..., Any])
Name = Callable[[], Hashable]


def _answer(scope: Scope, statement: Statement) -> object:
    model = statement.query.model
    try:
        # On an event loop, Django raises.
        ours = scope.open and model and not _get_running_loop() and registry.find(model)
    except Exception as error:
        contain(error, "SQL answers the reads of scopes.")
        ours = None
    return pipeline.answer(PlainRead(scope, model, statement)) if ours and model else statement.by_sql()


@contextmanager
def opened(name: Name, opener: FrameType | None = None, function: CodeType | None = None) -> Iterator[None]:
    if _context.current().sql_only:
        yield
        return
    scope = Scope(name, opener, function)
    try:
        with _context.override(scope=scope, scope_handler=partial(_answer, scope)):
            yield
    finally:
        scope.close()


def _shut(*unused: object) -> AbstractContextManager[None]:
    return _context.override(sql_only=True, scope_handler=None)


class _Block:
    """For `with`, for `async with`, and as a decorator of sync and async functions."""

    def __init__(self, make: Callable[..., AbstractContextManager[None]]) -> None:
        self._make = make

    def _enter(self, caller: FrameType) -> None:
        code = caller.f_code
        manager = self._make(lambda: code, caller)
        manager.__enter__()
        # Not on the block itself, which threads and tasks may share.
        _context.update(blocks=(*_context.current().blocks, (self, manager)))

    def __enter__(self) -> None:
        self._enter(sys._getframe(1))

    def __exit__(self, *error: object) -> None:
        entered = _context.current().blocks
        for last in [each for each in entered if each[0] is self][-1:]:
            _context.update(blocks=tuple(each for each in entered if each is not last))
            last[1].__exit__(None, None, None)

    async def __aenter__(self) -> None:
        self._enter(sys._getframe(1))

    async def __aexit__(self, *error: object) -> None:
        self.__exit__()

    def __call__(self, function: F) -> F:
        code = getattr(unwrap(function), "__code__", None)

        def name() -> Hashable:
            return id(function)

        def call(*args: object, **kwargs: object) -> object:
            with self._make(name, sys._getframe(), code):
                return self._finish(function(*args, **kwargs))

        async def acall(*args: object, **kwargs: object) -> object:
            with self._make(name, None, code):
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
