"""A request as JSON without its values, and made again from that with values that stand in for them.

This is part of the stored format of the tally. It comes from Redis, so it may name no class but a shape's.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.apps import apps
from django.conf import settings
from django.db.models import Field
from django.utils import timezone
from msgspec import json

from django_redis_index._orm import shapes
from django_redis_index._orm.shapes import Comparison, Distance, Request, Shape
from django_redis_index.columns.codecs import kind_of

_CLASSES: dict[str, Any] = {
    name: getattr(shapes, name)
    for name in "Hop Reach Comparison Junction Subquery Sort Distance Grouping Loading Shape".split()  # noqa: SIM905
}
_CENTRE = 0.0, 0.0


def _moment(number: int) -> datetime:
    moment = datetime(2020, 6, number, 12)
    return timezone.make_aware(moment) if settings.USE_TZ else moment


#: By a field's kind or a transform: a value for a small number. A greater number gives a greater value.
_VALUES: dict[str | None, Callable[[int], object]] = {
    "integer": int,
    "float": float,
    "decimal": Decimal,
    "boolean": lambda number: number % 2 == 1,
    "text": lambda number: f"text{number}",
    "binary": lambda number: bytes([number]),
    "address": lambda number: f"192.0.2.{number}",
    "uuid": lambda number: UUID(int=number),
    "year": lambda number: 2020 + number,
    "date": lambda number: date(2020, 6, number),
    "time": time,
    "datetime": _moment,
    "duration": timedelta,
}
_NUMBERS = {"gt": 1, "gte": 1, "lt": 9, "lte": 9}


def without_values(shape: Shape, values: Sequence[Any]) -> str:
    """Of a value it keeps only whether `isnull` is true, and whether `in` has several."""

    def encode(node: Any) -> object:
        if type(node) is Comparison:
            value = values[node.value]
            many = node.lookup == "in" and len(value) > 1
            node = node._replace(value=bool(value) if node.lookup == "isnull" else many)
        elif type(node) is Distance:
            node = node._replace(centre=0)
        if isinstance(node, Field):
            return {"field": [node.model._meta.label, node.name]}
        if isinstance(node, type):
            return {"model": [node._meta.label]}  # type: ignore[attr-defined]
        if isinstance(node, frozenset):
            return {"set": sorted(node)}
        if isinstance(node, tuple):
            parts = list(map(encode, node))
            return {type(node).__name__: parts} if hasattr(node, "_fields") else parts
        return node

    # A visitor may have chosen an annotation's name.
    annotations = tuple((f"annotation{at}", each) for at, (_, each) in enumerate(shape.annotations))
    return json.encode(encode(shape._replace(annotations=annotations))).decode()


def with_stand_ins(encoded: str) -> Request:
    """Raises LookupError or FieldDoesNotExist if this code lacks one of its models or fields."""
    values: list[object] = [_CENTRE]

    def decode(node: Any) -> Any:
        if not isinstance(node, dict):
            return tuple(map(decode, node)) if isinstance(node, list) else node
        ((name, parts),) = node.items()
        if name in ("model", "field"):
            model = apps.get_model(parts[0])
            return model if name == "model" else model._meta.get_field(parts[1])
        made = frozenset(parts) if name == "set" else _CLASSES[name](*map(decode, parts))
        if type(made) is Comparison:
            values.append(_stand_in(made))
            return made._replace(value=len(values) - 1)
        return made

    return Request(decode(json.decode(encoded)), values)


def _stand_in(test: Comparison) -> object:
    if test.lookup == "isnull":
        return test.value
    if test.lookup == "within":
        return _CENTRE, 1.0
    value = _VALUES.get(test.transform or kind_of(test.field), int)
    if test.lookup == "in":
        return [value(5), value(6)] if test.value else [value(5)]
    return (value(1), value(9)) if test.lookup == "range" else value(_NUMBERS.get(test.lookup, 5))
