"""`REDIS_INDEX["MODELS"]`: which pattern speaks of which model, and what it declares."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from django_redis_index import conf
from django_redis_index.schema import secrets
from django_redis_index.schema.declaration import Declaration, leave_to_sql
from django_redis_index.schema.validation import Fault

Options = dict[str, object]
#: A declaration, or why the model is left alone.
Outcome = Declaration | str
_FOR_WILDCARDS = ("rows", "defer", "secret")


def given() -> Mapping[str, Options | None]:
    with suppress(ImproperlyConfigured):  # a system check reports it
        return conf.settings().models
    return {}


def _matches(pattern: str, model: type[Model]) -> bool:
    return fnmatchcase(model._meta.label_lower, pattern.lower())


def best_for(model: type[Model]) -> str | None:
    """A model's own label, or else the pattern with the most letters. Of equals, the last."""
    # A model's None also covers its many-to-many tables and its history.
    owner: Any = model._meta.auto_created or secrets.tracked_by(model) or model
    matching = [each for each in reversed(list(given())) if _matches(each, model)]
    if owner is not model and (theirs := best_for(owner)) and given()[theirs] is None:
        matching.append(theirs)
    return max(matching, key=conf.specificity, default=None)


def is_excluded(model: type[Model]) -> bool:
    """Whether the settings give it None."""
    pattern = best_for(model._meta.concrete_model or model)
    return pattern is not None and given()[pattern] is None


def secret_places() -> set[secrets.Place]:
    """Every pattern counts, not only a model's best: naming a model must not release its secrets."""
    return {
        place
        for pattern, options in given().items()
        if options and "secret" in options
        for model in apps.get_models(include_auto_created=True)
        if _matches(pattern, model)
        for place in secrets.places_of(model, options)
    }


def declared_by(pattern: str, model: type[Model]) -> Outcome:
    if (options := given()[pattern]) is None:
        return f'REDIS_INDEX["MODELS"]["{pattern}"] is None'
    return (
        unasked(model, options)
        if conf.is_wildcard(pattern)
        else Declaration(model, options, origin="settings")
    )


def unasked(model: type[Model], options: Options) -> Outcome:
    """For a model that nobody has named. If its rows cannot be copied it is watched, or else left alone."""
    if model._meta.app_label == "django_redis_index":
        return "it is a table of the change log"
    if not model._meta.managed:
        return "it is unmanaged"
    copied = Declaration(model, _for_copying(model, options), origin="wildcard")
    try:
        if secrets.has_secret_key(copied.key_fields):
            return "its primary key is a secret"
    except Exception as error:
        return _reason(leave_to_sql(model, error))
    if options.get("rows") is not False and not copied.faults:
        return copied
    watched = Declaration(model, {"rows": False}, origin="wildcard")
    if options.get("rows") is not False:
        watched.why_watched = _reason(copied.faults[0])
    return _reason(watched.faults[0]) if watched.faults else watched


def _for_copying(model: type[Model], options: Options) -> Options:
    if not isinstance(deferred := options.get("defer"), list | tuple):
        return {}
    fields = model._meta.concrete_fields
    return {"defer": [each.name for each in fields if each.name in deferred and not each.primary_key]}


def _reason(fault: Fault) -> str:
    return fault.message[0].lower() + fault.message[1:].removesuffix(".")


def faults() -> Iterator[Fault]:
    models = apps.get_models(include_auto_created=True)
    for pattern, options in given().items():
        where, matching = f'REDIS_INDEX["MODELS"]["{pattern}"]', [m for m in models if _matches(pattern, m)]
        if not matching:
            known = [
                *(each._meta.label for each in models),
                *(f"{each._meta.app_label}.*" for each in models),
            ]
            close = get_close_matches(pattern, known, 1)
            hint = f'Did you mean "{close[0]}"?' if close else "Use an app's label, not its module's name."
            yield Fault("E009", f"{where} matches no installed model.", hint)
        elif not conf.is_wildcard(pattern) and matching[0]._meta.proxy:
            hint = f'Name "{matching[0]._meta.concrete_model._meta.label}", whose mirror it shares.'  # type: ignore[union-attr]
            yield Fault("E009", f"{where} names a proxy model.", hint)
        elif (
            not conf.is_wildcard(pattern)
            and options is not None
            and matching[0]._meta.app_label == "django_redis_index"
        ):
            yield Fault("E009", f"{where} names a table of the change log.", "Remove it.")
        if options and conf.is_wildcard(pattern):
            yield from _option_faults(where, options, matching)


def _option_faults(where: str, options: Options, models: list[type[Model]]) -> Iterator[Fault]:
    for name in options.keys() - set(_FOR_WILDCARDS):
        hint = (
            'A wildcard takes "rows", "defer" and "secret". Give other options to one model, as "app.Model".'
        )
        yield Fault("E009", f"{where} has the option {name!r}.", hint)
    if not isinstance(options.get("rows", True), bool):
        yield Fault("E009", f'{where}["rows"] is not valid.', "Make it False, or leave it out.")
    names = {field.name for each in models for field in each._meta.concrete_fields}
    for option in ("defer", "secret"):
        listed = options.get(option, [])
        if not (
            isinstance(listed, list | tuple)
            and all(isinstance(each, str) and each in names for each in listed)
        ):
            hint = "Make it a list of those models' field names."
            yield Fault("E009", f'{where}["{option}"] is not valid.', hint)
