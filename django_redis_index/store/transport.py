"""Runs scripts on Redis, and stays away for a cool-down once it has failed."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from time import monotonic
from typing import Any

from hiredis import pack_command
from redis import exceptions

from django_redis_index import conf
from django_redis_index._logging import logger, report
from django_redis_index.exceptions import NotServed
from django_redis_index.store import clients
from django_redis_index.store.scripts import Call

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_SERVER_UNFIT = (exceptions.ReadOnlyError, exceptions.ClusterDownError)


class Transport:
    def __init__(self) -> None:
        self.address = clients.address()
        self._idle: list[Any] = []
        self._away_until = 0.0
        self._async_clients: dict[asyncio.AbstractEventLoop, tuple[Any, AsyncIterator[None]]] = {}

    @cached_property
    def _client(self) -> Any:
        return clients.build(self.address)

    def _admit(self) -> None:
        if self._away_until:
            if monotonic() < self._away_until:
                raise NotServed("redis-away", "Redis failed a moment ago, and is left alone for a cool-down.")
            # One caller tries again. The others keep to SQL until it has an answer.
            self._away_until = monotonic() + 2 * conf.settings().timeout

    def _succeeded(self) -> None:
        if self._away_until:
            self._away_until = 0.0
            logger.info("Redis answers again.")

    def _failed(self, error: BaseException) -> NotServed:
        cause = f"{type(error).__name__}: {error}"
        refused = isinstance(error, exceptions.ResponseError) and not isinstance(error, _SERVER_UNFIT)
        if refused and not str(error).startswith(("BUSY", "MASTERDOWN")) and "READONLY" not in str(error):
            self._succeeded()
            report(type(error), "Redis refused a command (%s).", cause, level=logging.ERROR)
            return NotServed("redis-error", f"Redis refused a command ({cause}).")
        if not self._away_until:
            logger.warning("Redis is away (%s). Reads use SQL until it answers again.", cause)
        self._away_until = monotonic() + conf.settings().cool_down
        self.close()  # after a failover, idle connections lead to the wrong server
        return NotServed("redis-away", f"Redis is away ({cause}).")

    @contextmanager
    def client(self) -> Iterator[Any]:
        """A redis-py client for plain commands. Failures leave the block as NotServed."""
        self._admit()
        try:
            yield self._client
        except _FAILURES as error:
            raise self._failed(error) from None
        self._succeeded()

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """The calls' replies. On a single server they take one round trip together."""
        self._admit()
        try:
            replies = (
                [self._on_cluster(call) for call in calls] if self.address.cluster else self._on_server(calls)
            )
        except _FAILURES as error:
            raise self._failed(error) from None
        self._succeeded()
        return replies

    def _on_cluster(self, call: Call) -> Any:
        script, keys, args = call
        try:
            return self._client.execute_command("EVALSHA", script.sha, len(keys), *keys, *args)
        except exceptions.NoScriptError:
            return self._client.execute_command("EVAL", script.source, len(keys), *keys, *args)

    def _on_server(self, calls: Sequence[Call]) -> list[Any]:
        # Bare connections: the client and its pool cost more than a whole lookup does in Redis.
        try:
            connection, reused = self._idle.pop(), True
        except IndexError:
            pool = self._client.connection_pool
            connection, reused = pool.connection_class(**pool.connection_kwargs), False
        try:
            try:
                if not reused:
                    # Only connect() asks Sentinel for the primary. Sending would dial the default address.
                    connection.connect()
                replies = _exchange(connection, calls)
            except exceptions.ConnectionError:
                if not reused:
                    raise
                # The server may have closed it while idle. Every script is safe to run twice.
                connection.disconnect()
                connection.connect()
                replies = _exchange(connection, calls)
        except BaseException:
            connection.disconnect()  # replies may be left unread
            raise
        self._idle.append(connection)
        return replies

    async def async_client(self) -> Any:
        loop = asyncio.get_running_loop()
        if loop not in self._async_clients:
            for closed in [each for each in list(self._async_clients) if each.is_closed()]:
                self._async_clients.pop(closed, None)
            closer = self._close_with(loop)
            self._async_clients[loop] = clients.build(self.address, asynchronous=True), closer
            await anext(closer)
        return self._async_clients[loop][0]

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[None]:
        # A loop has no hook for its end, but it does finish its asynchronous generators.
        try:
            yield
        finally:
            await self._async_clients.pop(loop)[0].aclose()

    async def arun(self, calls: Sequence[Call]) -> list[Any]:
        self._admit()
        try:
            client = await self.async_client()
            # In order: a cache group checks the lease before it reads the entry.
            replies = [await _evaluate(client, call) for call in calls]
        except _FAILURES as error:
            raise self._failed(error) from None
        self._succeeded()
        return replies

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in list(idle):
            connection.disconnect()


def _exchange(connection: Any, calls: Sequence[Call]) -> list[Any]:
    commands = [
        pack_command((b"EVALSHA", script.sha, len(keys), *keys, *args)) for script, keys, args in calls
    ]
    connection.send_packed_command((b"".join(commands),), False)
    replies, unknown = [], False
    for _ in calls:
        try:
            replies.append(connection.read_response())
        except exceptions.NoScriptError:
            unknown = True
            replies.append(exceptions.NoScriptError)
    for position, (script, keys, args) in enumerate(calls if unknown else ()):
        if replies[position] is exceptions.NoScriptError:
            connection.send_packed_command(
                (pack_command((b"EVAL", script.source, len(keys), *keys, *args)),), False
            )
            replies[position] = connection.read_response()
    return replies


async def _evaluate(client: Any, call: Call) -> Any:
    script, keys, args = call
    try:
        return await client.execute_command("EVALSHA", script.sha, len(keys), *keys, *args)
    except exceptions.NoScriptError:
        return await client.execute_command("EVAL", script.source, len(keys), *keys, *args)


@cache
def transport() -> Transport:
    if not conf.settings().enabled:
        raise NotServed("disabled", 'REDIS_INDEX["ENABLED"] is False.')
    return Transport()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=transport.cache_clear)
