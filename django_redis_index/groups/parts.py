"""The parts of a group or a key, spelled so that equal values meet and different ones never do."""

import json
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.functional import Promise

from django_redis_index.columns.codecs import value_field

MAX_PARTS = 16
Path = tuple[Any, ...]  # spelled parts


def spell(part: object, typed: bool = False) -> object:
    """Text as a URL would give it; None for None; lists and dicts of those for what has no such text.

    An instance is its pk, and with `typed` its model too.
    """
    if isinstance(part, Enum):
        return spell(part.value, typed)
    if part is None or isinstance(part, str):
        return part and str.__str__(part)
    if isinstance(part, datetime) and part.tzinfo:
        return part.astimezone(UTC).isoformat()
    if isinstance(part, date | time):
        return part.isoformat()
    if isinstance(part, int | UUID | timedelta | Promise):
        return str(part)
    if isinstance(part, float | Decimal):
        return _number(Decimal(str(part)))
    if isinstance(part, Model):
        pk = spell(_key_of(part, "pk"))
        return {"row": [part._meta.label, pk]} if typed else pk
    return _container(part, partial(spell, typed=typed))


def _number(number: Decimal) -> str:
    if not number.is_finite() or abs(number.adjusted()) > 400:
        return str(number)
    digits = f"{number:f}" if number else "0"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _container(part: object, inner: Callable[[Any], Any]) -> object:
    if isinstance(part, bytes | bytearray | memoryview):
        return {"bytes": part.hex()}
    if isinstance(part, tuple | list):
        return list(map(inner, part))
    if isinstance(part, Set):
        return {"set": sorted(map(inner, part), key=json.dumps)}
    if isinstance(part, Mapping):
        # A QueryDict's items() would hide all but the last value of each name.
        items = part.lists() if hasattr(part, "lists") else part.items()
        return {"mapping": sorted(map(inner, items), key=json.dumps)}
    raise TypeError(
        f"A {type(part).__name__} cannot be part of a cache group or key: it has no lasting spelling. "
        "Use text, numbers, dates, UUIDs, None, saved model instances, or tuples of those."
    )


def _key_of(instance: Model, name: str) -> object:
    if instance.pk is None:
        raise ValueError(f"An unsaved {type(instance).__name__} cannot be part of a cache group or key.")
    return getattr(instance, name)


def spell_as(field: Any, part: object) -> object:
    """The part as a value of the field, so that "07" from a URL names the group of the rows with 7."""
    if isinstance(part, Model):
        part = _key_of(part, field.target_field.attname if field.is_relation else "pk")
    if part is None or not field.concrete:  # a composite key has no type of its own
        return spell(part)
    typed = value_field(field)
    try:
        return spell(typed.get_prep_value(typed.to_python(part)))
    except (ValidationError, TypeError, ValueError, ArithmeticError) as error:
        raise ValueError(
            f"{part!r} is not a value of {field}, which `expire_on` puts at this place in the group."
        ) from error


def path_of(group: object, fields: Sequence[object]) -> Path:
    """`fields` give the types of the first parts. Anything but a tuple or a list is a group of one part."""
    parts = group if isinstance(group, tuple | list) else (group,)
    if len(parts) > MAX_PARTS:
        raise ValueError(f"A group has at most {MAX_PARTS} parts, not {len(parts)}. Move some to the key.")
    return (*map(spell_as, fields, parts), *map(spell, parts[len(fields) :]))
