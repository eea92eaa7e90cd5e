"""Which models are mirrored, and which tables feed them."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db.models import ManyToManyField, Model

from django_redis_index._process import owned
from django_redis_index.columns.dialect import plain_name
from django_redis_index.exceptions import NotMirrored, RedisIndexError
from django_redis_index.schema import patterns, secrets
from django_redis_index.schema.declaration import Addition, Declaration, Source, leave_to_sql
from django_redis_index.schema.patterns import Outcome

T = TypeVar("T", bound=Outcome)
Declarations = dict[tuple[type[Model], str], Declaration]  # by model and cache group

#: By the mixin, `register()` and cache groups.
_in_code: Declarations = {}
#: Kept, so that a model has the same declaration whatever is registered later.
_by_pattern: dict[type[Model], Outcome] = owned({})
_of_links: dict[tuple[type[Model], bool], Outcome] = {}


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


def _changed() -> None:
    for each in (_declarations, feeds, feeds_by, watchers, _models_by_table, secret_columns):
        each.cache_clear()


@owned
@cache
def _declarations() -> Declarations:
    _spread_secrets()
    if not _by_pattern and patterns.given():
        _by_pattern.update(_by_settings())
    found = {(model, ""): each for model, each in _by_pattern.items() if isinstance(each, Declaration)}
    found |= _in_code
    for owner in [each for each in found.values() if not (each.group or each.faults)]:
        for field in owner.model._meta.local_many_to_many:
            if isinstance(links := _links(owner, field, found), Declaration):
                found[links.model, ""] = links
    return found


def _by_settings() -> dict[type[Model], Outcome]:
    return {
        model: patterns.declared_by(pattern, model)
        for model in apps.get_models(include_auto_created=True)
        if not model._meta.proxy and (pattern := patterns.best_for(model))
    }


def _spread_secrets() -> None:
    """A secret concerns other models too, such as a parent. Those examined without it start anew."""
    places = patterns.secret_places().union(
        *(secrets.places_of(each.model, each.options) for each in _in_code.values())
    )
    if places == secrets.named:
        return
    secrets.named = frozenset(places)
    _in_code.update({key: _newer(old, old.renewed()) for key, old in _in_code.items()})
    if _by_pattern:
        _by_pattern.update(
            {key: _newer(_by_pattern.get(key, ""), new) for key, new in _by_settings().items()}
        )
    for (through, watched), links in _of_links.items():
        _of_links[through, watched] = _newer(links, patterns.unasked(through, {"rows": not watched}))


def _newer(old: Outcome, new: T) -> Declaration | T:
    """Mirrors and plans are kept by declaration, so the old one stays if nothing has changed for it."""
    if isinstance(old, Declaration) and isinstance(new, Declaration) and old.faults == new.faults:
        return old if old.faults or old.secret_fields == new.secret_fields else new
    return new


def _links(owner: Declaration, field: Any, found: Declarations) -> Outcome | None:
    """The table that Django makes for a many-to-many field goes with its model."""
    through: Any = field.remote_field.through if isinstance(field, ManyToManyField) else None
    if through is None or isinstance(through, str) or isinstance(field.related_model, str):
        return None
    if not through._meta.auto_created:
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


def find(model: Any, group: str = "") -> Declaration | None:
    return (_declarations() if apps.models_ready else _in_code).get((model._meta.concrete_model, group))


def declaration_of(model: type[Model]) -> Declaration:
    """Raises NotServed if it has none."""
    declaration = find(model)
    if declaration is None:
        hint = how_to_mirror(model._meta.concrete_model or model)
        raise NotMirrored(f"{model._meta.label} is not mirrored.", hint)
    return declaration


def everything() -> list[Declaration]:
    return sorted(_known().values(), key=lambda each: each.label)


def left_alone(labels: Iterable[str] = ()) -> dict[type[Model], str]:
    """The models that a pattern matches and that have no mirror, each with a clause that says why.

    Takes labels as `select()` does. The change log's own tables are not listed.
    """
    wanted, known = {label.lower() for label in labels}, _known()
    return {
        model: str(_by_pattern.get(model, "it was defined after startup"))
        for model in sorted(apps.get_models(include_auto_created=True), key=lambda each: each._meta.label)
        if not (model._meta.proxy or model._meta.app_label == "django_redis_index" or (model, "") in known)
        and patterns.best_for(model)
        and (not wanted or wanted & _labels(model))
    }


def _labels(model: Any) -> set[str]:
    options = model._meta
    owner = options.auto_created or model
    return {options.app_label.lower(), options.label_lower, owner._meta.label_lower}


def select(labels: Iterable[str]) -> list[Declaration]:
    """The declarations for `app` and `app.Model` labels; all of them for no label."""
    chosen: list[Declaration] = []
    for label in labels:
        matches = [each for each in everything() if label.lower() in _labels(each.model)]
        if not matches:
            for model, reason in left_alone([label]).items():
                raise RedisIndexError(
                    f"No mirrored model matches {label!r}. {model._meta.label} is left alone: {reason}."
                )
            known = ", ".join(dict.fromkeys(each.model._meta.label for each in everything()))
            raise RedisIndexError(f"No mirrored model matches {label!r}. Mirrored models: {known or 'none'}.")
        chosen += matches
    return list(dict.fromkeys(chosen)) or everything()


@owned
@cache
def feeds() -> dict[str, list[tuple[Declaration, Source | None]]]:
    """Per table, the mirrors that a write to it can change. None: only by a cascade, on delete."""
    found: dict[str, list[tuple[Declaration, Source | None]]] = defaultdict(list)
    for declaration in everything():
        if not declaration.faults:
            for source in declaration.sources:
                found[source.table].append((declaration, source))
            for table in declaration.cascading_tables:
                found[table].append((declaration, None))
    return dict(found)


@owned
@cache
def feeds_by(name_of: Callable[[str], str]) -> dict[str, list[tuple[Declaration, Source | None]]]:
    """As `feeds()`, under other names for the tables."""
    found = defaultdict(list)
    for table, fed in feeds().items():
        found[name_of(table)].extend(fed)
    return dict(found)


@owned
@cache
def watchers() -> dict[str, Declaration]:
    """Per table, a mirror whose version moves with any change to it."""
    sound = [each for each in everything() if not (each.group or each.faults)]
    found = {source.table: each for each in sound for source in each.sources}
    return found | {each.model._meta.db_table: each for each in sound}


@owned
@cache
def _models_by_table() -> dict[str, list[type[Model]]]:
    declarations = watchers().values()
    models = [*apps.get_models(include_auto_created=True), *(each.model for each in declarations)]
    models += (parent for each in declarations for parent in each.model._meta.get_parent_list())
    models += (field.remote_field.through for each in declarations for field in each.many_fields)
    found = defaultdict(list)
    for model in dict.fromkeys(models):
        found[plain_name(model._meta.db_table)].append(model)
    return found


def may_be_a_view(table: str) -> bool:
    """Whether its reads may be remembered if it is one. A managed model's table is none."""
    return not any(
        each._meta.managed or patterns.is_excluded(each)
        for each in _models_by_table().get(plain_name(table), ())
    )


def how_to_watch(table: str) -> str:
    models = [each for each in _models_by_table().get(plain_name(table), ()) if not each._meta.proxy]
    return how_to_mirror(models[0]) if models else "Give it a model, and name that in the settings."


def has_database_sessions() -> bool:
    return bool(settings.SESSION_ENGINE == "django.contrib.sessions.backends.db")


@owned
@cache
def how_to_mirror(model: type[Model]) -> str:
    if patterns.is_excluded(model):
        return 'Nothing to do, unless you take its None out of REDIS_INDEX["MODELS"].'
    if model._meta.label == "sessions.Session":
        saving = " Django's `cached_db` sessions would save most of these reads."
        return "Its keys are secrets, so it stays out of Redis." + saving * has_database_sessions()
    if isinstance(why := _by_pattern.get(model), str) and model._meta.managed:
        return f"It is left alone: {why}."
    return Addition.of_model(model._meta.label)


@owned
@cache
def known_columns(table: str) -> set[str]:
    """The plain names of a table's or a view's columns that some model has."""
    models = _models_by_table()[plain_name(table)]
    return {plain_name(field.column) for each in models for field in each._meta.concrete_fields}


@owned
@cache
def secret_columns(table: str) -> set[str]:
    """The plain names of a table's or a view's columns that no answer in Redis may select or test.

    Every model on the table has a say, since each may know other columns of it.
    """
    chosen = set(map(secrets.place_of, watchers()[table].chosen_fields if table in watchers() else ()))
    found = {column for owner, column in secrets.named if owner == plain_name(table)}
    for model in _models_by_table()[plain_name(table)]:
        fields = [each for each in model._meta.concrete_fields if each.model is model]
        try:
            fields = [
                each
                for each in fields
                if secrets.is_named(each)
                or (secrets.place_of(each) not in chosen and secrets.likely_reason(each))
            ]
        except Exception as error:  # then all of them count
            leave_to_sql(model, error)
        found.update(plain_name(each.column) for each in fields)
    return found
