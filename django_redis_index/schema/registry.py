"""Which models are mirrored, and which tables feed them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema import patterns
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.secrets import may_be_secret

Declarations = dict[tuple[type[Model], str], Declaration]  # by model and cache group

#: By the mixin, `register()` and cache groups.
_in_code: Declarations = {}
#: Kept, so that a model has the same declaration whatever is registered later.
_by_pattern: dict[type[Model], Declaration | None] = {}
_of_links: dict[tuple[type[Model], bool], Declaration | None] = {}


def add(declaration: Declaration) -> None:
    key = (declaration.model, declaration.group)
    if key in _in_code:
        raise ImproperlyConfigured(
            f"{declaration.label} is declared twice. Keep one of them, and import it where it is needed."
        )
    _in_code[key] = declaration
    _changed()


def remove(declaration: Declaration) -> None:
    del _in_code[declaration.model, declaration.group]
    _changed()


def forget_settings() -> None:
    _by_pattern.clear()
    _changed()


def _changed() -> None:
    for each in (_declarations, feeds, watchers, secret_columns):
        each.cache_clear()


@cache
def _declarations() -> Declarations:
    if not _by_pattern and patterns.given():
        _by_pattern.update(
            {
                model: patterns.declared_by(pattern, model)
                for model in apps.get_models(include_auto_created=True)
                if (pattern := patterns.best_for(model))
            }
        )
    found = {(model, ""): each for model, each in _by_pattern.items() if each} | _in_code
    for owner in [each for each in found.values() if not (each.group or each.faults)]:
        for field in owner.model._meta.local_many_to_many:
            if links := _links(owner, field, found):
                found[links.model, ""] = links
    return found


def _links(owner: Declaration, field: Any, found: Declarations) -> Declaration | None:
    """The table that Django makes for a many-to-many field goes with its model."""
    through = field.remote_field.through
    if isinstance(through, str) or not through._meta.auto_created or isinstance(field.related_model, str):
        return None
    named = patterns.best_for(through) not in (None, "*", patterns.best_for(owner.model))
    other = found.get((field.related_model._meta.concrete_model, ""))
    if named or (through, "") in _in_code or not (other or owner.origin in ("settings", "wildcard")):
        return None
    if (through, owner.watched) not in _of_links:
        _of_links[through, owner.watched] = patterns.unasked(through, {"rows": not owner.watched})
    return _of_links[through, owner.watched]


def _known() -> Declarations:
    return _declarations() if apps.models_ready else _in_code


def find(model: Any) -> Declaration | None:
    return _known().get((model._meta.concrete_model, ""))


def everything() -> list[Declaration]:
    return sorted(_known().values(), key=lambda each: each.label)


def _labels(declaration: Declaration) -> set[str]:
    options = declaration.model._meta
    owner = options.auto_created or declaration.model
    return {options.app_label.lower(), options.label_lower, owner._meta.label_lower}


def select(labels: Iterable[str]) -> list[Declaration]:
    """The declarations for `app` and `app.Model` labels; all of them for no label."""
    chosen: list[Declaration] = []
    for label in labels:
        matches = [each for each in everything() if label.lower() in _labels(each)]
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


@cache
def watchers() -> dict[str, Declaration]:
    """Per table, a mirror whose version moves with any change to it."""
    sound = [each for each in everything() if not (each.group or each.faults)]
    found = {source.table: each for each in sound for source in each.sources}
    return found | {each.model._meta.db_table: each for each in sound}


@cache
def secret_columns(table: str) -> set[str]:
    """Those of a watched table that no answer in Redis may select or test."""
    declaration = watchers()[table]
    links = (each.remote_field.through._meta for each in declaration.many_fields)
    linked = {
        f.column for each in links if each.db_table == table for f in each.concrete_fields if may_be_secret(f)
    }
    return declaration.secret_columns | linked
