"""A value with all that is needed to check it, signed with the site's key.

This is part of the stored format.
"""

import zlib
from functools import lru_cache
from hashlib import blake2b
from hmac import compare_digest
from time import monotonic
from typing import NamedTuple

from django.conf import settings
from django.utils.crypto import salted_hmac
from msgspec import Struct, msgpack

from django_redis_index.following.questions import Question
from django_redis_index.query import local_cache

#: It changes with these classes, with the questions and with what they pickle. Other entries are then misses.
FORMAT = 1
SIGNATURE_BYTES = 32
_KEPT_OVERHEAD = 2000
#: In place of a version that could not be taken. It matches none, so the first check asks those reads again.
UNKNOWN = b""


class Table(Struct, frozen=True, array_like=True):
    alias: str
    label: str  # of its model
    routed_to: str  # by the routers, for a read that names no database. That may go by the tenant.


class Followed(Struct, frozen=True, array_like=True):
    """One distinct read. Without a question, any write to its tables counts as a change."""

    tables: tuple[int, ...]  # as places in the entry's
    question: Question | None = None
    answer: bytes = b""


class Entry(Struct, frozen=True, array_like=True):
    #: Per alias, a digest of who was asking: the server, role, schema, time zone and settings.
    sessions: dict[str, bytes]
    tables: tuple[Table, ...]
    versions: list[bytes]
    #: The cache groups' values that went into it: each one's pickled slot, and the value's digest.
    nested: dict[bytes, bytes]
    #: A hit does not need them, so they stay packed.
    packed_reads: bytes
    value: bytes
    #: A read has tested a secret column, so its parameters, or the value, may hold a secret.
    private: bool
    #: Of the shapes on its tables that had differed from SQL when it was begun. It goes if one more does.
    differences: bytes = b""
    #: How many reads went into it, which each hit saves.
    read_count: int = 0

    def reads(self) -> list[Followed]:
        return _reads.decode(zlib.decompress(self.packed_reads))


_reads, _entries = msgpack.Decoder(list[Followed]), msgpack.Decoder(Entry)


def pack_reads(reads: list[Followed]) -> bytes:
    return zlib.compress(msgpack.encode(reads), 1)


class _Kept(NamedTuple):
    entry: Entry
    expires: float
    size: int


def signed(name: bytes, entry: Entry, seconds: float | None = None) -> bytes:
    """What to store in Redis. It starts with its signature, and holds only under this name.

    A `private` entry stays in this process for so many seconds, or as long as the one that it renews. Redis
    then only learns that each process may have its own.
    """
    packed = msgpack.encode(entry)
    if entry.private:
        kept = local_cache.cache().peek((_Kept, name))
        expires = monotonic() + seconds if seconds else kept.expires if kept else 0
        local_cache.cache().put((_Kept, name), _Kept(entry, expires, len(packed) + _KEPT_OVERHEAD))
        packed = b""
    return _signature(name, packed) + packed


def verified(name: bytes, stored: bytes) -> Entry | None:
    packed = memoryview(stored)[SIGNATURE_BYTES:]
    if not compare_digest(stored[:SIGNATURE_BYTES], _signature(name, packed)):
        return None
    if packed:
        return _entries.decode(packed)
    kept: _Kept | None = local_cache.cache().peek((_Kept, name))
    return kept.entry if kept and monotonic() < kept.expires else None


def keyed_digest(data: bytes) -> bytes:
    """Nobody without the site's key can tell what it is of, or choose data that give a certain one."""
    return blake2b(data, digest_size=20, key=_key(settings.SECRET_KEY), person=b"names").digest()


def _signature(name: bytes, packed: bytes | memoryview) -> bytes:
    signature = blake2b(
        b"%d %b" % (len(name), name), digest_size=SIGNATURE_BYTES, key=_key(settings.SECRET_KEY)
    )
    signature.update(packed)
    return signature.digest()


@lru_cache(maxsize=1)
def _key(secret: str | bytes) -> bytes:
    return salted_hmac("django_redis_index.following", str(FORMAT), secret, algorithm="sha256").digest()
