"""Pages in Redis, within a budget, and the turns to render them. This is part of the stored format.

An address is all that tells requests apart before their view runs. Its field lists the inputs that its
renders have read. A page's key is made of the address and of those inputs' values, and is in the same shard.
"""

from typing import Any, NamedTuple

from django_redis_index import conf
from django_redis_index.store.scripts import Call, Script
from django_redis_index.store.transport import transport

GET, TURN, WANTED, SET, DROP = (
    Script(f"page_{name}", "_budget", "_pages") for name in ("get", "turn", "wanted", "set", "drop")
)
TURN_SECONDS = 5.0
_SHARDS, _EXPIRY_DIGITS = 16, 16
_MISSES = 64  # the tables of misses take one such part of the budget


class Stored(NamedTuple):
    entry: bytes
    seconds_left: float


class OtherInputs(NamedTuple):
    """The address's pages vary by these, and not by those that the caller has guessed."""

    names: bytes


class Turn(NamedTuple):
    """The right to render a page, or to check it, while the other callers wait."""

    key: bytes
    ends: bytes = b""  # empty if nobody holds it, since waiting would be no use
    busy: bool = False  # somebody else holds it
    inputs_known: bool = True  # those that the caller has guessed are the address's


def _keys(shard: int) -> tuple[bytes, ...]:
    prefix = f"{conf.settings().key_prefix}:{{pages:{shard % _SHARDS}}}:".encode()
    return prefix + b"newer", prefix + b"older", prefix + b"misses", prefix + b"turns"


def _call(script: Script, key: bytes, *args: object) -> Call:
    slots = min(2**24, max(16, conf.settings().page_bytes // (_MISSES * _SHARDS * 4)))
    return Call(script, _keys(key[0]), (slots, key, *args))


def _run(script: Script, key: bytes, *args: object) -> Any:
    return transport().run([_call(script, key, *args)])[0]


def _share() -> int:
    """The bytes of one hash."""
    return conf.settings().page_bytes * (_MISSES - 2) // _MISSES // (2 * _SHARDS)


def max_bytes() -> int:
    """Of one entry."""
    return min(1_000_000, _share() // 2)


def _turn(key: bytes, reply: list[bytes], inputs_known: bool = True) -> Turn:
    return Turn(key, b"".join(reply[1:]), reply[0] == b"busy", inputs_known)


def get_call(address: bytes, inputs: bytes, key: bytes) -> Call:
    return _call(GET, address, inputs, key, int(TURN_SECONDS * 1000))


def found_in(reply: list[Any]) -> Stored | OtherInputs | Turn:
    if reply[0] == b"page":
        return Stored(reply[2][_EXPIRY_DIGITS:], (int(reply[2][:_EXPIRY_DIGITS]) - int(reply[1])) / 1e6)
    return OtherInputs(reply[1]) if reply[0] == b"inputs" else _turn(reply[1], reply[3], bool(reply[2]))


def take_turn(key: bytes, start: bytes) -> Turn:
    """`start` tells the entry that the caller has fetched from any other."""
    return _turn(key, _run(TURN, key, int(TURN_SECONDS * 1000), start))


def _own(turn: Turn) -> bytes:
    return b"" if turn.busy else turn.ends


def is_wanted(turn: Turn) -> str:
    """Returns "wanted" if its page was missed twice. Otherwise the turn ends, as "first" or "full"."""
    return str(_run(WANTED, turn.key, _own(turn)).decode())


def _set(turn: Turn, *args: object) -> bool:
    longest = max((each.get("cache", 0) for each in conf.settings().paths.values() if each), default=0)
    return bool(_run(SET, turn.key, _own(turn), _share(), int(longest) + 1, *args))


def store(turn: Turn, address: bytes, inputs: bytes, key: bytes, entry: bytes, seconds: float) -> bool:
    """Ends the turn. Returns False if Redis has no room."""
    return _set(turn, key, entry, int(seconds * 1000), address, inputs)


def replace(turn: Turn, start: bytes, entry: bytes) -> None:
    """Ends the turn. The page keeps its expiry, unless another has taken its place."""
    _set(turn, turn.key, entry, start)


def drop(turn: Turn, outdated: bytes) -> None:
    """Ends the turn. Until the page is stored again, its visitors do not wait for each other."""
    _run(DROP, turn.key, _own(turn), outdated)


def usage() -> int:
    """About how many bytes the pages take."""
    with transport().client() as client:
        pipeline = client.pipeline(transaction=False)
        for newer, older, misses, _ in map(_keys, range(_SHARDS)):
            pipeline.hget(newer, "").hget(older, "").strlen(misses)
        return sum(int(each or 0) for each in pipeline.execute())


def erase() -> int:
    with transport().client() as client:
        return sum(client.unlink(*_keys(shard)) for shard in range(_SHARDS))
