"""What following a hint would cost in Redis."""

from collections.abc import Sequence
from contextlib import suppress
from threading import Lock

from cachetools import TTLCache, cached
from django.apps import apps

from django_redis_index._logging import FAULTS
from django_redis_index._process import owned
from django_redis_index.adviser.boundary import about_one_model
from django_redis_index.indexes import Index
from django_redis_index.indexes.parsing import parse
from django_redis_index.schema import registry, secrets
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync.estimate import estimate
from django_redis_index.sync.mirror import database_for
from django_redis_index.sync.rebuild import PAGE_ROWS


def _with(label: str, added: Sequence[Index]) -> Declaration | None:
    """None where even a trial copy would put rows in Redis that are meant to stay out of it."""
    model = apps.get_model(label)
    now = registry.find(model)
    if model in registry.left_alone([label]) or (now and now.watched):
        return None
    if now is None:
        if secrets.has_secret_key(model._meta.pk_fields):
            return None
        return Declaration(model, {"indexes": added}, origin="settings")
    options = now.options | {"indexes": [*now.options.get("indexes", ()), *added]}
    return Declaration(model, options, origin="settings" if now.origin == "wildcard" else now.origin)


@owned
@cached(TTLCache(maxsize=256, ttl=600), lock=Lock())
def added_bytes(label: str, indexes: tuple[str, ...]) -> int | None:
    """Of these indexes, or with none of the whole mirror. None if a trial copy cannot be made just now."""
    with about_one_model(label), suppress(*FAULTS):
        declaration = _with(label, list(map(parse, indexes)))
        if declaration and not declaration.faults:
            database = database_for(declaration.model)
            memory = estimate(declaration, database, PAGE_ROWS).memory
            return sum(memory[name] for name in indexes or memory)
    return None
