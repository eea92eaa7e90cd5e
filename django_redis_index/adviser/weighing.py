"""What following a hint would cost in Redis."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from threading import Lock
from typing import Any

from cachetools import TTLCache, cached
from django.apps import apps
from django.db.models.functions import Upper

from django_redis_index._logging import FAULTS
from django_redis_index._process import owned
from django_redis_index.adviser.boundary import about_one_model
from django_redis_index.indexes import KINDS, Index, UniqueIndex
from django_redis_index.schema import registry, secrets
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync.estimate import estimate
from django_redis_index.sync.mirror import database_for
from django_redis_index.sync.rebuild import PAGE_ROWS

_CALLABLE: dict[str, Any] = {each.__name__: each for each in KINDS}
_CALLABLE |= {"UniqueIndex": UniqueIndex, "Upper": Upper}


def _built(node: ast.expr) -> Any:
    """The text comes from Redis, so it is never run."""
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        named = {str(each.arg): _built(each.value) for each in node.keywords}
        return _CALLABLE[node.func.id](*map(_built, node.args), **named)
    return ast.literal_eval(node)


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
    with about_one_model(label), suppress(SyntaxError, *FAULTS):
        declaration = _with(label, [_built(ast.parse(each, mode="eval").body) for each in indexes])
        if declaration and not declaration.faults:
            database = database_for(declaration.model)
            memory = estimate(declaration, database, PAGE_ROWS).memory
            return sum(memory[name] for name in indexes or memory)
    return None
