"""Values as bytes, by the serializer and compressor of the cache alias."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.core.cache import caches
from django.core.cache.backends.redis import RedisSerializer
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache

from django_redis_index import conf
from django_redis_index._process import owned

MAX_BYTES = 4_000_000  # more could outlast TIMEOUT, which would count as an outage


@owned
@cache
def _serializer() -> tuple[Callable[[Any], Any], Callable[[bytes], Any]]:
    alias = conf.cache_alias()
    if alias and issubclass(import_string(alias["BACKEND"]), RedisCache):
        backend: Any = caches[conf.settings().cache]
        return backend.client.encode, backend.client.decode
    given = alias.get("OPTIONS", {}).get("serializer") or RedisSerializer
    given = import_string(given) if isinstance(given, str) else given
    serializer = given() if callable(given) else given
    return serializer.dumps, serializer.loads


def version() -> str:
    """The alias's VERSION. Each has its own entries, but they expire together, as in a rolling deploy."""
    return str(conf.cache_alias().get("VERSION", 1))


def dump(value: object) -> bytes:
    dumped = _serializer()[0](value)
    return dumped if isinstance(dumped, bytes) else str(dumped).encode()  # integers are left as they are


def load(stored: bytes) -> object:
    return _serializer()[1](stored)
