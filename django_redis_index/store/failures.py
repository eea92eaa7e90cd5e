"""The notes of failed repairs. Part of the stored format.

A catch-up's is in the first partition's head, and the next renewal removes it. A rebuild's is in a key that
expires, since the mirror may never have been in Redis.
"""

from contextlib import suppress

import msgspec

from django_redis_index.store import scripts
from django_redis_index.store.keys import head_prefix
from django_redis_index.store.scripts import Call
from django_redis_index.store.state import Head, Store
from django_redis_index.store.transport import transport

_OF_CATCH_UP = b"stalled:"
#: The seconds that a note is kept after its wait, and that one is kept which waits for no time.
_KEPT, _KEPT_UNTIMED = 600, 30 * 24 * 3600


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    reason: str
    hint: str
    failures: int
    #: Nobody tries again before this time of Redis's, in microseconds.
    until: int
    #: The generation that was live. The note says nothing about another.
    live: str = ""
    #: The table has more rows than this, so the note does not bind those who may rebuild more.
    rows: int | None = None
    #: It did not fit, and is not tried again before Redis has so many bytes to spare.
    needs: int = 0
    #: The repair succeeded, and the note counts only if Redis evicts the mirror again.
    if_evicted: bool = False
    #: Its triggers were taken away, which the end of a migration undoes.
    paused: bool = False
    #: `reindex` could not even watch this table of a wildcard's. Only the next one tries again.
    skipped: bool = False


def _key(store: Store) -> bytes:
    return head_prefix(store.base, 0) + b"unbuilt"


def _decode(text: bytes | None) -> Failure | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=Failure) if text else None
    return None


def of_catch_up(head: Head) -> Failure | None:
    return _decode(head.fields.get(_OF_CATCH_UP + head.live.id) if head.live else None)


def of_rebuild(store: Store) -> Failure | None:
    with transport().client() as client:
        return _decode(client.hget(_key(store), store.fingerprint))


def write(store: Store, head: Head, failure: Failure, *, rebuild: bool) -> None:
    note, live = msgspec.json.encode(failure), failure.live.encode() or b"-"
    if rebuild:
        seconds = _KEPT_UNTIMED if failure.needs or failure.skipped else _KEPT
        lifetime = 1000 * seconds + max(0, failure.until - head.time) // 1000
        call = Call(scripts.FAILURE, (_key(store),), (store.fingerprint, b"", note, lifetime))
    else:
        call = Call(scripts.FAILURE, (store.live[0].head,), (_OF_CATCH_UP + live, live, note, 0))
    transport().run([call])


def erase(store: Store) -> None:
    """Those of every declaration's rebuild: a process that knows the table as it was must look again."""
    with transport().client() as client:
        client.unlink(_key(store))
