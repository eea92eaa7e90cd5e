"""Who is asking. An entry is checked, and its reads are asked again, only by whoever could have made them."""

from collections.abc import Hashable
from contextlib import suppress
from functools import cache, lru_cache

from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.models import Model

from django_redis_index._process import owned
from django_redis_index.database.vendors import VENDORS
from django_redis_index.exceptions import unsupported
from django_redis_index.following.questions import digest
from django_redis_index.query import visibility
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import write_alias


def home() -> str:
    """The database whose identity keeps a project's values and pages apart from those of its tests."""
    for alias in (DEFAULT_DB_ALIAS, *connections):
        if connections[alias].vendor in VENDORS:
            return alias
    raise unsupported("cache groups and pages without a PostgreSQL, MySQL or SQLite database")


def session_of(alias: str) -> bytes:
    """Raises NotServed unless we know the connection's server, role, schema, time zone and settings."""
    return _digest_of(visibility.session(alias).database.session_name())


@lru_cache(maxsize=1024)
def _digest_of(session: Hashable) -> bytes:
    return digest(ascii(session).encode())


def route_of(model: type[Model]) -> str:
    """Where the routers now send it."""
    if router.routers:
        with suppress(Exception):  # a router may need a hint or a tenant
            return write_alias(model)
    return ""


def asker() -> tuple[bytes, tuple[str, ...]]:
    """The session at `home()`, and some models' routes. They give most tenants entries of their own."""
    return session_of(home()), tuple(map(route_of, _one_model_per_app())) if router.routers else ()


@owned
@cache
def _one_model_per_app() -> list[type[Model]]:
    return list({each.model._meta.app_label: each.model for each in registry.everything()}.values())
