"""The shapes whose answers have differed from SQL's, and those that were compared at all.

Both count only for the code that found them, so an upgrade starts anew. This is part of the stored format.
"""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache
from hashlib import blake2b
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple

from msgspec import DecodeError, Struct, json

from django_redis_index import conf
from django_redis_index.store.scripts import Call, Reply, Script
from django_redis_index.store.tallies import SERVING
from django_redis_index.store.transport import transport

DIFFERENCES, CLAIM = map(Script, ("differences", "claim"))
_MAX_COMPARED, _COMPARED_SECONDS = 100_000, 7 * 24 * 3600
#: Once so many shapes have differed, the package is not to be trusted with any other on this site.
MAX_SHAPES = 500


class Difference(Struct, frozen=True):
    """It holds no value of any query or row."""

    shape: str  # the name under which it is released
    model: str
    tables: tuple[str, ...]  # the labels of all models that it reads
    source: str  # one of SERVING, or "page"
    what: str
    sql: str
    time: datetime
    software: str

    def report(self) -> str:
        """For a bug report."""
        lines = {
            "Shape": f"{self.shape}, a read of {self.model}",
            "Found": f"{self.time:%Y-%m-%d %H:%M} UTC",
            "Source": self.source,
            "Differs": self.what,
            "SQL": self.sql,
            "Software": self.software,
        }
        return "\n".join(f"{name + ':':10}{text}" for name, text in lines.items())


class Listing(NamedTuple):
    stamp: bytes  # it changes with the list. Empty if Redis has never had one, or has lost it.
    by_shape: dict[str, Difference]


@cache
def build() -> str:
    """A digest of the package's code. Its version number need not change with each fix."""
    root = Path(__file__).parents[1]
    paths = sorted(each for suffix in ("py", "lua") for each in root.rglob(f"*.{suffix}"))
    return blake2b(b"\0".join(map(Path.read_bytes, paths)), digest_size=4).hexdigest()


def _key(name: str) -> bytes:
    return f"{conf.settings().key_prefix}:{{verify}}:{name}".encode()


def _compared_key() -> bytes:
    return _key(f"compared:{build()}")


def exchange_call(known: Listing, new: Iterable[Difference]) -> Call:
    records = [part for each in new for part in (f"{build()} {each.shape}", json.encode(each))]
    return Call(DIFFERENCES, (_key("differences"),), (known.stamp, token_hex(8), *records))


def listing_in(reply: Reply, known: Listing) -> Listing:
    if len(reply) < 2:
        return known if reply else Listing(b"", {})
    found = {}
    for field, record in zip(reply[1][::2], reply[1][1::2], strict=True):
        if field.startswith(f"{build()} ".encode()):
            with suppress(DecodeError):
                difference = json.decode(record, type=Difference)
                found[difference.shape] = difference
    return Listing(reply[0], found)


def current() -> list[Difference]:
    """The oldest first."""
    nothing = Listing(b"", {})
    (reply,) = transport().run([exchange_call(nothing, ())])
    return sorted(listing_in(reply, nothing).by_shape.values(), key=lambda each: (each.time, each.shape))


def release(shapes: Collection[str]) -> None:
    """Each is then served again, and is among the first to be compared."""
    with transport().client() as client:
        for shape in shapes:
            client.hdel(_compared_key(), *(f"{shape} {source}" for source in SERVING))
            # The stamp stays, or a process would take the list for lost and restore it.
            client.hdel(_key("differences"), f"{build()} {shape}")
        client.hset(_key("differences"), "stamp", token_hex(8))


def claim(shape: str, source: str) -> bool:
    """Whether no process has lately compared an answer of this shape from this source."""
    args = (f"{shape} {source}", _MAX_COMPARED, _COMPARED_SECONDS)
    return bool(transport().run([Call(CLAIM, (_compared_key(),), args)])[0])


def keys() -> list[bytes]:
    with transport().client() as client:
        return list(client.scan_iter(match=_key("*"), count=1000))


def erase() -> int:
    found = keys()
    with transport().client() as client:
        return sum(map(client.unlink, found))
