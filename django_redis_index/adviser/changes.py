"""A change to what a model mirrors: the declaration that it makes, and the code that makes it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from django.apps import apps
from django.conf import settings

from django_redis_index.adviser.todo import Step
from django_redis_index.indexes.parsing import parse
from django_redis_index.schema import patterns, registry
from django_redis_index.schema.declaration import Declaration


@dataclass(frozen=True)
class Change:
    """It names the model in the settings, unless the model is declared already."""

    label: str
    added: tuple[str, ...] = ()
    #: False: the table need only be watched.
    rows: bool = True

    def with_indexes(self, names: Iterable[str]) -> "Change":
        return replace(self, added=tuple(dict.fromkeys([*self.added, *names])), rows=True)

    @property
    def model(self) -> Any:
        return apps.get_model(self.label)

    @property
    def present(self) -> Declaration | None:
        return registry.find(self.model)

    @property
    def is_new_entry(self) -> bool:
        return self.present is None or self.present.origin == "wildcard"

    @cached_property
    def declaration(self) -> Declaration:
        present = self.present
        options = dict(present.options) if present and not present.watched else {}
        if self.added:
            options["indexes"] = [*options.get("indexes", ()), *map(parse, self.added)]
        origin = "settings" if present is None or self.is_new_entry else present.origin
        return Declaration(self.model, options if self.rows else {"rows": False}, origin=origin)

    def steps(self) -> list[Step]:
        if self.is_new_entry:
            return [set_entry(self.label, as_code(self.declaration.options))]
        assert self.present
        return set_indexes(self.present, map(repr, self.declaration.options["indexes"]))


def heirs(declaration: Declaration | None) -> list[str]:
    """The other mirrored models that inherit its inner class, and so change with it."""
    if declaration is None or not (options := vars(declaration.model).get("RedisIndex")):
        return []
    others = (each for each in registry.everything() if each is not declaration and not each.group)
    return [each.label for each in others if issubclass(getattr(each.model, "RedisIndex", object), options)]


def as_code(options: dict[str, Any]) -> str:
    def value(given: object) -> str:
        if not isinstance(given, list | tuple):
            return repr(given)
        return _as_list(f'"{each}"' if isinstance(each, str) else repr(each) for each in given)

    return (
        "{" + ", ".join(f'"{name}": {value(given)}' for name, given in options.items() if given != []) + "}"
    )


def _as_list(items: Iterable[str]) -> str:
    listed = list(items)
    if len(line := f"[{', '.join(listed)}]") <= 50:
        return line
    return "[\n" + "".join(f"    {each},\n" for each in listed) + "]"


def _imports(code: str) -> str:
    called = set(re.findall(r"(\w+)\(", code))
    lines = ["from django.db.models.functions import Upper\n"] * ("Upper" in called)
    if kinds := sorted(called - {"Upper"}):
        lines.append(f"from django_redis_index import {', '.join(kinds)}\n")
    return "".join(lines) + "\n" * bool(lines)


def _in_settings(code: str) -> Step:
    return Step("Put this at the end of your settings.", _imports(code) + code)


def _key_of(label: str) -> str:
    """As the settings spell it."""
    return next((each for each in patterns.given() if each.lower() == label.lower()), label)


def set_entry(label: str, value: str) -> Step:
    given = getattr(settings, "REDIS_INDEX", None)
    code = f'["{_key_of(label)}"] = {value}'
    if given and "MODELS" in given:
        return _in_settings(f'REDIS_INDEX["MODELS"]{code}')
    # Such a line must not undo that of another step.
    start = 'REDIS_INDEX = globals().get("REDIS_INDEX", {})\n' * (given is None)
    return Step(_in_settings("").text, f'{_imports(code)}{start}REDIS_INDEX.setdefault("MODELS", {{}}){code}')


def set_indexes(declaration: Declaration, indexes: Iterable[str]) -> list[Step]:
    """The whole list, so that the step can be taken twice, and beside any other."""
    listed = _as_list(indexes)
    if declaration.origin == "settings":
        return [_in_settings(f'REDIS_INDEX["MODELS"]["{_key_of(declaration.label)}"]["indexes"] = {listed}')]
    return set_option(declaration, "indexes", listed)


def set_option(declaration: Declaration, name: str, value: str) -> list[Step]:
    """For a model that is declared in code."""
    text = f"Import this at the top of the file that declares the mirror of {declaration.label}."
    imports = _imports(value).strip()
    return [Step(text, imports)] * bool(imports) + [_option(declaration, name, value)]


def _option(declaration: Declaration, name: str, value: str) -> Step:
    model = declaration.model
    if declaration.origin == "register":
        return Step(f"In the call `register({model.__name__}, ...)`, set this argument.", f"{name}={value}")
    if "RedisIndex" in vars(model):
        text = f"In the inner class `RedisIndex` of `{model.__module__}.{model.__name__}`, set this option."
        return Step(text, f"{name} = {value}")
    parent = next(
        (f"({each.__name__}.RedisIndex)" for each in model.__mro__ if "RedisIndex" in vars(each)), ""
    )
    body = f"{name} = {value}".replace("\n", "\n    ")
    text = f"Give `{model.__module__}.{model.__name__}` this inner class."
    return Step(text, f"class RedisIndex{parent}:\n    {body}")
