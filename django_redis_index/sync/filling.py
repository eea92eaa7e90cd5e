"""Fills a new generation: a sync of rows in the order of their pks, with Python and Redis working at once."""

import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from django_redis_index.columns.column import Row
from django_redis_index.database.log import BATCH_ROWS
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store.keys import Generation
from django_redis_index.store.pipelining import run_during
from django_redis_index.store.scripts import Call
from django_redis_index.store.state import FILLED
from django_redis_index.store.transport import transport
from django_redis_index.store.writing import Step, pieces, write_call
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.syncing import Claim, belongs, changes_of, claim, write

SCRIPT_ENTRIES = 250  # rows times indexes: about a millisecond of Redis's time


class _Round(NamedTuple):
    """The rows of one query, and the scripts that store them."""

    rows: Mapping[bytes, Row]
    writes: list[tuple[Claim, Sequence[bytes], Step]]
    calls: list[Call]
    position: bytes
    last: bool


def fill(mirror: Mirror, group: list[Generation], position: bytes, limit: int) -> tuple[bytes, int]:
    """Store at most `limit` rows after `position`. Returns the new position and the number of rows."""
    rounds = _rounds(mirror, claim(mirror, dict.fromkeys(group, ())), position, limit)
    current, count = next(rounds), 0
    while not current.last:
        replies, following = run_during(current.calls, partial(next, rounds))
        count += _settle(mirror, current, replies)
        current = following
    return current.position, count + _settle(mirror, current, transport().run(current.calls))


def _settle(mirror: Mirror, sent: _Round, replies: list[object]) -> int:
    for (each, names, step), reply in zip(sent.writes, replies, strict=True):
        if reply != [b"ok"]:  # the log brought a row first, say; the scripts after it were turned down too
            write(mirror, each, sent.rows, names, step)
    return len(sent.rows)


def _rounds(mirror: Mirror, claims: list[Claim], position: bytes, limit: int) -> Iterator[_Round]:
    layout = mirror.layout
    while True:
        size = min(
            limit,
            max(BATCH_ROWS, 4 * min(BATCH_ROWS, SCRIPT_ENTRIES // len(layout.indexes))) * layout.partitions,
        )
        after = layout.parse_pk(json.loads(position, parse_float=Decimal)) if position else None
        found = mirror.table.page(mirror.database, after, size)
        rows = dict(zip(layout.names(found), found, strict=True))
        reached = FILLED if len(found) < size else encode(layout.pk_of(found[-1]))
        writes = [
            (each, names, step) for each in claims for names, step in _pieces(each, rows, position, reached)
        ]
        calls = [
            write_call(each.generation, each.ticket, changes_of(each, rows, names), step)
            for each, names, step in writes
        ]
        position, limit = reached, limit - size
        yield _Round(rows, writes, calls, position, last=position == FILLED or not limit)


def _pieces(
    claim: Claim, rows: Mapping[bytes, Row], position: bytes, reached: bytes
) -> Iterator[tuple[Sequence[bytes], Step]]:
    """A partition's share of the rows, by script. Each moves the position, so none can skip another."""
    generation = claim.generation
    own = list(rows)
    if generation.layout.partitions > 1:
        own = [name for name in own if belongs(generation, name, rows[name])]
    scripts = pieces(generation.layout, changes_of(claim, rows, own), SCRIPT_ENTRIES)
    for names in scripts:
        after = reached if names is scripts[-1] else encode(generation.layout.pk_of(rows[names[-1]]))
        yield names, Step(b"fill", position, after)
        position = after
