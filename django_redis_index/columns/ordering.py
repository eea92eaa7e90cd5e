"""Order keys: bytes that sort as the values do.

No key is a prefix of another key of its type, so keys can be joined. Each starts with a byte from
0x02 to 0xFD, which leaves room for NULL on either side. This is part of the stored format.
"""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from struct import Struct

NULL_FIRST, NULL_LAST = b"\x01", b"\xfe"
LOWEST, HIGHEST = b"\x01", b"\xff"  # bounds around every key
VALUES = (b"\x02", b"\xfe")  # bounds around every key but NULL
TEXT = b"s"

_INVERT = bytes(range(255, -1, -1))
_DOUBLE = Struct(">d")
_MICROSECOND = timedelta(microseconds=1)
_START, _AWARE_START = datetime.min, datetime.min.replace(tzinfo=UTC)


def invert(key: bytes) -> bytes:
    """The key for a descending field."""
    return key.translate(_INVERT)


def after(prefix: bytes) -> bytes:
    """The lowest bound above everything that starts with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes((stem[-1] + 1,)) if stem else HIGHEST


def mirror_bound(bound: bytes) -> bytes:
    """Where a bound between keys lies once the keys are inverted."""
    return ((1 << 8 * len(bound)) - int.from_bytes(bound)).to_bytes(len(bound)).rstrip(b"\0")


def integer(value: int) -> bytes:
    # Digits, so that a member ends with its pk as the rows hash spells it.
    digits = b"%d" % value
    if value >= 0:
        return b"%c%b" % (0x80 + len(digits), digits)
    return b"%c%b" % (0x80 - len(digits), invert(digits[1:]))


def real(value: float | str) -> bytes:
    number = float(value) + 0.0  # -0.0 equals 0.0
    if number != number:  # PostgreSQL sorts NaN above everything
        return b"\x82"
    packed = _DOUBLE.pack(number)
    return b"\x80" + invert(packed) if number < 0 else b"\x81" + packed


def decimal(value: Decimal) -> bytes:
    if not value.is_finite():
        return b"\x83" if value.is_nan() else b"\x82" if value > 0 else b"\x7e"
    if not value:
        return b"\x80"
    digits = bytes(digit + 0x30 for digit in value.as_tuple().digits).rstrip(b"0")
    size = (value.adjusted() + 0x800000).to_bytes(3) + digits + b"\x01"
    return b"\x81" + size if value > 0 else b"\x7f" + invert(size)


def number(value: int | float | str) -> bytes:
    """For SQLite's decimals, which are a mix of integers and floats."""
    short = isinstance(value, float) and abs(value) < 2**53
    return decimal(Decimal(repr(value) if short else value))


def open_binary(value: bytes) -> bytes:
    """What the keys of all values that start with `value` start with."""
    return TEXT + value.replace(b"\2", b"\2\4").replace(b"\1", b"\2\3").replace(b"\0", b"\2\2")


def binary(value: bytes) -> bytes:
    return open_binary(value) + b"\1"


def text(value: str) -> bytes:
    if value.isprintable():
        return b"s%b\1" % value.encode()
    return binary(value.encode())


def instant(value: datetime) -> bytes:
    since = value - (_AWARE_START if value.tzinfo else _START)
    return (since // _MICROSECOND + (0x70 << 56)).to_bytes(8)


def day(value: date) -> bytes:
    return (value.toordinal() + (0x70 << 24)).to_bytes(4)


def clock(value: time) -> bytes:
    return instant(datetime.combine(date.min, value))


def duration(value: timedelta) -> bytes:
    return integer(value // _MICROSECOND)
