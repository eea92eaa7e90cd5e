"""The keys of both caches. Two reads that a database could tell apart never have the same."""

from collections.abc import Hashable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from hashlib import blake2b
from json import dumps
from typing import Any
from uuid import UUID

from django.db import connections
from django.utils import timezone

from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.shapes import Request, Shape, compared_fields
from django_redis_index.columns.codecs import overrides, value_field
from django_redis_index.database.vendors import database_of
from django_redis_index.sync.mirror import Mirror

_EXACT = {int, str, bool, type(None), float, bytes, Decimal, UUID, date, timedelta}


def of_request(shape_on_mirror: Hashable, request: Request) -> tuple[Hashable, ...] | None:
    """For the local cache, where the shape `has_plain_values()`. None if a value has no exact text."""
    try:
        values = exact_text(request.values)
    except TypeError:
        return None
    return shape_on_mirror, values, request.start, request.stop, repr(timezone.get_current_timezone())


def has_plain_values(shape: Shape) -> bool:
    """No field changes a value on its way to the database, as one that hashes by the tenant's key does."""
    fields = (each for field in compared_fields(shape) for each in (field, value_field(field)))
    return not any(overrides(each, "get_db_prep_value") for each in fields)


def of_sql(statement: Statement, mirror: Mirror, sql: str, values: str) -> bytes:
    """For either cache. It is part of the stored format."""
    connection: Any = connections[statement.using]
    parts = (
        mirror.place,
        connection.Database.__name__,
        f"{connection.timezone_name} {timezone.get_current_timezone()!r}",
        statement.form or str(statement.single),
        sql,
        values,
        *filter(None, [database_of(connection).session.settings()]),
    )
    return _digest(*(each.encode(errors="surrogatepass") for each in parts))


def of_versions(mirrors: Sequence[Mirror], versions: Sequence[bytes]) -> bytes:
    return _digest(*(each.store.base.encode() for each in mirrors), *versions)


def _digest(*parts: bytes) -> bytes:
    return blake2b(b"\0".join(parts), digest_size=20).digest()


def exact_text(values: Iterable[object]) -> str:
    """Raises TypeError for a value whose text may not say all about it."""
    try:
        return ",".join([repr(each) if type(each) in _EXACT else _other(each) for each in values])
    except ValueError:  # Python writes out no more than 4,300 digits
        raise TypeError("int, and too many digits") from None


def _other(value: object) -> str:
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    if (parts := parts_of(value)) is not None:
        return f"{name}[{exact_text(parts)}]"
    if isinstance(value, datetime | time):
        return f"{name}({value.isoformat()})"
    if isinstance(value, bytes | bytearray | memoryview):
        return f"{name}({bytes(value)!r})"
    if type(value).__module__ == "ipaddress":
        return f"{name}({value})"
    for base in (int, str):  # an enum's member, safe text, or the driver's own integer
        if isinstance(value, base):
            return f"{name}({base.__repr__(value)})"
    if type(value).__name__ in ("Jsonb", "Json"):  # psycopg2 calls its content `adapted`
        json: Any = value
        return f"{name}({(json.dumps or dumps)(json.obj if hasattr(json, 'obj') else json.adapted)!r})"
    raise TypeError(name)


def parts_of(value: Any) -> Iterable[object] | None:
    """Of a collection, of a range, and of either psycopg's wrappers for bytes and addresses."""
    if isinstance(value, list | tuple | dict):
        return value.items() if isinstance(value, dict) else value
    kind = type(value).__name__ if type(value).__module__.startswith("psycopg") else ""
    if kind.endswith("Range"):
        return value.isempty, value.lower, value.upper, value.lower_inc, value.upper_inc
    if kind == "Binary":
        return [value.obj if hasattr(value, "obj") else value.adapted]
    return [value.addr] if kind == "Inet" else None
