"""Reads simple `filter()` and `order_by()` arguments directly.

Only arguments that Django would take as they are, with no conversion, warning or error, are read here.
Every function returns None for the rest, which then goes through Django's own `Query`.
"""

from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.conf import settings

from django_redis_index._orm import queries
from django_redis_index._orm.queries import Comparison, Sort
from django_redis_index._orm.querysets import Shorthand
from django_redis_index.schema.codecs import kind_of, overrides, value_field

_REFUSED = object()
Accept = Callable[[Any], Any]  # a value as Django would prepare it, or _REFUSED


def _of_type(kind: type) -> Accept:
    return lambda value: value if type(value) is kind else _REFUSED


def _datetime(value: Any) -> Any:
    return (
        value if type(value) is datetime and (value.utcoffset() is not None) == settings.USE_TZ else _REFUSED
    )


def _decimal(value: Any) -> Any:
    if type(value) is int:
        return Decimal(value)
    return value if type(value) is Decimal and value.is_finite() else _REFUSED


_ACCEPT: dict[str | None, Accept] = {
    "integer": _of_type(int),
    "text": _of_type(str),
    "boolean": _of_type(bool),
    "float": _of_type(float),
    "date": _of_type(date),
    "uuid": _of_type(UUID),
    "datetime": _datetime,
    "decimal": _decimal,
}


def _or_instance(field: Any, accept: Accept) -> Accept:
    model, target = field.related_model, field.target_field.attname
    return lambda value: accept(vars(value).get(target) if type(value) is model else value)


def _each(accept: Accept, sizes: range) -> Accept:
    def accept_all(values: Any) -> Any:
        if type(values) not in (list, tuple, set) or len(values) not in sizes:
            return _REFUSED
        accepted = [accept(value) for value in values]
        return _REFUSED if any(value is _REFUSED for value in accepted) else accepted

    return accept_all


@lru_cache(maxsize=4096)
def _argument(model: Any, key: str) -> tuple[Any, str, Accept] | None:
    name, separator, lookup = key.partition("__")
    lookup, options = lookup if separator else "exact", model._meta
    named = (each for each in options.concrete_fields if name in (each.name, each.attname))
    field = options.pk if name == "pk" else next(named, None)
    if field is None or field.column is None or field.generated or not queries.is_plain_column(field):
        return None
    hooks = ("get_prep_value", "to_python", "get_lookup")
    custom = overrides(field, *hooks) or overrides(value_field(field), *hooks)
    if (
        field.is_relation
        and separator
        and any(each.name == lookup for each in field.related_model._meta.get_fields())
    ):
        return None
    accept = _ACCEPT.get(kind_of(field))
    if custom or not accept or not queries.is_standard_lookup(field.get_lookup(lookup)):
        return None
    accept = _or_instance(field, accept) if field.is_relation else accept
    ways = {
        **dict.fromkeys(("exact", "gt", "gte", "lt", "lte"), accept),
        "in": _each(accept, range(1, 1000)),
        "range": _each(accept, range(2, 3)),
        "isnull": _of_type(bool),
    }
    return (field, lookup, ways[lookup]) if lookup in ways else None


def filtered(model: Any, short: Shorthand, lookups: dict[str, Any]) -> Shorthand | None:
    if not lookups:
        return short
    if short.start or short.stop is not None:
        return None
    tests, kept = [], {}
    for key, given in lookups.items():
        argument = _argument(model, key)
        if argument is None or (value := argument[2](given)) is _REFUSED:
            return None
        tests.append(Comparison(argument[0], argument[1], value))
        kept[key] = value  # our own copy: the caller may change a list afterwards
    return Shorthand(
        (*short.filters, kept),
        (*short.tests, *tests),
        short.ordering,
        short.order,
        0,
        None,
        (*short.keys, *lookups),
    )


@lru_cache(maxsize=4096)
def _order(model: Any, names: tuple[str, ...]) -> tuple[Sort, ...] | None:
    order: list[Sort] = []
    for name in names:
        fields = queries.sort_fields(model, name.removeprefix("-")) if type(name) is str else None
        if fields is None:
            return None
        order += (Sort(field, name.startswith("-")) for field in fields)
    return tuple(order)


@lru_cache(maxsize=1024)
def empty(model: Any) -> Shorthand | None:
    order = _order(model, tuple(model._meta.ordering))
    return None if order is None else Shorthand(order=order)


def ordered(model: Any, short: Shorthand, names: tuple[Any, ...]) -> Shorthand | None:
    if short.start or short.stop is not None or not all(type(name) is str for name in names):
        return None
    order = _order(model, names)
    return None if order is None else Shorthand(short.filters, short.tests, names, order, 0, None, short.keys)


def sliced(short: Shorthand, window: Any) -> Shorthand | None:
    if type(window) is not slice or window.step is not None or short.start or short.stop is not None:
        return None
    start, stop = 0 if window.start is None else window.start, window.stop
    if type(start) is not int or type(stop) is not int or not 0 <= start < stop:
        return None
    return Shorthand(short.filters, short.tests, short.ordering, short.order, start, stop, short.keys)
