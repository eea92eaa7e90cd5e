"""Reading a generation as it is stored, for the drift check. Every call is short, and none writes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from struct import pack
from typing import Any, NamedTuple, TypeVar

from django_redis_index.exceptions import NotBuilt
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.indexes.structures import Facet
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call, Script
from django_redis_index.store.transport import transport
from django_redis_index.store.writing import BILLION

T = TypeVar("T")
STORED, MEMBERS, PROBE, ENTRIES, CENSUS, SCORES = (
    Script(name, "_auditing") for name in ("stored", "members", "probe", "entries", "census", "scores")
)
STEP = 250
_LOOKUPS, _BYTES = 1000, 1_000_000  # per call
_BITMAPS_PER_CALL = 50
_TYPES = {"h": b"hash", "t": b"zset", "z": b"zset", "b": b"string"}


class Moved(NotBuilt):
    """The generation stopped serving while it was being read."""

    def __init__(self) -> None:
        super().__init__("The mirror was replaced or lost while it was being read.", "Try again.")


class Probe(NamedTuple):
    key: bytes  # of a set or a bitmap
    numbers: Sequence[int]


class Census(NamedTuple):
    ticket: bytes  # moves with every sync
    sizes: dict[bytes, int]  # of the fixed keys, without their placeholders
    whole: bool  # each of them exists, and has its type


class Score(NamedTuple):
    rows: int
    total: int
    ranked: bool


def chunks(items: Iterable[T], size: int = STEP) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def step(generation: Generation, rows: int = STEP) -> int:
    """How many stored rows one call may return."""
    return max(1, min(rows, _BYTES // (generation.widest or 1)))


def _call(script: Script, generation: Generation, keys: Iterable[bytes], args: Iterable[object] = ()) -> Call:
    return Call(script, (generation.head, *keys), (*generation.args, *args))


def _run(calls: Sequence[Call]) -> list[list[Any]]:
    replies = transport().run(calls) if calls else []
    if any(reply[0] != b"ok" for reply in replies):
        raise Moved
    return [reply[1:] for reply in replies]


def stored(generation: Generation, names: Sequence[bytes]) -> list[bytes | int]:
    """Each row's JSON, or else its tombstone's ticket or 0. Any sync of a row changes its answer."""
    keys = (generation.rows, generation.tombstones)
    replies = _run([_call(STORED, generation, keys, chunk) for chunk in chunks(names, step(generation))])
    return [text for (texts,) in replies for text in texts]


def values(key: bytes, fields: Sequence[bytes], size: int = _LOOKUPS) -> list[bytes | None]:
    """Fields of a hash. A plain command cannot tell a retired generation from an empty one, so confirm
    with a script whatever it fails to find."""
    with transport().client() as client:
        return [value for chunk in chunks(fields, size) for value in client.hmget(key, chunk)]


def absent_members(generation: Generation, key: bytes, members: Sequence[bytes]) -> list[int]:
    """The positions of those that a sorted index lacks."""
    starts = range(0, len(members), _LOOKUPS)
    replies = _run([_call(MEMBERS, generation, [key], members[at : at + _LOOKUPS]) for at in starts])
    return [start + at for start, (found,) in zip(starts, replies, strict=True) for at in found]


def has_run(key: bytes, members: Sequence[bytes]) -> bool:
    """Whether a sorted index has just these, one after another. That is far cheaper than looking each up."""
    with transport().client() as client:
        run = client.zrangebylex(key, b"[" + members[0], b"+", 0, len(members))
        # A member with a score is out of place, unless it is at an end of the index anyway.
        return bool(run == members and client.zmscore(key, [members[0], members[-1]]) == [0, 0])


def absent_numbers(generation: Generation, probes: Sequence[Probe]) -> Iterator[tuple[int, int]]:
    """The row numbers that sets or bitmaps lack, as the probe's position and theirs in it."""
    calls, keys, size = [], [], 0
    args: list[bytes | int] = []
    for position, (key, numbers) in enumerate(probes, 1):
        keys.append(key)
        args += (pack(f">{len(numbers)}I", *numbers), min(numbers) // 8, max(numbers) // 8)
        size += len(numbers) + 10
        if size >= _LOOKUPS or position == len(probes):
            calls.append(_call(PROBE, generation, keys, args))
            keys, args, size = [], [], 0
    answers = (answer for (reply,) in _run(calls) for answer in reply)
    for position, ((_, numbers), answer) in enumerate(zip(probes, answers, strict=True)):
        if isinstance(answer, bytes):
            first = min(numbers) // 8 * 8
            bits = f"{int.from_bytes(answer):0{8 * len(answer)}b}".ljust(max(numbers) - first + 1, "0")
            answer = [at for at, number in enumerate(numbers) if bits[number - first] != "1"]
        yield from ((position, at) for at in answer)


def entries(generation: Generation, key: bytes) -> Iterator[tuple[list[bytes], list[bytes], list[bytes]]]:
    """An index in steps: some entries, the names that they point to, and those rows or b""."""
    cursor = b"0"
    while True:
        keys = (generation.rows, generation.numbers, key)
        ((cursor, _, found),) = _run([_call(ENTRIES, generation, keys, (cursor, step(generation)))])
        yield found[::3], found[1::3], found[2::3]
        if cursor == b"0":
            return


def census(generation: Generation) -> Census:
    keys = generation.fixed[1:]
    ((ticket, found),) = _run([_call(CENSUS, generation, (generation.rows, *keys))])
    forms, sizes = found[::3], found[1::3]
    return Census(
        ticket,
        {key: max(0, size - (form != b"string")) for key, form, size in zip(keys, forms, sizes, strict=True)},
        forms == [_TYPES[form] for form in generation.forms],
    )


def facet_sizes(
    generation: Generation, facet: Facet, values: Iterable[bytes]
) -> Iterator[tuple[bytes, int, bytes]]:
    """Per order key: itself, its number of rows, and the JSON that the facet lists for it or b""."""
    for chunk in chunks(values, _BITMAPS_PER_CALL):
        keys = (generation.index[facet], *(generation.facet_value(facet, value) for value in chunk))
        ((_, found),) = _run([_call(CENSUS, generation, keys, chunk)])
        yield from zip(chunk, found[1::3], found[2::3], strict=True)


def scores(generation: Generation, board: Board, groups: Sequence[tuple[bytes, bytes]]) -> list[Score]:
    """What the board holds for each scope and group."""
    keys = (generation.index[board], generation.totals[board])
    calls = [_call(SCORES, generation, keys, (part for each in c for part in each)) for c in chunks(groups)]
    found = []
    for (reply,) in _run(calls):
        for text, ranked in zip(reply[::2], reply[1::2], strict=True):
            rows, high, low = map(int, (text or b"0 0 0").split())
            found.append(Score(rows, high * BILLION + low, bool(ranked)))
    return found


def overflowed(generation: Generation, board: Board) -> bytes | None:
    """How many rows have an amount that the board cannot keep exactly."""
    with transport().client() as client:
        count: bytes | None = client.hget(generation.totals[board], b"")
        return count


def fields(key: bytes, size: int = STEP) -> Iterator[tuple[bytes, bytes]]:
    """A hash without its placeholder. A field may come twice while the hash is growing."""
    with transport().client() as client:
        yield from (pair for pair in client.hscan_iter(key, count=size) if pair[0])


def random_rows(generation: Generation, count: int) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    with transport().client() as client:
        for start in range(0, count, size := step(generation)):
            flat = client.execute_command(
                "HRANDFIELD", generation.rows, min(size, count - start), "WITHVALUES"
            )
            found.update(zip(flat[::2], flat[1::2], strict=True))
    found.pop(b"", None)
    return found


def cut_rows(generation: Generation, limit: int) -> list[tuple[bytes, int]]:
    """The first rows that are past a limit, as their names and the position of a value that they lack."""
    with transport().client() as client:
        return [(each[5:], int(each[1:5])) for each in client.zrange(generation.cuts, 1, limit)]
