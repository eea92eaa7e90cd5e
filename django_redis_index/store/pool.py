"""Pools of bare connections that run scripts. redis-py's pool probes a connection before each use.

Every script is safe to run twice, so one whose fate is unknown is simply sent again.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from threading import Timer
from typing import Any

import hiredis
from redis import exceptions
from redis.exceptions import ConnectionError, NoScriptError, ResponseError

from django_redis_index.store.scripts import Call

#: But for so many, connections that are unused for this long are closed.
KEPT_IDLE, IDLE_SECONDS = 2, 5.0
UNANSWERED = ResponseError()

_pack: Callable[[tuple[Any, ...]], bytes] = hiredis.pack_command


def _packed(calls: Sequence[Call], with_source: bool) -> tuple[bytes]:
    """With `with_source`, the scripts' text is sent, for a server that does not know them."""
    verb, commands = b"EVAL" if with_source else b"EVALSHA", b""
    for call in calls:
        script, args = call.script.source if with_source else call.script.sha, call.args
        if int in map(type, args):  # hiredis crashes if a signal's handler raises while it writes one out
            args = tuple([b"%d" % each if type(each) is int else each for each in args])
        commands += _pack((verb, script, b"%d" % len(call.keys), *call.keys, *args))
    return (commands,)


def _first_unknown_script(replies: list[object]) -> int | None:
    """Where to send again from, so that the calls still run in order. Raises any other error."""
    for at, reply in enumerate(replies):
        if type(reply) is NoScriptError:
            return at
        if isinstance(reply, ResponseError):
            raise reply
    return None


class _BasePool(ABC):
    """The idle connections to one server. Each is used by one caller at a time."""

    def __init__(self, pool: Any) -> None:
        self._new_connection = partial(pool.connection_class, **pool.connection_kwargs)
        self._idle: list[Any] = []
        self._sweeping = False
        self._unused = 0  # how many at the bottom of `idle` nobody has taken since the sweep was planned

    def _put_back(self, connection: Any) -> None:
        self._idle.append(connection)
        if len(self._idle) > KEPT_IDLE and not self._sweeping:
            self._plan_sweep()

    def _plan_sweep(self) -> None:
        self._sweeping, self._unused = True, len(self._idle)
        self._sweep_later()

    @abstractmethod
    def _sweep_later(self) -> None: ...

    def _spare(self) -> Iterator[Any]:
        """Takes out the connections that are to be closed."""
        with suppress(IndexError):
            for _ in range(min(self._unused, len(self._idle) - KEPT_IDLE)):
                yield self._idle.pop(0)
        self._sweeping = False
        if len(self._idle) > KEPT_IDLE:
            self._plan_sweep()

    def _take(self) -> tuple[Any, bool]:
        """A connection, and whether it was used before. A new one is not connected yet."""
        try:
            if self._sweeping:
                self._unused = min(self._unused, len(self._idle) - 1)
            return self._idle.pop(), True
        except IndexError:
            return self._new_connection(), False


class Pool(_BasePool):
    def run(self, calls: Sequence[Call]) -> list[object]:
        """The calls' replies, in one round trip."""
        try:
            replies = self.receive(self.send(calls), len(calls))
        except _ClosedWhileIdle:
            replies = self.receive(self.send(calls), len(calls))
        if (at := _first_unknown_script(replies)) is not None:
            replies[at:] = self.receive(self.send(calls[at:], with_source=True), len(calls) - at)
            _first_unknown_script(replies)
        return replies

    def send(self, calls: Sequence[Call], with_source: bool = False) -> tuple[Any, bool]:
        connection, reused = taken = self._take()
        try:
            if not reused:
                # Only connect() asks Sentinel for the primary. Sending would dial the default address.
                connection.connect()
            connection.send_packed_command(_packed(calls, with_source), False)
        except BaseException as error:
            raise self._dropped(taken, error) from None
        return taken

    def receive(self, taken: tuple[Any, bool], count: int) -> list[object]:
        """An error that Redis replies with takes that reply's place."""
        replies = []
        for _ in range(count):
            try:
                replies.append(taken[0].read_response())
            except ResponseError as error:
                replies.append(error)
            except BaseException as error:
                raise self._dropped(taken, error) from None
        self._put_back(taken[0])
        return replies

    def pool_for(self, key: bytes) -> "Pool":
        return self

    def _sweep_later(self) -> None:
        timer = Timer(IDLE_SECONDS, lambda: [each.disconnect() for each in self._spare()])
        timer.daemon = True
        with suppress(RuntimeError):  # the process is ending
            timer.start()

    def _dropped(self, taken: tuple[Any, bool], error: BaseException) -> BaseException:
        taken[0].disconnect()  # replies may be left unread
        if taken[1] and isinstance(error, ConnectionError):
            self.close()
            return _ClosedWhileIdle(error)
        return error

    def close(self) -> None:
        with suppress(IndexError):
            while True:  # one by one, so that no other thread takes one that we close
                self._idle.pop().disconnect()


class Pipeline:
    """Calls that their servers work on side by side. Close it, since replies may be left unread.

    Where a call was refused or may not have run, its reply is a ResponseError.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = calls
        self._positions: dict[Pool, list[int]] = {}
        self._sent: dict[Pool, tuple[Any, bool]] = {}

    def send(self, pool_for: Callable[[bytes], Pool]) -> None:
        for at, call in enumerate(self._calls):
            with suppress(exceptions.RedisClusterException):  # no node is known for the slot
                self._positions.setdefault(pool_for(call.keys[0]), []).append(at)
        for pool, positions in self._positions.items():
            with suppress(ConnectionError):
                self._sent[pool] = pool.send([self._calls[at] for at in positions])

    def receive(self) -> list[object]:
        replies: list[object] = [UNANSWERED] * len(self._calls)
        for pool in list(self._sent):
            with suppress(ConnectionError):
                received = pool.receive(self._sent.pop(pool), len(self._positions[pool]))
                for at, reply in zip(self._positions[pool], received, strict=True):
                    replies[at] = reply
        return replies

    def close(self) -> None:
        for connection, _ in self._sent.values():
            connection.disconnect()


class AsyncPool(_BasePool):
    """For one event loop."""

    def __init__(self, client: Any) -> None:
        super().__init__(client.connection_pool)
        self._client, self._timeout = client, client.connection_pool.connection_kwargs["socket_timeout"]
        self._busy = 0  # connections that are taken

    async def run(self, calls: Sequence[Call]) -> list[Any]:
        try:
            replies = await self._exchange(calls, with_source=False)
        except _ClosedWhileIdle:
            replies = await self._exchange(calls, with_source=False)
        if (at := _first_unknown_script(replies)) is not None:
            replies[at:] = await self._exchange(calls[at:], with_source=True)
            _first_unknown_script(replies)
        return replies

    async def _exchange(self, calls: Sequence[Call], with_source: bool) -> list[object]:
        connection, reused = self._take()
        self._busy += 1
        try:
            if self._busy > 1:  # let the other tasks prepare theirs, so that Redis wakes once for all
                await asyncio.sleep(0)
            if not reused:
                await connection.connect()
                connection.socket_timeout = None  # or redis-py would start a task for each send
            replies = await self._replies(connection, _packed(calls, with_source), len(calls))
        except BaseException as error:
            await connection.disconnect(nowait=True)  # replies may be left unread
            if reused and isinstance(error, ConnectionError):
                await self.close()
                raise _ClosedWhileIdle(error) from None
            raise
        finally:
            self._busy -= 1
        self._put_back(connection)
        return replies

    async def _replies(self, connection: Any, commands: tuple[bytes], count: int) -> list[object]:
        replies: list[object] = []
        try:
            async with asyncio.timeout(self._timeout) as timeout:
                await connection.send_packed_command(commands, False)
                for _ in range(count):
                    if replies:  # each has the whole timeout
                        timeout.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    try:
                        replies.append(await connection.read_response())
                    except ResponseError as error:
                        replies.append(error)
        except TimeoutError:
            raise exceptions.TimeoutError(f"No reply within {self._timeout:g} s") from None
        return replies

    def _sweep_later(self) -> None:
        asyncio.get_running_loop().call_later(IDLE_SECONDS, self._begin_sweep, context=Context())

    def _begin_sweep(self) -> None:
        self._sweep = asyncio.gather(
            *(each.disconnect(nowait=True) for each in self._spare()), return_exceptions=True
        )

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)
        await self._client.aclose()


class _ClosedWhileIdle(ConnectionError):
    """The server closed a connection while it was idle. A new one may well work."""
