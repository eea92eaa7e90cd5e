"""Great-circle distances, in Python and in SQL. Both use the haversine formula."""

from math import asin, cos, radians, sin, sqrt
from typing import Any, SupportsFloat

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import F, FloatField, Func

RADIUS_KM = 6371.0088
#: No two places are this far apart.
EVERYWHERE_KM = 30_000.0

_SQL = (
    "(CASE WHEN {lat} BETWEEN -90 AND 90 AND {lon} BETWEEN -180 AND 180 "
    "THEN {diameter} * ASIN({least}(1, SQRT(POWER(SIN(RADIANS({lat} - %s) / 2), 2) "
    "+ %s * COS(RADIANS({lat})) * POWER(SIN(RADIANS({lon} - %s) / 2), 2)))) END)"
)


def is_on_earth(latitude: float, longitude: float) -> bool:
    return -90 <= latitude <= 90 and -180 <= longitude <= 180


def kilometres(
    centre: tuple[float, float], latitude: SupportsFloat | None, longitude: SupportsFloat | None
) -> float | None:
    """None for a place that is not on earth."""
    if (
        latitude is None
        or longitude is None
        or not is_on_earth(north := float(latitude), east := float(longitude))
    ):
        return None
    across = cos(radians(centre[0])) * cos(radians(north)) * sin(radians(east - centre[1]) / 2) ** 2
    return 2 * RADIUS_KM * asin(min(1, sqrt(sin(radians(north - centre[0]) / 2) ** 2 + across)))


class Kilometres(Func):
    """The distance of a row's place from a centre."""

    output_field: "FloatField[float, float]" = FloatField()

    def __init__(self, latitude: str, longitude: str, centre: tuple[float, float]) -> None:
        super().__init__(F(latitude), F(longitude))
        self.centre = centre

    def as_sql(
        self, compiler: Any, connection: BaseDatabaseWrapper, *args: object, **kwargs: object
    ) -> tuple[str, tuple[Any, ...]]:
        (lat, _), (lon, _) = map(compiler.compile, self.get_source_expressions())
        least = "MIN" if connection.vendor == "sqlite" else "LEAST"
        if connection.vendor == "mysql":  # or it would do its sums in decimals of a few places
            lat, lon = f"({lat} * 1e0)", f"({lon} * 1e0)"
        sql = _SQL.format(lat=lat, lon=lon, least=least, diameter=2 * RADIUS_KM)
        return sql, (self.centre[0], cos(radians(self.centre[0])), self.centre[1])
