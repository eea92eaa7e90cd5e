"""Reading a generation as it is stored, for the drift check. Every call is short, and none writes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from django_redis_index.exceptions import NotServed
from django_redis_index.schema.columns import Board, Facet
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call, Script
from django_redis_index.store.transport import transport
from django_redis_index.store.writing import BILLION

T = TypeVar("T")
STORED, PROBE, ENTRIES, CENSUS, SCORES = (
    Script(name, "_auditing") for name in ("stored", "probe", "entries", "census", "scores")
)
STEP = 250
_PROBE_ENTRIES = 1000
_BITMAPS_PER_CALL = 50
_TYPES = {"h": b"hash", "t": b"zset", "z": b"zset", "b": b"string"}


class Moved(NotServed):
    """The generation stopped serving while it was being read."""

    def __init__(self) -> None:
        super().__init__(
            "not-built", "The mirror was replaced or lost while it was being read.", "Try again."
        )


class Probe(NamedTuple):
    kind: str  # as in probe.lua
    key: bytes
    entries: Sequence[bytes]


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


def _call(script: Script, generation: Generation, keys: Iterable[bytes], args: Iterable[Any] = ()) -> Call:
    return Call(script, (generation.head, *keys), (*generation.args, *args))


def _run(calls: Sequence[Call]) -> list[list[Any]]:
    replies = transport().run(calls) if calls else []
    if any(reply[0] != b"ok" for reply in replies):
        raise Moved
    return [reply[1:] for reply in replies]


def stored(generation: Generation, names: Sequence[bytes]) -> list[bytes | int]:
    """Each row's JSON, or else its tombstone's ticket or 0. Any sync of a row changes its answer."""
    keys = (generation.rows, generation.tombstones)
    replies = _run([_call(STORED, generation, keys, chunk) for chunk in chunks(names)])
    return [text for (texts,) in replies for text in texts]


def absent(generation: Generation, probes: Sequence[Probe]) -> Iterator[tuple[int, int]]:
    """The entries that are not there, as the probe's position and theirs in it."""
    calls, firsts = [], []
    keys: list[bytes] = []
    args: list[Any] = []
    for position, (kind, key, entries) in enumerate(probes, 1):
        keys.append(key)
        args += (kind, len(entries), *entries)
        if len(args) + 10 * len(keys) >= _PROBE_ENTRIES or position == len(probes):
            calls.append(_call(PROBE, generation, keys, args))
            firsts.append(position - len(keys))
            keys, args = [], []
    for first, (found,) in zip(firsts, _run(calls), strict=True):
        yield from ((first + probe, at) for probe, at in zip(found[::2], found[1::2], strict=True))


def entries(generation: Generation, key: bytes) -> Iterator[tuple[list[bytes], list[bytes], list[bytes]]]:
    """An index in steps: some entries, the names that they point to, and those rows or b""."""
    cursor = b"0"
    while True:
        keys = (generation.rows, generation.numbers, key)
        ((cursor, _, found),) = _run([_call(ENTRIES, generation, keys, (cursor,))])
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


def unkept(generation: Generation, board: Board) -> bytes | None:
    """How many rows have an amount that the board cannot keep exactly."""
    with transport().client() as client:
        count: bytes | None = client.hget(generation.totals[board], b"")
        return count


def fields(key: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A hash without its placeholder. A field may come twice while the hash is growing."""
    with transport().client() as client:
        yield from (pair for pair in client.hscan_iter(key, count=STEP) if pair[0])


def random_rows(generation: Generation, count: int) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    with transport().client() as client:
        for start in range(0, count, STEP):
            flat = client.execute_command(
                "HRANDFIELD", generation.rows, min(STEP, count - start), "WITHVALUES"
            )
            found.update(zip(flat[::2], flat[1::2], strict=True))
    found.pop(b"", None)
    return found
