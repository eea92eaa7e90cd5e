"""Lets Redis run scripts while Python prepares the next ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from redis.exceptions import ConnectionError, ResponseError

from django_redis_index.store.cluster import Cluster
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

T = TypeVar("T")


def run_during(calls: Sequence[Call], work: Callable[[], T]) -> tuple[list[Any], T]:
    """The replies to calls on one partition or more, and the result of `work`.

    A reply is None if the call may not have run. `Transport.run` knows what to do about that.
    """
    link, replies = transport(), [None] * len(calls)
    shares: dict[Any, list[int]] = {}
    sent = {}
    try:
        with link.client(), suppress(ConnectionError):
            connections = link._connections
            for at, call in enumerate(calls):
                node = (
                    connections._pool_for(call.keys[0]) if isinstance(connections, Cluster) else connections
                )
                shares.setdefault(node, []).append(at)
            for node, share in shares.items():
                sent[node] = node.send([calls[at] for at in share])
        result = work()
        with link.client(), suppress(ConnectionError):
            for node in list(sent):
                for at, reply in zip(
                    shares[node], node.receive(sent.pop(node), len(shares[node])), strict=True
                ):
                    replies[at] = None if isinstance(reply, ResponseError) else reply
    finally:
        for connection, _ in sent.values():
            connection.disconnect()  # its replies are unread
    return replies, result
