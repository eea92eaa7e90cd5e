"""Runs scripts on Redis, and stays away for a cool-down once it has failed."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf
from time import monotonic
from typing import Any

from redis import exceptions

from django_redis_index import conf
from django_redis_index._logging import logger, report
from django_redis_index._process import one_per_process
from django_redis_index.exceptions import Disabled, NotServed, RedisAway, RedisRefused
from django_redis_index.store import clients
from django_redis_index.store.cluster import AsyncCluster, Cluster
from django_redis_index.store.pool import AsyncPool, Pool
from django_redis_index.store.scripts import Call

_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_UNAVAILABLE = (exceptions.ReadOnlyError, exceptions.ClusterDownError)
_TIMER_SLACK = 0.01
_LOGIN = "Check the user name and the password that the settings give for Redis."


@dataclass
class _LoopState:
    pools: AsyncPool | AsyncCluster
    closer: AsyncIterator[None]
    closings: int


class Transport:
    def __init__(self) -> None:
        self.address = clients.address()
        #: A script may name only keys of one slot. Some servers say so behind a single address.
        self.has_slots = self.address.cluster
        self._closings = 0
        self._away_until = 0.0
        self._cause, self._hint = "", ""  # of the last outage
        self._loops: dict[asyncio.AbstractEventLoop, _LoopState] = {}

    @cached_property
    def _client(self) -> Any:
        return clients.build(self.address)

    @cached_property
    def pools(self) -> Pool | Cluster:
        client = self._client
        return Cluster(client) if self.address.cluster else Pool(client.connection_pool)

    def _check_cool_down(self) -> None:
        if self._away_until:
            if monotonic() < self._away_until:
                reason = f"Redis failed a moment ago ({self._cause}), so it is not asked for a few seconds."
                raise RedisAway(reason, self._hint)
            # One caller tries again. The others keep to SQL until it has an answer.
            self._away_until = monotonic() + 2 * conf.settings().timeout

    def _succeeded(self) -> None:
        if self._away_until:
            self._away_until = 0.0
            logger.info("Redis answers again.")

    def _failed(self, error: BaseException) -> NotServed:
        cause = f"{type(error).__name__}: {error}"
        refused = isinstance(error, exceptions.ResponseError) and not isinstance(error, _UNAVAILABLE)
        if refused and not str(error).startswith(("BUSY", "MASTERDOWN")) and "READONLY" not in str(error):
            self._succeeded()
            if not self.has_slots and (
                isinstance(error, exceptions.ClusterCrossSlotError) or "CROSSSLOT" in cause
            ):
                self.has_slots = True
            else:
                report(type(error), "Redis refused a command (%s).", cause, level=logging.ERROR)
            return RedisRefused(f"Redis refused a command ({cause}).")
        if not self._away_until:
            logger.warning("Redis is away (%s). Reads use SQL until it answers again.", cause)
        self._cause, self._hint = cause, _LOGIN if isinstance(error, exceptions.AuthenticationError) else ""
        self._away_until = monotonic() + conf.settings().cool_down
        self.close()  # after a failover, idle connections lead to the wrong server
        return RedisAway(f"Redis is away ({cause}).", self._hint)

    @contextmanager
    def client(self) -> Iterator[Any]:
        """A redis-py client for plain commands. Failures leave the block as NotServed."""
        self._check_cool_down()
        try:
            yield self._client
        except _FAILURES as error:
            raise self._failed(error) from None
        self._succeeded()

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """The calls' replies. Calls of different scripts run in order, and the rest share a round trip."""
        if self._away_until:
            self._check_cool_down()
        return self._run(calls)

    def _run(self, calls: Sequence[Call]) -> list[Any]:
        try:
            replies = self.pools.run(calls)
        except _FAILURES as error:
            raise self._failed(error) from None
        if self._away_until:
            self._succeeded()
        return replies

    async def _on_this_loop(self) -> _LoopState:
        loop = asyncio.get_running_loop()
        if loop not in self._loops:
            for closed in [each for each in list(self._loops) if each.is_closed()]:
                self._loops.pop(closed, None)
            connect = partial(clients.build, self.address, True)
            pools = AsyncCluster(connect) if self.address.cluster else AsyncPool(connect())
            self._loops[loop] = _LoopState(pools, self._close_with(loop), self._closings)
            await anext(self._loops[loop].closer)
        state = self._loops[loop]
        if state.closings != self._closings:  # only the loop itself can close its connections
            state.closings = self._closings
            await state.pools.close()
        return state

    async def _close_with(self, loop: asyncio.AbstractEventLoop) -> AsyncIterator[None]:
        # A loop has no hook for its end, but it does finish its asynchronous generators.
        try:
            yield
        finally:
            await self._loops.pop(loop).pools.close()

    async def arun(self, calls: Sequence[Call]) -> list[object]:
        self._check_cool_down()
        deadline = inf
        try:
            pools = (await self._on_this_loop()).pools
            deadline = monotonic() + conf.settings().timeout
            replies = await pools.run(calls)
        except _FAILURES as error:
            if monotonic() < deadline + _TIMER_SLACK:
                raise self._failed(error) from None
            # The timeout itself came late, so other work held up the loop. Only a thread can judge Redis.
            return await asyncio.to_thread(self._run, calls)
        self._succeeded()
        return replies

    def close(self) -> None:
        self._closings += 1
        if "pools" in vars(self):
            self.pools.close()


@one_per_process
def transport() -> Transport:
    if not conf.settings().enabled:
        raise Disabled('REDIS_INDEX["ENABLED"] is False.')
    return Transport()
