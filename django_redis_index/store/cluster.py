"""Scripts on Redis Cluster. The nodes work side by side, so many partitions cost one round trip."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from contextvars import Context
from itertools import groupby
from typing import Any

from redis.exceptions import NoScriptError, ResponseError

from django_redis_index.store import pool
from django_redis_index.store.pool import UNANSWERED, Pipeline, Pool
from django_redis_index.store.scripts import Call


def _by_script(calls: Sequence[Call]) -> Iterator[list[Call]]:
    # Different scripts keep their order: a cache group checks the lease before it reads the entry.
    return (list(group) for _, group in groupby(calls, lambda call: call.script))


class Cluster:
    """Sends to the node that last had the slot. redis-py's client follows redirects and failovers."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._pools: dict[str, Pool] = {}
        self._slots_outdated = False  # a node has failed, and only the client can learn who took over

    def run(self, calls: Sequence[Call]) -> list[object]:
        replies = []
        for group in _by_script(calls):
            direct = [UNANSWERED] * len(group) if self._slots_outdated else self._direct(group)
            for call, reply in zip(group, direct, strict=True):
                replies.append(self._by_client(call) if isinstance(reply, ResponseError) else reply)
        self._slots_outdated = False
        return replies

    def _direct(self, calls: list[Call]) -> list[object]:
        with closing(Pipeline(calls)) as pipeline:
            pipeline.send(self.pool_for)
            return pipeline.receive()

    def pool_for(self, key: bytes) -> Pool:
        node = self._client.get_node_from_key(key)
        if node.name not in self._pools:
            self._pools[node.name] = Pool(self._client.get_redis_connection(node).connection_pool)
        return self._pools[node.name]

    def _by_client(self, call: Call) -> object:
        script, keys, args = call.script, call.keys, call.args
        try:
            return self._client.execute_command("EVALSHA", script.sha, len(keys), *keys, *args)
        except NoScriptError:
            return self._client.execute_command("EVAL", script.source, len(keys), *keys, *args)

    def close(self) -> None:
        self._slots_outdated = True
        for node in list(self._pools.values()):
            node.close()


class AsyncCluster:
    """`connect` takes the nodes that are known besides the one in the settings."""

    def __init__(self, connect: Callable[[list[tuple[str, int]]], Any]) -> None:
        self._connect, self._client = connect, connect([])
        self._nodes: list[tuple[str, int]] = []
        self._busy = self._most = self._most_lately = 0  # calls at once, each of which has a connection

    async def run(self, calls: Sequence[Call]) -> list[object]:
        replies: list[object] = []
        self._busy += len(calls)
        if self._most <= pool.KEPT_IDLE < self._busy:
            self._sweep_later()
        self._most, self._most_lately = max(self._most, self._busy), max(self._most_lately, self._busy)
        try:
            for group in _by_script(calls):
                replies += await asyncio.gather(*map(self._by_client, group), return_exceptions=True)
                if error := next((each for each in replies if isinstance(each, BaseException)), None):
                    raise error
        finally:
            self._busy -= len(calls)
        return replies

    def _sweep_later(self) -> None:
        self._most_lately = 0
        asyncio.get_running_loop().call_later(pool.IDLE_SECONDS, self._sweep, context=Context())

    def _sweep(self) -> None:
        if self._busy or 2 * self._most_lately > self._most:
            self._sweep_later()
        else:
            self._most, self._closing = 0, asyncio.ensure_future(self._replace().aclose())

    async def _by_client(self, call: Call) -> object:
        script, keys, args = call.script, call.keys, call.args
        try:
            return await self._client.execute_command("EVALSHA", script.sha, len(keys), *keys, *args)
        except NoScriptError:
            return await self._client.execute_command("EVAL", script.source, len(keys), *keys, *args)

    async def close(self) -> None:
        await self._replace().aclose()

    def _replace(self) -> Any:
        # A new client: before redis-py 7, one forgets for good the address of a node that has failed.
        self._nodes = [(node.host, node.port) for node in self._client.get_nodes()] or self._nodes
        old, self._client = self._client, self._connect(self._nodes)
        return old
