"""Lets Redis run scripts while Python prepares the next ones."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from django_redis_index.store.pool import Pipeline
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

T = TypeVar("T")


def run_during(calls: Sequence[Call], work: Callable[[], T]) -> tuple[list[object], T]:
    """The replies to calls on one partition or more, and the result of `work`.

    A reply is an exception if the call may not have run. `Transport.run` knows what to do about that.
    """
    redis = transport()
    with closing(Pipeline(calls)) as pipeline:
        with redis.client():
            pipeline.send(redis.pools.pool_for)
        result = work()
        with redis.client():
            return pipeline.receive(), result
