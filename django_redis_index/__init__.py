"""Mirror Django rows into Redis, and query them with the ORM's own spelling.

Public: the names below, and the modules `admin`, `dashboard`, `middleware`, `panels`, `signals` and
`testing`. The rest is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.indexes import GeoIndex, Leaderboard, SetIndex, SortedIndex, TextIndex, UniqueIndex

if TYPE_CHECKING:
    from django_redis_index.capture.delivery import bulk_writes
    from django_redis_index.drift import DriftReport, check_drift
    from django_redis_index.groups.group import CacheGroup
    from django_redis_index.mirrored import RedisIndexMixin, register
    from django_redis_index.query.queryset import RedisIndexManager, RedisIndexQuerySet
    from django_redis_index.query.scope_blocks import read_scope, sql_only

__all__ = [
    "CacheGroup",
    "DriftReport",
    "GeoIndex",
    "Leaderboard",
    "NotServed",
    "RedisIndexError",
    "RedisIndexManager",
    "RedisIndexMixin",
    "RedisIndexQuerySet",
    "SetIndex",
    "SortedIndex",
    "TextIndex",
    "UniqueIndex",
    "bulk_writes",
    "check_drift",
    "read_scope",
    "register",
    "sql_only",
]

# These define or use models, which cannot be imported while Django is still loading this app.
_LATER = {
    "CacheGroup": "groups.group",
    "DriftReport": "drift",
    "RedisIndexManager": "query.queryset",
    "RedisIndexMixin": "mirrored",
    "RedisIndexQuerySet": "query.queryset",
    "bulk_writes": "capture.delivery",
    "check_drift": "drift",
    "read_scope": "query.scope_blocks",
    "register": "mirrored",
    "sql_only": "query.scope_blocks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LATER[name]}"), name)
