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
from django_redis_index.schema.declaration import Declaration, Fault
from django_redis_index.schema.secrets import may_be_secret

Options = dict[str, object]
_FOR_WILDCARDS = ("rows", "defer")


def given() -> Mapping[str, Options | None]:
    with suppress(ImproperlyConfigured):  # a system check reports it
        return conf.settings().models
    return {}


def _is_wildcard(pattern: str) -> bool:
    return bool(set(pattern) & set("*?["))


def _matches(pattern: str, model: type[Model]) -> bool:
    return fnmatchcase(model._meta.label_lower, pattern.lower())


def best_for(model: type[Model]) -> str | None:
    """A model's own label, or else the pattern with the most letters. Of equals, the last."""
    owner: Any = model._meta.auto_created or model  # of a many-to-many table
    matching = [each for each in reversed(list(given())) if _matches(each, model)]
    if owner is not model and (theirs := best_for(owner)) and given()[theirs] is None:
        matching.append(theirs)
    return max(matching, key=lambda each: (not _is_wildcard(each), len(each.replace("*", ""))), default=None)


def declared_by(pattern: str, model: type[Model]) -> Declaration | None:
    if (options := given()[pattern]) is None or model._meta.proxy:
        return None
    return (
        unasked(model, options) if _is_wildcard(pattern) else Declaration(model, options, origin="settings")
    )


def unasked(model: type[Model], options: Options) -> Declaration | None:
    """For a model that nobody has named. None if it is better left alone."""
    meta, deferred = model._meta, options.get("defer")
    if meta.app_label == "django_redis_index" or not meta.managed or any(map(may_be_secret, meta.pk_fields)):
        return None
    own: Options = {"rows": False} if options.get("rows") is False else {}
    if isinstance(deferred, list | tuple) and not own:
        own["defer"] = [
            each.name for each in meta.concrete_fields if each.name in deferred and not each.primary_key
        ]
    declaration = Declaration(model, own, origin="wildcard")
    return None if declaration.faults else declaration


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
        elif not _is_wildcard(pattern) and matching[0]._meta.proxy:
            hint = f'Name "{matching[0]._meta.concrete_model._meta.label}", whose mirror it shares.'  # type: ignore[union-attr]
            yield Fault("E009", f"{where} names a proxy model.", hint)
        elif (
            not _is_wildcard(pattern)
            and options is not None
            and matching[0]._meta.app_label == "django_redis_index"
        ):
            yield Fault("E009", f"{where} names a table of the change log.", "Remove it.")
        if options and _is_wildcard(pattern):
            yield from _option_faults(where, options, matching)


def _option_faults(where: str, options: Options, models: list[type[Model]]) -> Iterator[Fault]:
    for name in options.keys() - set(_FOR_WILDCARDS):
        hint = 'A wildcard takes "rows" and "defer". Give other options to one model, as "app.Model".'
        yield Fault("E009", f"{where} has the option {name!r}.", hint)
    if not isinstance(options.get("rows", True), bool):
        yield Fault("E009", f'{where}["rows"] is not valid.', "Make it False, or leave it out.")
    deferred, names = (
        options.get("defer", []),
        {f.name for each in models for f in each._meta.concrete_fields},
    )
    if not (
        isinstance(deferred, list | tuple)
        and all(isinstance(each, str) and each in names for each in deferred)
    ):
        yield Fault("E009", f'{where}["defer"] is not valid.', "Make it a list of those models' field names.")
