"""Parameters as text for a key. Two that a database could tell apart never have the same."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from json import dumps
from typing import Any
from uuid import UUID

_EXACT = {int, str, bool, type(None), float, bytes, Decimal, UUID, date, timedelta}


def spelled(values: Iterable[object]) -> str:
    """Raises TypeError for a value whose text may not say all about it."""
    try:
        return ",".join([repr(each) if type(each) in _EXACT else _other(each) for each in values])
    except ValueError:  # Python writes out no more than 4,300 digits
        raise TypeError("int, and too many digits") from None


def _other(value: object) -> str:
    name = f"{type(value).__module__}.{type(value).__qualname__}"
    if isinstance(value, list | tuple):
        return f"{name}[{spelled(value)}]"
    if isinstance(value, datetime | time):
        return f"{name}({value.isoformat()})"
    for base in (int, str):  # an enum's member, safe text, or the driver's own integer
        if isinstance(value, base):
            return f"{name}({base.__repr__(value)})"
    if type(value).__name__ == "Jsonb":  # psycopg2 calls its content `adapted`
        json: Any = value
        return f"{name}({(json.dumps or dumps)(json.obj if hasattr(json, 'obj') else json.adapted)!r})"
    raise TypeError(name)
