"""`redis_near()`: its arguments, as a query that SQL can answer too."""

from decimal import Decimal
from numbers import Real
from typing import TypeVar

from django.core.exceptions import FieldError

from django_redis_index._orm.querysets import AnyQuerySet
from django_redis_index.columns.earth import EVERYWHERE_KM, Kilometres
from django_redis_index.indexes import GeoIndex
from django_redis_index.schema import registry

Q = TypeVar("Q", bound=AnyQuerySet)


def _number(name: str, value: object, low: float, high: float) -> float:
    if not isinstance(value, Real | Decimal) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not low <= (number := float(value)) <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, not {value!r}.")
    return number


def near(rows: Q, latitude: float, longitude: float, km: float | None) -> Q:
    centre = _number("latitude", latitude, -90, 90), _number("longitude", longitude, -180, 180)
    limit = EVERYWHERE_KM if km is None else min(EVERYWHERE_KM, _number("km", km, 0, float("inf")))
    declaration = registry.find(rows.model)
    for index in declaration.options.get("indexes", ()) if declaration else ():
        if isinstance(index, GeoIndex):
            measured: Q = rows.annotate(distance_km=Kilometres(index.latitude, index.longitude, centre))
            return measured.filter(distance_km__lte=limit).order_by("distance_km")
    hint = (
        declaration.how_to_add("indexes", 'GeoIndex("latitude", "longitude")')
        if declaration
        else "Mirror it."
    )
    raise FieldError(f"redis_near() needs a GeoIndex, and {rows.model._meta.label} has none. {hint}")
