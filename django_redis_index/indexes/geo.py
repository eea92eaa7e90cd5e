"""`GeoIndex`: a sorted set of cells of the map, so that places which are near each other are near in it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import asin, cos, degrees, inf, radians, sin
from struct import pack
from typing import NamedTuple

from django_redis_index.columns import ordering
from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.columns.column import Column, Row
from django_redis_index.columns.earth import RADIUS_KM, is_on_earth, kilometres
from django_redis_index.indexes.kind import Columns, Index, Need
from django_redis_index.indexes.predicates import Leaf, Predicate, conjuncts, leaves
from django_redis_index.indexes.ranges import Range
from django_redis_index.indexes.structures import Match, Scan, Sorted

# A member starts with its cell: each of 10 letters picks one of 4 x 4 parts, down to 40 m. Then come both
# coordinates, in steps of a centimetre. `near.lua` reads them.
_LETTERS, _STEPS, _FIRST = 10, 2**32, ord("A")
_OFF_EARTH, _NOWHERE = b"X", b"Y"  # out of range, and NULL
_ON_EARTH = Range(b"A", b"Q")
_MOST_CELLS = 32  # that cover one box
_MARGIN = 1e-6  # degrees, against rounding

Box = tuple[float, float, float, float]  # south, north, west, east


class Circle(NamedTuple):
    latitude: Column
    longitude: Column
    centre: tuple[float, float]
    km: float

    def distance(self, row: Row) -> float | None:
        return kilometres(self.centre, row[self.latitude.position], row[self.longitude.position])

    def holds(self, row: Row) -> bool | None:
        return None if (distance := self.distance(row)) is None else distance <= self.km

    def boxes(self) -> list[Box]:
        (latitude, longitude), angle = self.centre, self.km / RADIUS_KM
        south, north = latitude - degrees(angle), latitude + degrees(angle)
        if south <= -90 + _MARGIN or north >= 90 - _MARGIN:
            return [(south, north, -180, 180)]
        width = degrees(asin(min(1, sin(angle) / cos(radians(latitude))))) + _MARGIN
        turns = (each for each in (longitude - 360, longitude, longitude + 360) if abs(each) - width <= 180)
        return [(south, north, each - width, each + width) for each in turns]


def _steps(latitude: float, longitude: float) -> tuple[int, int]:
    shares = ((latitude + 90) / 180, (longitude + 180) / 360)
    up, across = (min(_STEPS - 1, int(min(1, max(0, each)) * _STEPS)) for each in shares)
    return up, across


def _cell(up: int, across: int, letters: int) -> bytes:
    return bytes([_FIRST + (up >> at & 3) * 4 + (across >> at & 3) for at in range(30, 30 - 2 * letters, -2)])


def _cover(boxes: Sequence[Box]) -> list[Range]:
    cells = set()
    for south, north, west, east in boxes:
        (bottom, left), (top, right) = (
            _steps(south - _MARGIN, west - _MARGIN),
            _steps(north + _MARGIN, east + _MARGIN),
        )
        for letters in range(_LETTERS, 0, -1):
            shift = 32 - 2 * letters
            ups, acrosses = (
                range(bottom >> shift, (top >> shift) + 1),
                range(left >> shift, (right >> shift) + 1),
            )
            if len(ups) * len(acrosses) <= _MOST_CELLS:
                break
        cells |= {_cell(up << shift, across << shift, letters) for up in ups for across in acrosses}
    outermost = (each for each in cells if not any(each[:at] in cells for at in range(1, len(each))))
    return [Range(each, ordering.after(each)) for each in sorted(outermost)]


@dataclass(eq=False)
class Cells(Sorted):
    by_columns = False

    def members(
        self, rows: Sequence[Row], keys: Callable[[Column], list[bytes]], names: Sequence[bytes]
    ) -> list[bytes]:
        first, second = (each.position for each in self.columns)
        places = (self._place(row[first], row[second]) for row in rows)
        return [place + name + len(name).to_bytes(2) for place, name in zip(places, names, strict=True)]

    def _place(self, latitude: float | None, longitude: float | None) -> bytes:
        if latitude is None or longitude is None:
            return _NOWHERE
        if not is_on_earth(float(latitude), float(longitude)):
            return _OFF_EARTH
        steps = _steps(float(latitude), float(longitude))
        return _cell(*steps, _LETTERS) + pack(">II", *steps)

    def has(self, circle: Circle) -> bool:
        return self.columns == (circle.latitude, circle.longitude)

    def match(self, predicate: Predicate) -> Match | None:
        tests = [each for each in conjuncts(predicate) if isinstance(each, Leaf) and not each.negated]
        for circle in (each.test for each in tests):
            if isinstance(circle, Circle) and self.has(circle):
                if circle.km == inf:
                    return Match(Scan(self, [_ON_EARTH]), exact=isinstance(predicate, Leaf))
                return Match(Scan(self, _cover(circle.boxes())), exact=False)
        bounded = {each.column: each for each in tests if each.spans}
        if not all(each in bounded for each in self.columns):
            return None
        (south, north), (west, east) = (_ends(bounded[each]) for each in self.columns)
        ranges = _cover([(south, north, west, east)]) if south <= north and west <= east else []
        return Match(Scan(self, [*ranges, Range(_OFF_EARTH, _NOWHERE)]), exact=False)


def _ends(leaf: Leaf) -> tuple[float, float]:
    """Numbers around the leaf's spans. Keys cannot be read, but they can be compared."""
    column = leaf.column
    number = column.codec.native or float

    def around(bound: bytes) -> tuple[float, float]:
        low, high = -256.0, 256.0
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (middle, high) if column.key(number(middle)) < bound else (low, middle)
        return low, high

    return around(min(low for low, _ in leaf.spans))[0], around(max(high for _, high in leaf.spans))[1]


@dataclass(unsafe_hash=True, repr=False)
class GeoIndex(Index):
    """Serves `redis_near()` and bounding boxes, on two float or decimal fields that hold degrees."""

    latitude: str
    longitude: str

    def __post_init__(self) -> None:
        self._names = [self._name(self.latitude), self._name(self.longitude)]
        if self.latitude == self.longitude:
            raise ValueError(f"{self!r} names a field twice.")

    def __repr__(self) -> str:
        return f'GeoIndex("{self.latitude}", "{self.longitude}")'

    def _faults(self, field: Callable[[str], ModelField]) -> Iterator[tuple[str, str]]:
        if any(kind_of(field(name)) not in ("float", "decimal") for name in self._names):
            yield f"{self!r} needs two float or decimal fields.", "Name the latitude, then the longitude."

    def _bind(self, columns: Columns) -> Cells:
        return Cells(repr(self), tuple(map(columns.named, self._names)), (False, False), 2)

    @classmethod
    def _advise(cls, need: Need) -> list[Index]:
        bounded = [each.column for each in leaves(need.predicate) if each.spans and not need.grouped]
        names = [each.field.name for each in bounded if each.codec.kind in ("float", "decimal")]
        latitudes, longitudes = (
            [name for name in names if name.lower().rpartition("_")[2] in usual]
            for usual in (("lat", "latitude"), ("lon", "lng", "long", "longitude"))
        )
        return [GeoIndex(latitudes[0], longitudes[0])] if latitudes and longitudes else []
