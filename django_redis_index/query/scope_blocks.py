"""`read_scope()` and `sql_only()`."""

import sys
from asyncio import _get_running_loop
from collections.abc import Callable, Hashable
from functools import partial, wraps
from inspect import unwrap
from types import CodeType, FrameType
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.template.response import SimpleTemplateResponse

from django_redis_index import _context, conf
from django_redis_index._boundary import contain
from django_redis_index._context import Override
from django_redis_index._orm.compilers import Statement
from django_redis_index.query import pipeline, streaming
from django_redis_index.query.reads import PlainRead
from django_redis_index.query.scope import Scope, current_scope
from django_redis_index.query.verifying import sampling

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Name = Callable[[], Hashable]


def _answer(scope: Scope, statement: Statement) -> object:
    model, read = statement.model, None
    try:
        # On an event loop, Django raises.
        if scope.open and model and not _get_running_loop():
            read = PlainRead(scope, model, statement)
    except Exception as error:
        contain(error, "SQL answers the reads of scopes.")
    return pipeline.answer(read) if read else statement.by_sql()


class _Opened(Override):
    def __init__(self, scope: Scope) -> None:
        super().__init__(scope=scope, scope_handler=partial(_answer, scope))
        self._scope = scope

    def __exit__(self, *error: object) -> None:
        self._scope.close()
        super().__exit__()


def opened(name: Name, opener: FrameType | None = None, function: CodeType | None = None) -> Override:
    if _context.current().sql_only:
        return Override()
    if conf.in_shadow() and not (current_scope() or sampling.is_drawn()):
        return _only_sql()
    return _Opened(Scope(name, opener, function))


def keep_while_streaming(response: T) -> T:
    """Call it in a scope, which a streamed response then has again while it makes its chunks."""
    if (ended := current_scope()) is not None:
        streaming.stream_within(response, lambda opener: _reopened(ended, opener))
    return response


def _reopened(ended: Scope, opener: FrameType | None) -> Override:
    return Override() if _context.current().sql_only else _Opened(ended.reopened(opener))


def _only_sql(*unused: object) -> Override:
    return Override(sql_only=True, scope_handler=None)


class _Block:
    """For `with`, for `async with`, and as a decorator of sync and async functions."""

    def __init__(self, make: Callable[..., Override]) -> None:
        self._make = make

    def _enter(self, caller: FrameType) -> None:
        code = caller.f_code
        manager = self._make(lambda: code, caller)
        # Not on the block itself, which threads and tasks may share.
        manager.include(blocks=(*_context.current().blocks, (self, manager)))
        manager.__enter__()

    def __enter__(self) -> None:
        self._enter(sys._getframe(1))

    def __exit__(self, *error: object) -> None:
        entered = _context.current().blocks
        for entry in reversed(entered):
            if entry[0] is self:
                entry[1].__exit__()
                if entry in (left := _context.current().blocks):  # a generator has left it out of turn
                    _context.update(blocks=tuple(each for each in left if each is not entry))
                return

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
        return keep_while_streaming(result)


class _SQLOnly(_Block):
    def _finish(self, result: Any) -> object:
        """A view's template is rendered after it has returned, and evaluates its querysets only then."""
        if isinstance(result, SimpleTemplateResponse) and not result.is_rendered:
            state, render = vars(result), self(result.render)

            def render_once() -> object:
                state.pop("render", None)  # or the response could not be pickled
                return render()

            state["render"] = render_once
        streaming.stream_within(result, _only_sql)
        return result


def read_scope() -> _Block:
    """Inside, plain querysets of mirrored and watched models are answered without SQL where they can be.

    The scope sees every commit that had returned when it began, and its own. Also a decorator.
    """
    return _Block(opened)


def sql_only() -> _Block:
    """Inside, plain querysets use SQL, whatever scopes are opened around or within. Also a decorator."""
    return _SQLOnly(_only_sql)
