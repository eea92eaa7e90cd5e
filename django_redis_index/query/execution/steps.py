"""Reads are generators that yield the I/O they need. Here they are run, with or without an event loop."""

from asyncio import _get_running_loop
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Protocol, Self, TypeVar

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation

from django_redis_index import _context
from django_redis_index._logging import logger
from django_redis_index._process import owned
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

T = TypeVar("T")
#: Yields script calls and is sent their replies; or yields blocking work and is sent its result.
Steps = Generator[list[Call] | Callable[[], Any], Any, T]


def leave_loop() -> None:
    """Yield this before I/O that blocks. A read that is being awaited then begins again in a thread."""


def drive(steps: Steps[T]) -> T:
    answer = None
    try:
        while True:
            need = steps.send(answer)
            answer = transport().run(need) if isinstance(need, list) else need()
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def adrive(steps: Steps[T]) -> T:
    answer: Any = None
    try:
        while True:
            if (need := steps.send(answer)) is leave_loop:
                raise SynchronousOnlyOperation
            answer = await (transport().arun(need) if isinstance(need, list) else sync_to_async(need)())
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


def together(reads: Sequence[Steps[Any]]) -> Steps[list[Any]]:
    """Run several reads side by side, so that they share their round trips."""
    results: list[object] = [None] * len(reads)
    answers: dict[int, Any] = dict.fromkeys(range(len(reads)))
    while answers:
        waiting: dict[int, list[Call]] = {}
        for at, answer in answers.items():
            try:
                need = reads[at].send(answer)
                while not isinstance(need, list):
                    need = reads[at].send((yield need))
                waiting[at] = need
            except StopIteration as stop:
                results[at] = stop.value
        replies = iter((yield [call for calls in waiting.values() for call in calls]) if waiting else ())
        answers = {at: [next(replies) for _ in calls] for at, calls in waiting.items()}
    return results


class _Resumable(Protocol):
    def resume(self, awaited: Self) -> None: ...


class _Suspend(BaseException):
    def __init__(self, steps: Steps[Any], read: _Resumable) -> None:
        self.steps, self.read = steps, read


@dataclass
class Replay:
    #: Each read that has been awaited, with its result or its exception.
    outcomes: list[tuple[Any, Any]] = field(default_factory=list)
    position: int = 0
    on_loop: bool = True


def run(steps: Steps[T], read: _Resumable) -> T:
    """Run a read for a synchronous method, which may itself be running under `on_loop`."""
    replay: Replay | None = _context.current().replay
    if replay is None:
        if _get_running_loop():
            _warn_of_blocking()
        return drive(steps)
    if replay.position == len(replay.outcomes):
        if replay.on_loop:
            raise _Suspend(steps, read)
        return drive(steps)
    awaited, outcome = replay.outcomes[replay.position]
    replay.position += 1
    if isinstance(outcome, Exception):
        read.resume(awaited)
        raise outcome
    return outcome  # type: ignore[no-any-return]


@owned
@cache
def _warn_of_blocking() -> None:
    logger.warning(
        "A synchronous read ran on an event loop. It blocks the loop, and raises SynchronousOnlyOperation "
        "whenever SQL must answer. Use aget(), acount() and their kin."
    )


def is_on_loop() -> bool:
    replay: Replay | None = _context.current().replay
    return replay is not None and replay.on_loop


def require_thread() -> None:
    if is_on_loop():
        raise SynchronousOnlyOperation


async def on_loop(method: Callable[[], T]) -> T:
    """Run a queryset's synchronous method without a thread, as long as Redis answers.

    When the method reaches a read, it is abandoned, the read is awaited, and the method runs again with
    the outcome at hand. So `first()`, `in_bulk()` and the rest keep Django's own logic. If it needs SQL,
    the last run happens in a thread.
    """
    replay = Replay()

    def attempt() -> T:
        replay.position = 0
        with _context.Override(replay=replay):
            return method()

    try:
        while True:
            try:
                return attempt()
            except _Suspend as suspended:
                steps, read = suspended.steps, suspended.read
            try:
                replay.outcomes.append((read, await adrive(steps)))
            except SynchronousOnlyOperation:
                raise
            except Exception as error:  # for the method to meet where a synchronous read would
                replay.outcomes.append((read, error))
    except SynchronousOnlyOperation:
        replay.on_loop = False
    return await sync_to_async(attempt)()
