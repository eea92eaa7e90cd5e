"""The ledger in Redis: how each table has lately been used, and what was decided about it.

It has an account for each database and schema. This is part of the stored format.
No answer depends on it, so losing it costs only speed.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import DecodeError, Struct, json

from django_redis_index import conf
from django_redis_index.store import scripts
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

State = Literal["copied", "watched", "resting"]
#: What has kept a table's rows out of Redis: their cost, a day with no read, or the memory budget.
Cause = Literal["", "cost", "unread", "memory"]
KEPT_SECONDS = 7 * 24 * 3600


class Record(Struct, omit_defaults=True):
    """One table's. Times are Redis's, in seconds."""

    #: When the counts that have not been judged yet began, and when the table was last read.
    opened: float
    read: float
    state: State = "copied"
    cause: Cause = ""
    #: The figures that led to the state, as a clause.
    why: str = ""
    since: float = 0
    #: How many judgements in a row have been for a step up, or below zero for a step back.
    streak: int = 0
    #: Its last step was one up.
    rose: bool = False
    #: After a step back, it takes none up for so long.
    wait: float = 0
    #: When `redis_filter()` last read it.
    asked: float = 0
    #: What one of its reads costs in SQL, and what a copy saves in a second. Both are in simple statements.
    price: float = 1
    worth: float = 0
    #: The bytes of its copy, and when they were measured.
    size: int = 0
    sized: float = 0
    #: While it has a copy that may go: what its keys start with, and its fingerprint.
    copy: tuple[str, str] | None = None

    @property
    def has_stepped_back(self) -> bool:
        """A table that is watched for its size or by its options has not, until it rests."""
        return bool(self.cause) or self.state == "resting"


class Share(Struct, array_like=True):
    """What some copies take of the memory budget."""

    size: int
    worth: float | None  # None: it stays, whatever it saves


class Summary(Struct, array_like=True):
    """What one account's copies took when it was last reviewed."""

    noted: float
    fixed: int  # the bytes of those that stay
    optional: list[Share]


class Receipt(NamedTuple):
    time: float
    states: dict[str, str]  # by feed, for the tables that have stepped back
    turns: set[str]


def _key(name: str) -> bytes:
    return f"{conf.settings().key_prefix}:{{ledger}}:{name}".encode()


def add(account: str, counts: Mapping[str, Mapping[str, int]], turns: Mapping[str, float]) -> Receipt:
    """Add counts by feed. Of `turns`, take those that nobody has taken within so many seconds."""
    fields = {f"{name} {feed}": str(n) for feed, own in counts.items() for name, n in own.items() if n}
    keys = tuple(_key(f"{account}:{name}") for name in ("counts", "states", "turns"))
    wanted = (each for name, seconds in turns.items() for each in (name, int(seconds * 1e6)))
    ((time, flat, taken),) = transport().run(
        [Call(scripts.LEDGER_ADD, keys, (KEPT_SECONDS, json.encode(fields), *wanted))]
    )
    texts = list(map(bytes.decode, flat))
    states = dict(zip(texts[::2], texts[1::2], strict=True))
    return Receipt(int(time) / 1e6, states, set(map(bytes.decode, taken)))


def counts(account: str) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    with transport().client() as client:
        for field, count in client.hgetall(_key(f"{account}:counts")).items():
            name, _, feed = field.decode().partition(" ")
            found[feed][name] = int(count)
    return found


def _record(text: bytes | None) -> Record | None:
    with suppress(DecodeError):
        return json.decode(text, type=Record) if text else None
    return None


def records(account: str) -> dict[str, Record]:
    with transport().client() as client:
        texts = client.hgetall(_key(f"{account}:records"))
    return {feed.decode(): found for feed, text in texts.items() if (found := _record(text))}


def record(account: str, feed: str) -> Record | None:
    with transport().client() as client:
        return _record(client.hget(_key(f"{account}:records"), feed))


def save(account: str, changed: Mapping[str, Record | None]) -> None:
    """None takes a feed's record away."""
    texts = {feed: json.encode(each).decode() if each else "" for feed, each in changed.items()}
    states = {feed: each.state if each and each.has_stepped_back else "" for feed, each in changed.items()}
    _set({f"{account}:records": texts, f"{account}:states": states})


def _set(hashes: Mapping[str, Mapping[str, str]]) -> None:
    args = (KEPT_SECONDS, *map(json.encode, hashes.values()))
    transport().run([Call(scripts.LEDGER_SET, tuple(map(_key, hashes)), args)])


def last_use(account: str) -> float:
    """When some process last handed in counts."""
    with transport().client() as client:
        return int(client.hget(_key(f"{account}:turns"), "used") or 0) / 1e6


def summarize(account: str, summary: Summary | None) -> None:
    _set({"summaries": {account: json.encode(summary).decode() if summary else ""}})


def summaries() -> dict[str, Summary]:
    """Of every database and tenant."""
    found = {}
    with transport().client() as client:
        for account, text in client.hgetall(_key("summaries")).items():
            with suppress(DecodeError):
                found[account.decode()] = json.decode(text, type=Summary)
    return found


def keys() -> list[bytes]:
    with transport().client() as client:
        return list(client.scan_iter(match=_key("*"), count=1000))


def erase() -> int:
    with transport().client() as client:
        return sum(map(client.unlink, keys()))
