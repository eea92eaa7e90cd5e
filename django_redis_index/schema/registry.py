"""Which models are mirrored, and which tables feed them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.declaration import Declaration, Source

_declarations: dict[tuple[Any, str], Declaration] = {}


def add(declaration: Declaration) -> None:
    key = (declaration.model, declaration.group)
    if key in _declarations:
        raise ImproperlyConfigured(
            f"{declaration.label} is declared twice. Keep one of them, and import it where it is needed."
        )
    _declarations[key] = declaration
    feeds.cache_clear()


def remove(declaration: Declaration) -> None:
    del _declarations[declaration.model, declaration.group]
    feeds.cache_clear()


def find(model: Any) -> Declaration | None:
    return _declarations.get((model._meta.concrete_model, ""))


def everything() -> list[Declaration]:
    return sorted(_declarations.values(), key=lambda each: each.label)


def select(labels: Iterable[str]) -> list[Declaration]:
    """The declarations for `app` and `app.Model` labels; all of them for no label."""
    chosen: list[Declaration] = []
    for label in labels:
        matches = [
            each
            for each in everything()
            if label.lower() in (each.model._meta.app_label.lower(), each.model._meta.label_lower)
        ]
        if not matches:
            known = ", ".join(dict.fromkeys(each.model._meta.label for each in everything()))
            raise RedisIndexError(f"No mirrored model matches {label!r}. Mirrored models: {known or 'none'}.")
        chosen += matches
    return list(dict.fromkeys(chosen)) or everything()


def cascading_models(model: Any, seen: frozenset[Any] = frozenset()) -> set[Any]:
    """The models whose deletion changes `model`'s table inside the database (DB_CASCADE and its kin)."""
    found = set()
    for field in model._meta.concrete_fields:
        if field.is_relation and hasattr(field.remote_field.on_delete, "on_delete_sql"):
            parent = field.related_model
            if parent not in seen:
                found |= {parent} | cascading_models(parent, seen | {parent})
    return found


def cascades_into(declaration: Declaration) -> set[Any]:
    models = [declaration.model, *(field.remote_field.through for field in declaration.many_fields)]
    return set().union(*map(cascading_models, models))


@cache
def feeds() -> dict[str, list[tuple[Declaration, Source | None]]]:
    """Per table, the mirrors that a write to it can change. None: only by a cascade, on delete."""
    found: dict[str, list[tuple[Declaration, Source | None]]] = defaultdict(list)
    for declaration in everything():
        if not declaration.faults:
            for source in declaration.sources:
                found[source.table].append((declaration, source))
            for model in cascades_into(declaration):
                found[model._meta.db_table].append((declaration, None))
    return dict(found)
