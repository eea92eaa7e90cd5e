"""A cache group in Redis: its entries, their generations, and the lock around a computation.

Each prefix of a group has a generation, a random token. An entry is stamped with the tokens that
were there before it was computed. Expiry deletes one token, and a missing token is never made again.
"""

import json
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from secrets import token_hex
from typing import NamedTuple

from django_redis_index.store.locks import Lock
from django_redis_index.store.scripts import Call, Script

GET, SET = (Script(name, "_stamping") for name in ("group_get", "group_set"))
EXPIRE, REPLACE = map(Script, ("group_expire", "group_replace"))
_KEYS_PER_CALL = 500


def _key(base: str, kind: str, name: object) -> bytes:
    # Hashed, so that no text of a user's shapes a key or makes it long.
    return f"{base}}}:{kind}:{blake2b(json.dumps(name).encode(), digest_size=16).hexdigest()}".encode()


def generation_key(base: str, path: Sequence[object]) -> bytes:
    """Covers the entries of this group, and of every group that starts with it."""
    return _key(base, "under", path)


def own_generation_key(base: str, path: Sequence[object]) -> bytes:
    """Covers the entries of just this group."""
    return _key(base, "at", path)


def entry_key(base: str, name: object) -> bytes:
    return _key(base, "entry", name)


class GroupEntry(NamedTuple):
    keys: tuple[bytes, ...]  # its own, then its generations'
    timeout: int  # in milliseconds
    lifetime: int  # of the generations, which must outlast a computation and its entry

    def get_call(self, salt: bytes) -> Call:
        return Call(GET, self.keys, (salt, self.lifetime, token_hex(8)))

    def set_call(self, salt: bytes, stamp: bytes, value: bytes) -> Call:
        return Call(SET, self.keys, (salt, self.lifetime, stamp, self.timeout, value))

    def replace_call(self, stamp: bytes, start: bytes, value: bytes) -> Call:
        """It keeps its timeout. `start` is enough of the old value to tell it from any other."""
        return Call(REPLACE, self.keys[:1], (stamp + start, stamp + value))


def expire_calls(generations: Iterable[bytes], hold: float = 0) -> list[Call]:
    """The generations must be of one cache group."""
    keys = tuple(generations)
    return [
        Call(EXPIRE, keys[at : at + _KEYS_PER_CALL], (int(hold * 1000),))
        for at in range(0, len(keys), _KEYS_PER_CALL)
    ]


def turn_to_compute(entry: GroupEntry, stamp: bytes, seconds: float) -> Lock:
    """It is per stamp: nobody waits for a value that has already expired."""
    return Lock(b"%b:lock:%b" % (entry.keys[0], stamp), seconds)
