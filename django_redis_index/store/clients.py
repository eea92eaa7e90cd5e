"""Builds redis-py clients from the settings. They never share django-redis's pools or timeouts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.retry
from django.core.cache.backends.redis import RedisCache as DjangoCache
from django.utils.module_loading import import_string
from django_redis.cache import RedisCache
from redis.backoff import NoBackoff
from redis.connection import parse_url

from django_redis_index import conf
from django_redis_index.exceptions import Disabled

_MAX_CONNECTIONS = 10_000  # one per busy thread or task; redis-py's default is 100
_NOT_BORROWED = ("timeout", "retry_on_timeout", "retry_on_error", "parser_class", "pool_class", "serializer")


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    options: dict[str, object] = field(repr=False)
    cluster: bool = False
    sentinels: tuple[tuple[str, int], ...] = ()
    sentinel_options: dict[str, object] = field(default_factory=dict, repr=False)


class _AsyncUnderSentinel(redis.asyncio.Redis):
    async def aclose(self, close_connection_pool: bool | None = None) -> None:
        """Closes the connections to the sentinels too, which would outlive their event loop."""
        pool: Any = self.connection_pool
        for sentinel in pool.sentinel_manager.sentinels:
            await sentinel.aclose()
        await super().aclose(close_connection_pool)


def address() -> Address:
    """Where Redis is. Raises NotServed if the settings do not say."""
    settings = conf.settings()
    if settings.url:
        return Address(settings.url, settings.options, settings.cluster)
    alias = conf.cache_alias()
    backend = import_string(alias["BACKEND"]) if alias else object
    given, location = alias.get("OPTIONS", {}), alias.get("LOCATION")
    sharded = "Shard" in str(given.get("CLIENT_CLASS"))
    if not issubclass(backend, RedisCache | DjangoCache) or sharded or not location:
        raise Disabled(
            f"CACHES[{settings.cache!r}] is not one Redis server, so every read uses SQL.",
            'Name a django-redis alias in REDIS_INDEX["CACHE"], or set REDIS_INDEX["URL"].',
        )
    options = dict(given if issubclass(backend, DjangoCache) else given.get("CONNECTION_POOL_KWARGS", {}))
    options |= {name.lower(): given[name] for name in ("USERNAME", "PASSWORD") if given.get(name)}
    options = {name: value for name, value in options.items() if name not in _NOT_BORROWED}
    primary = re.split("[;,]", location)[0] if isinstance(location, str) else next(iter(location))
    sentinels = tuple(given.get("SENTINELS", ()))
    return Address(
        primary, options | settings.options, settings.cluster, sentinels, given.get("SENTINEL_KWARGS") or {}
    )


def build(where: Address, asynchronous: bool = False, nodes: Sequence[tuple[str, int]] = ()) -> Any:
    library: Any = redis.asyncio if asynchronous else redis
    timeout = conf.settings().timeout
    # No retries: one short timeout is all that an outage may cost.
    quick = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": library.retry.Retry(NoBackoff(), 0),
    }
    try:
        in_url = dict(parse_url(where.url))
    except ValueError:
        raise Disabled("The Redis URL is not valid.", "Write it as redis://host:6379/0.") from None
    options = where.options | in_url | quick
    options |= {"decode_responses": False, "protocol": 2, "max_connections": _MAX_CONNECTIONS}
    for name in ("is_master", *_NOT_BORROWED):
        options.pop(name, None)
    if nodes:  # the one in the settings may be the one that has failed
        options["startup_nodes"] = [library.cluster.ClusterNode(*each) for each in nodes]
    try:
        return _client(library, where, options, quick)
    except (TypeError, ValueError) as error:
        # redis-py names the option, and never its value.
        raise Disabled(
            f"redis-py does not take the connection options ({error}).",
            'Correct the URL, the cache alias or REDIS_INDEX["OPTIONS"].',
        ) from None


def _client(library: Any, where: Address, options: dict[str, Any], quick: dict[str, Any]) -> Any:
    kind = options.pop("connection_class", redis.Connection)
    # TLS may be asked for in three ways, and none of them may end in plain text.
    secure = options.pop("ssl", False) or issubclass(kind, redis.SSLConnection)
    if where.cluster:
        options.pop("db", None)
        return library.RedisCluster(require_full_coverage=False, ssl=bool(secure), **options)
    if where.sentinels:
        # Until it has asked a sentinel, a connection would point at redis-py's default address.
        options["host"], options["port"] = where.sentinels[0]
        sentinel = library.Sentinel(where.sentinels, sentinel_kwargs=where.sentinel_options | quick)
        service = urlsplit(where.url).netloc.rpartition("@")[2].partition(":")[0]
        kind = redis.Redis if library is redis else _AsyncUnderSentinel
        client = sentinel.master_for(service, kind, ssl=bool(secure), **options)
    else:
        unix = issubclass(kind, redis.UnixDomainSocketConnection)
        name = "UnixDomainSocketConnection" if unix else "SSLConnection" if secure else "Connection"
        pool = library.ConnectionPool(connection_class=getattr(library.connection, name), **options)
        client = library.Redis.from_pool(pool)
    pool = client.connection_pool
    pool.connection_class(**pool.connection_kwargs)  # tries the options, and does not connect
    return client
