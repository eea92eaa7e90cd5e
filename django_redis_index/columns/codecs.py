"""How each type of column is stored in a row's JSON, compared and loaded.

A row holds the value as the database holds it. A field's own `from_db_value` runs on load, so a
custom field works if its column type does.
"""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from ipaddress import ip_address, ip_interface
from math import isfinite
from typing import Any, TypeAlias
from uuid import UUID

from django.db import connection as default_connection
from django.db.models import Field
from django.db.utils import load_backend

from django_redis_index.columns import ordering
from django_redis_index.columns.dialect import Dialect, TextRules
from django_redis_index.columns.folding import Folding
from django_redis_index.exceptions import Unsupported

ModelField: TypeAlias = "Field[Any, Any]"
Convert = Callable[[Any], Any]
_MYSQL_PLACES = 30  # it cuts a decimal that has more
_SURROGATE = re.compile("[\ud800-\udfff]")


def _same(value: object) -> object:
    return value


def _incomparable(value: object) -> bytes:
    return b"\x80"


@dataclass(frozen=True, slots=True)
class Codec:
    """No function here is ever given None."""

    kind: str
    stored: Any  # the type in JSON
    accepts: tuple[type, ...]  # what the driver may return; SQLite lets any column hold anything
    key: Callable[[Any], bytes] = _incomparable
    store: Convert | None = None  # the driver's value -> stored
    load: Convert | None = None  # stored -> the ORM's value
    operand: Convert = _same  # a lookup's value -> stored; ValueError where SQL should decide
    param: Convert = _same  # stored -> a parameter for the driver
    native: type | None = None  # the type of a lookup's value
    equal: bool = True
    ordered: bool = True
    stand_in: timedelta | None = None  # read from the database in place of a value that Redis cannot hold


_KINDS = {
    internal: kind
    for kind, internals in {
        "integer": "AutoField BigAutoField SmallAutoField IntegerField BigIntegerField SmallIntegerField "
        "PositiveIntegerField PositiveBigIntegerField PositiveSmallIntegerField",
        "text": "CharField TextField SlugField FileField FilePathField IPAddressField",
        "boolean": "BooleanField NullBooleanField",
        "float": "FloatField",
        "decimal": "DecimalField",
        "date": "DateField",
        "time": "TimeField",
        "datetime": "DateTimeField",
        "duration": "DurationField",
        "uuid": "UUIDField",
        "binary": "BinaryField",
        "json": "JSONField",
        "address": "GenericIPAddressField",
        "array": "ArrayField",
        "hstore": "HStoreField",
    }.items()
    for internal in internals.split()
}
_COLUMN_TYPES = {
    **dict.fromkeys(("char", "varchar", "text", "longtext"), "text"),
    **dict.fromkeys(("int", "integer", "smallint", "bigint"), "integer"),
}
#: One value, so not "varchar(40)[]" or "integer ARRAY".
_SCALAR_TYPE = re.compile(r"(\w+)(?:\((?!.*(?:\[|\barray\b)).*)?")
KEY_KINDS = ("integer", "text", "uuid", "date", "datetime", "decimal")
UNINDEXED_KINDS = ("json", "array", "hstore")


def value_field(field: Any) -> Any:
    """The field that defines the column's type: a foreign key's target, a generated field's output."""
    while field.is_relation or field.generated:
        field = field.target_field if field.is_relation else field.output_field
    return field


def kind_of(field: Any) -> str | None:
    """None for a field that cannot be mirrored."""
    field = value_field(field)
    # A field that names no internal type has its class's name for one. That proves nothing either way.
    bases = {base.__name__ for base in type(field).__mro__ if base.__module__.startswith("django.")}
    kind = _KINDS.get(field.get_internal_type())
    if kind and kind != "array" and (kind != "decimal" or "DecimalField" in bases):
        return kind
    declared = (field.db_type(default_connection) or "").lower()
    if "ArrayField" in bases and declared.endswith("]"):
        return None if kind_of(field.base_field) in (None, "json", "binary", "address") else "array"
    scalar = _SCALAR_TYPE.fullmatch(declared)
    return _COLUMN_TYPES.get(scalar[1]) if scalar else None


def can_copy(field: Any, dialect: Dialect) -> bool:
    """Whether SQL gives the column's value as it is, in a form that its codec takes, and again next time."""
    facts = dialect.facts(field)
    if not facts.repeatable or any(
        overrides(f, "select_format", "get_col") for f in (field, value_field(field))
    ):
        return False
    return facts.returns is None or facts.returns in codec_for(field, dialect, facts.text).accepts


def overrides(field: Any, *methods: str) -> bool:
    """Whether code outside Django defines one of these methods of the field."""
    foreign = [base for base in type(field).__mro__ if not base.__module__.startswith("django.")]
    return any(method in vars(base) for base in foreign for method in methods)


def _checked(test: Callable[[Any], object], convert: Convert = _same) -> Convert:
    def operand(value: Any) -> object:
        if not test(value):
            raise ValueError(value)
        return convert(value)

    return operand


def has_plain_zone(value: time) -> bool:
    """psycopg2 may give a time a named zone, which its text leaves out."""
    return value.tzinfo is None or value.utcoffset() is not None


def _spell_infinite(value: float) -> float | str:
    return value if isfinite(value) else repr(value)  # JSON has no such numbers


def _integer(field: Any, dialect: Dialect) -> Codec:
    # Past a column's range, Django rewrites a lookup to "no row" or "every row, NULL included".
    internal = field.get_internal_type()
    bits = 63 if dialect.vendor == "sqlite" or "Big" in internal else 15 if "Small" in internal else 31
    span = range(0 if "Positive" in internal else -(2**bits), 2**bits)
    operand = _checked(lambda value: span.start <= value < span.stop, int)
    return Codec("integer", int, (int,), ordering.integer, operand=operand, native=int)


@lru_cache(maxsize=4096)
def _as_sqlite_reads(digits: str) -> int | float:
    # SQLite's parser can differ from Python's in the last bit, and SQLite compares what it parsed.
    with closing(sqlite3.connect(":memory:")) as scratch:
        number: int | float = scratch.execute("SELECT CAST(? AS NUMERIC)", [digits]).fetchone()[0]
    return number


@cache
def _sqlite_converter() -> Callable[[float, None, None], Decimal]:
    operations = load_backend("django.db.backends.sqlite3").DatabaseWrapper.ops_class(None)
    return operations.get_decimalfield_converter(None)  # type: ignore[no-any-return]


def sqlite_decimal(value: float) -> Decimal:
    """As this Django loads it. Each rounds a float to 15 digits, and some do that to an integer too."""
    return _sqlite_converter()(value, None, None)


def _decimal(field: Any, dialect: Dialect) -> Codec:
    def sane(value: Decimal) -> bool:
        _, digits, exponent = value.as_tuple()
        if not value.is_finite() or (dialect.vendor == "mysql" and int(exponent) < -_MYSQL_PLACES):
            return False
        return abs(value.adjusted()) < 60 and len(digits) < 60

    if dialect.vendor != "sqlite":
        return Codec("decimal", Decimal, (Decimal,), ordering.decimal, operand=_checked(sane), native=Decimal)

    def load(value: float) -> Decimal:
        if field.decimal_places is None:
            return sqlite_decimal(value)
        return sqlite_decimal(value).quantize(Decimal(1).scaleb(-field.decimal_places), context=field.context)

    operand = _checked(sane, lambda value: _as_sqlite_reads(str(value)))
    return Codec("decimal", int | float, (int, float), ordering.number, None, load, operand, native=Decimal)


def _has_usual_offset(value: datetime) -> bool:
    """PostgreSQL rejects any other."""
    offset = value.utcoffset()
    return offset is not None and abs(offset) < timedelta(hours=16) and not offset.microseconds


def _datetime(field: Any, dialect: Dialect) -> Codec:
    zone = dialect.zone
    codec = Codec("datetime", datetime, (datetime,), ordering.instant, native=datetime)
    if zone is None:
        return replace(codec, operand=_checked(lambda value: value.tzinfo is None))
    if dialect.vendor == "postgresql":
        utc = _checked(_has_usual_offset, lambda value: value.astimezone(UTC))
        if zone is UTC:
            return replace(codec, operand=utc)
        return replace(codec, store=utc, operand=utc, load=lambda value: value.astimezone(zone))
    # The others store and compare the wall clock of the connection's zone, which we label as UTC.
    return replace(
        codec,
        store=_checked(lambda value: value.tzinfo is None, lambda value: value.replace(tzinfo=UTC)),
        load=None if zone is UTC else lambda value: value.replace(tzinfo=zone),
        operand=_checked(lambda value: value.tzinfo, lambda v: v.astimezone(zone).replace(tzinfo=UTC)),
        param=lambda value: str(value.replace(tzinfo=None)),
    )


def _duration(field: Any, dialect: Dialect) -> Codec:
    operand = _checked(lambda value: abs(value.days) < 100_000_000)
    codec = Codec("duration", timedelta, (timedelta,), ordering.duration, operand=operand, native=timedelta)
    if dialect.vendor == "postgresql":  # it compares a year as 360 days, and its drivers load one as 365
        return replace(codec, stand_in=timedelta(days=timedelta.max.days))
    return replace(codec, accepts=(int,), store=lambda value: timedelta(microseconds=value))


def _uuid(field: Any, dialect: Dialect) -> Codec:
    codec = Codec("uuid", UUID, (UUID,), lambda value: b"u" + value.bytes, native=UUID)
    if dialect.vendor == "postgresql":
        return codec
    # MariaDB's own UUID type sorts by its groups in another order.
    param: Convert = str if dialect.native_uuid else lambda value: value.hex
    return replace(codec, accepts=(str,), store=UUID, param=param, ordered=not dialect.native_uuid)


def _is_text(value: str) -> bool:
    """A NUL or a lone surrogate is for the driver or the database to judge."""
    return "\0" not in value and (value.isascii() or not _SURROGATE.search(value))


def _text(rules: TextRules, narrow: bool = False) -> Codec:
    operand = _checked((lambda value: value.isascii() and _is_text(value)) if narrow else _is_text)
    codec = Codec("text", str, (str,), ordering.text, operand=operand, native=str)
    return replace(codec, equal=rules.equal, ordered=rules.ordered)


def folded(text: Codec, folding: Folding) -> Codec:
    """For a column that holds the folded spellings of another's texts."""
    return replace(text, equal=True, operand=folding.fold, store=folding.weighed)


def folded_on_read(text: Codec, folding: Folding, name: str) -> Codec:
    """For the texts as they are. A read that meets one which it cannot fold is left to SQL."""

    def key(value: str) -> bytes:
        try:
            return ordering.text(folding.fold(value))
        except ValueError:
            reason = f"A row has a character in {name!r} that only the database's collation can compare."
            raise Unsupported(reason, f"Add an index on {name!r}, which takes any text.") from None

    return replace(text, equal=True, operand=folding.fold, key=key)


def _address(rules: TextRules, dialect: Dialect) -> Codec:
    if dialect.vendor != "postgresql":
        return replace(_text(rules), kind="address", operand=_checked(lambda v: v and _is_text(v)))
    operand = _checked(lambda value: "%" not in value and ip_address(value) is not None)
    key = lambda value: ordering.text(str(ip_interface(value)))  # noqa: E731
    return Codec("address", str, (str,), key, operand=operand, native=str, ordered=False)


def _array(field: Any, dialect: Dialect) -> Codec:
    item = codec_for(field.base_field, dialect, TextRules())

    def each(convert: Convert | None) -> Convert | None:
        return convert and (lambda values: [None if value is None else convert(value) for value in values])

    stored = list[item.stored | None]  # type: ignore[name-defined]
    codec = Codec("array", stored, (list,), store=each(item.store), load=each(item.load))
    return replace(codec, equal=False, ordered=False)


_BY_DIALECT = {
    "integer": _integer,
    "decimal": _decimal,
    "datetime": _datetime,
    "duration": _duration,
    "uuid": _uuid,
    "array": _array,
}
_FIXED = (
    Codec(
        "boolean", bool, (bool, int), ordering.integer, store=_checked((0, 1).__contains__, bool), native=bool
    ),
    Codec("float", float, (float,), ordering.real, _spell_infinite, operand=_checked(isfinite), native=float),
    Codec("date", date, (date,), ordering.day, native=date),
    Codec(
        "time",
        time,
        (time,),
        ordering.clock,
        _checked(has_plain_zone),
        operand=_checked(lambda v: not v.tzinfo),
        native=time,
    ),
    Codec("binary", bytes, (bytes, memoryview), ordering.binary, bytes, native=bytes, ordered=False),
    Codec("json", str | int | float, (str, int, float), equal=False, ordered=False),
    Codec("hstore", dict[str, str | None], (dict,), equal=False, ordered=False),
)


def codec_for(field: Any, dialect: Dialect, rules: TextRules) -> Codec:
    kind, field = kind_of(field), value_field(field)
    if kind == "text":
        return _text(rules, dialect.narrow)
    if kind == "address":
        return _address(rules, dialect)
    if kind in _BY_DIALECT:
        return _BY_DIALECT[kind](field, dialect)
    codec = next((each for each in _FIXED if each.kind == kind), Codec("other", Any, (), equal=False))
    if kind == "boolean" and dialect.vendor == "postgresql":  # Django converts no integer there
        return replace(codec, accepts=(bool,))
    return replace(codec, load=memoryview) if kind == "binary" and dialect.memoryviews else codec


def scale(field: Any) -> int | None:
    """The decimal places of a field that can be summed exactly; None for any other."""
    if field.is_relation:
        return None
    kind = kind_of(field)
    return 0 if kind == "integer" else value_field(field).decimal_places if kind == "decimal" else None
