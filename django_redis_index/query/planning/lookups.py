"""One Django lookup as a predicate, where Redis provably gives the database's answer."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from math import inf
from typing import Any

from django.conf import settings
from django.db import connections
from django.db.models.functions import Upper
from django.utils import timezone

from django_redis_index._orm.shapes import Comparison
from django_redis_index.columns import ordering
from django_redis_index.columns.codecs import value_field
from django_redis_index.columns.column import Column
from django_redis_index.columns.earth import EVERYWHERE_KM
from django_redis_index.exceptions import NoIndex, PastLimit, Unsupported, unsupported
from django_redis_index.indexes import SortedIndex, TextIndex
from django_redis_index.indexes.geo import Circle
from django_redis_index.indexes.predicates import FALSE, TRUE, Leaf, Predicate, Span
from django_redis_index.indexes.ranges import MAX_RANGES
from django_redis_index.indexes.text import Like
from django_redis_index.query.planning.advice import add_hint, incomparable, stored
from django_redis_index.schema.layout import Layout

MAX_TERM = 10_000  # SQLite may refuse a longer pattern
_FIRST, _LAST = ordering.VALUES
_PLACES: dict[str, Any] = {"iexact": None} | {
    case + place: place for case in ("", "i") for place in ("contains", "startswith", "endswith")
}


class Lookups:
    def __init__(self, layout: Layout, alias: str) -> None:
        self.layout, self.alias = layout, alias

    def translate(self, column: Column, test: Comparison, negated: bool, decisive: bool) -> Predicate:
        """`decisive`: every row of the result must pass this test."""
        if test.lookup == "isnull":
            if type(test.value) is not bool:
                raise unsupported("isnull with a value that is not True or False")
            return Leaf(column, {column.null: None}, negated=test.value == negated)
        if test.lookup == "within":
            (centre, km), longitude = (
                test.value,
                stored(self.layout, self.layout.declaration.field(test.transform)),
            )
            circle = Circle(column, longitude, centre, inf if km >= EVERYWHERE_KM else km)
            return Leaf(column, {}, negated=negated, test=circle)
        try:
            leaf = self._by_calendar(column, test) if test.transform else self._leaf(column, test, decisive)
        except (ValueError, TypeError, ArithmeticError):
            raise unsupported(
                f"this value for {column.field.name!r}, which is left to the database"
            ) from None
        if test.lookup == "in" and not leaf.points and not leaf.spans:
            return TRUE if negated else FALSE  # Django drops the test, NULL rows and all
        if negated:
            leaf.negated = True
            if not column.many:
                leaf.points[column.null] = None  # NOT of unknown is unknown
        return leaf

    def operand(self, column: Column, value: Any) -> object:
        codec = column.codec
        if column.prepares:
            value = value_field(column.field).get_db_prep_value(value, connections[self.alias], prepared=True)
        if type(value) is not codec.native:
            if not isinstance(value, codec.native or ()) or isinstance(value, datetime):
                raise TypeError(value)
            value = str.__str__(value) if isinstance(value, str) else value  # an enum's value
        return codec.operand(value)

    def _leaf(self, column: Column, test: Comparison, decisive: bool) -> Leaf:
        lookup, codec = test.lookup, column.codec
        if lookup in ("exact", "in"):
            given = [test.value] if lookup == "exact" else [each for each in test.value if each is not None]
            if len(given) > MAX_RANGES:
                raise PastLimit(f"`in` has more than {MAX_RANGES} values.")
            return self._among(column, given, decisive)
        if column.many:
            raise unsupported(f"{lookup} on a many-to-many field")
        if lookup in _PLACES:
            return self._like(column, lookup, test.value)
        if not codec.ordered:
            raise incomparable(self.layout, column, "a range on")
        low, high = test.value if lookup == "range" else (test.value, test.value)
        first, last = (codec.key(self.operand(column, each)) for each in (low, high))
        return Leaf(column, {}, spans_of(lookup, first, ordering.after(last)))

    def _among(self, column: Column, given: Sequence[object], decisive: bool) -> Leaf:
        if folded := self.layout.folded.get(column):
            with suppress(ValueError):
                return Leaf(folded, self._points(folded, given))
        codec = column.codec
        if codec.equal or (decisive and codec.kind == "text" and column.unique):
            return Leaf(column, self._points(column, given), unsure=not codec.equal)
        if folded:
            name = column.field.name
            raise Unsupported(f"A value for {name!r} has a character that only its collation can compare.")
        raise incomparable(self.layout, column, "equality on")

    def _points(self, column: Column, given: Sequence[object]) -> dict[bytes, object]:
        values = [self.operand(column, each) for each in given]
        return {column.codec.key(each): each for each in values}

    def _like(self, column: Column, lookup: str, value: object) -> Leaf:
        if column.codec.kind != "text" or type(value) is not str or column.prepares:
            raise TypeError(value)
        if len(value) > MAX_TERM:
            raise PastLimit(f"The text to look for has more than {MAX_TERM:,} characters.")
        text, sqlite = column.codec.operand(value), self.layout.dialect.vendor == "sqlite"
        dialect, name, place = self.layout.dialect, column.field.name, _PLACES[lookup]
        # SQLite's LIKE always ignores the case of ASCII letters, and MySQL's goes by the collation.
        caseless = sqlite or (lookup[0] == "i" and not (dialect.vendor == "mysql" and column.rules.equal))
        upper = dialect.upper(text, None if caseless else column.field)
        if caseless:
            if not column.rules.upper:
                raise unsupported(f"{lookup} on {name!r}: this database's rules for case are its own")
            if column not in self.layout.upper:
                index = SortedIndex(Upper(name)) if place in (None, "startswith") else TextIndex(name)
                reason = f"No Redis index has {name!r} without its case, for {lookup}."
                raise NoIndex(reason, add_hint(self.layout, index))
            if upper is None:
                raise unsupported(f"{lookup} with letters whose case depends on the locale")
            column, text = self.layout.upper[column], upper
        elif not column.rules.prefix:
            raise incomparable(self.layout, column, f"{lookup} on")
        if place is None:
            return Leaf(column, {column.key(text): text})
        stem = ordering.open_binary(text.encode())
        spans = ((stem, ordering.after(stem)),) if place == "startswith" else ()
        return Leaf(column, {}, spans, test=Like(column, place, text, upper))

    def _by_calendar(self, column: Column, test: Comparison) -> Leaf:
        """`__date` and `__year`, as ranges in the current time zone."""
        lookup, by_year = test.lookup, test.transform == "year"
        known = ("exact", "gt", "gte", "lt", "lte", *(() if by_year else ("range", "in")))
        if lookup not in known or column.codec.kind not in ("date", "datetime"):
            raise unsupported(f"__{test.transform}__{lookup}")

        if not column.codec.ordered:
            raise incomparable(self.layout, column, f"__{test.transform} on")
        if column.prepares:  # Django does not pass these bounds through the field
            raise TypeError(test.value)

        def bounds(value: Any) -> tuple[bytes, bytes]:
            if type(value) not in [int if by_year else date]:
                raise TypeError(value)
            first, last = (date(value, 1, 1), date(value, 12, 31)) if by_year else (value, value)
            ends = (first, last) if column.codec.kind == "date" else self._day_ends(first, last, by_year)
            low, high = (column.key(self.operand(column, each)) for each in ends)
            return low, ordering.after(high)

        if lookup == "in":
            return Leaf(column, {}, tuple(bounds(each) for each in set(test.value) - {None}))
        low, high = test.value if lookup == "range" else (test.value, test.value)
        return Leaf(column, {}, spans_of(lookup, bounds(low)[0], bounds(high)[1]))

    def _day_ends(self, first: date, last: date, by_year: bool) -> list[datetime]:
        ends = [datetime.combine(first, time.min), datetime.combine(last, time.max)]
        if not settings.USE_TZ:
            return ends
        zone, near = timezone.get_current_timezone(), timedelta(hours=3)
        if not by_year:  # Django itself makes ranges of years, but the database works out dates
            # A day is no plain range where the clocks change near midnight, and old offsets are disputed.
            shifts = any(zone.utcoffset(end - near / 2) != zone.utcoffset(end + near / 2) for end in ends)
            named = getattr(zone, "key", str(zone))
            elsewhere = self.layout.dialect.vendor == "mysql" and named != str(self.layout.dialect.zone)
            if (
                shifts
                or first.year < 1980
                or elsewhere
                or not ("/" in named or named == "UTC")
                or "GMT" in named
            ):
                raise ValueError(first)
        return [end.replace(tzinfo=zone) for end in ends]


def spans_of(lookup: str, low: bytes, high: bytes) -> tuple[Span, ...]:
    """`low` and `high` are the bounds around the lookup's value, or around its range."""
    span = {"gt": (high, _LAST), "gte": (low, _LAST), "lt": (_FIRST, low), "lte": (_FIRST, high)}.get(
        lookup, (low, high)
    )
    return (span,) if span[0] < span[1] else ()
