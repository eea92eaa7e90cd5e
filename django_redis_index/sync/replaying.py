"""Replaying the log into Redis. A generation's position moves in the script that writes its rows."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from django_redis_index.database.log import BATCH_ROWS, Change, Cursor, Poll, Sealed, Sealing
from django_redis_index.schema.layout import Key
from django_redis_index.store import journal, news
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import Head
from django_redis_index.store.writing import Step
from django_redis_index.sync import examining
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.syncing import sync

#: What one sync takes on, and so what a reader waits for at most.
SYNC_BATCHES, SYNC_BYTES = 15, 8_000_000


class Position(NamedTuple):
    """What a generation has: every batch up to the cursor, and these changes that are not sealed yet."""

    cursor: Cursor
    unsealed: frozenset[Change] = frozenset()

    def __bytes__(self) -> bytes:
        noted = f" {json.dumps(sorted(self.unsealed), separators=(',', ':'))}" if self.unsealed else ""
        return f"{self.cursor.number} {self.cursor.token}{noted}".encode()


def position_of(head: Head, generation: Generation) -> Position:
    number, token, *noted = head.of(generation, b"cursor").decode().split(" ", 2)
    changes = frozenset(map(tuple, json.loads(noted[0]))) if noted else frozenset()
    return Position(Cursor(int(number), token), changes)


def end_of(poll: Poll) -> Position:
    """The position that has every change, if those are `few`."""
    return Position(poll.last, frozenset(poll.unsealed))


def behind(heads: Sequence[Head], last: Cursor) -> list[Generation]:
    """The live generations that lack a batch."""
    live = examining.sound_live(heads)
    return [each for each in live if position_of(heads[each.partition], each).cursor.number < last.number]


def rows_per_sync(generations: Sequence[Generation]) -> int:
    return min(SYNC_BATCHES * BATCH_ROWS, SYNC_BYTES // max([1, *(each.widest for each in generations)]))


def _move(heads: list[Head], group: Sequence[Generation], position: Position) -> None:
    for each in group:
        heads[each.partition].fields[b"cursor:" + each.id] = bytes(position)


def step_over(mirror: Mirror, heads: list[Head], generations: Sequence[Generation], sealing: Sealing) -> None:
    """Generations that had noted just the changes that were sealed need none of those rows again."""
    before, after = Position(sealing.before, frozenset(sealing.changes)), Position(sealing.last)
    group = [each for each in generations if position_of(heads[each.partition], each) == before]
    if group and before != after:
        sync(mirror, group, [], Step(b"cursor", bytes(before), bytes(after)))
        _move(heads, group, after)


def replay(
    mirror: Mirror,
    heads: list[Head],
    generations: Sequence[Generation],
    goal: Position,
    budget: int,
    *,
    brief: bool = False,
    poll: bytes = news.NO_POLL,
) -> bool:
    """Sync at most `budget` batches. Returns whether every generation that is still sound reached `goal`.

    With `brief`, it waits for no lock on the mirror's tables. `poll` names one that has seen all of `goal`.
    """

    @cache
    def hide() -> None:
        if any(each == heads[each.partition].live for each in generations):
            mirror.store.void()
            for head in heads:
                head.count_void()

    def announce() -> None:
        if not mirror.declaration.group and any(each == heads[each.partition].live for each in generations):
            news.announce([mirror.store], poll, heads[0].time, untold=bool(heads[0].own(b"lease")))

    groups: dict[Position, list[Generation]] = defaultdict(list)
    for each in generations:
        position = position_of(heads[each.partition], each)
        if not each.watches:
            groups[position].append(each)
        elif position != goal:  # it need not know what has changed
            announce()
            mirror.store.move_version()
            sync(mirror, [each], [], Step(b"cursor", bytes(position), bytes(goal)))
            _move(heads, [each], goal)
    for position, group in groups.items():
        while position != goal:
            lacking = goal.cursor.number - position.cursor.number
            if lacking > 0 and budget <= 0:
                return False
            limit = min(lacking, budget, max(1, rows_per_sync(group) // BATCH_ROWS))
            batches = mirror.log.after(mirror.database, position.cursor, limit) if limit > 0 else []
            if not _leads_on(position.cursor, batches, goal.cursor):
                examining.mark_broken(mirror, heads, group, examining.LEFT_BEHIND)
                break
            reached = goal if len(batches) == lacking else Position(batches[-1].after)
            unsealed = (keys and f"[{keys}]" for _, keys in position.unsealed ^ reached.unsealed)
            if (pks := _pks(mirror, [*(each.row_keys for each in batches), *unsealed])) is None:
                examining.mark_broken(mirror, heads, group, examining.REWRITTEN)
                break
            if not pks:  # as for a link from NULL
                mirror.store.move_version()
            if reached != goal:  # one transaction's rows may go on in the next batch
                hide()
            # A batch lists a row once, however often it was written.
            replayed = journal.UNCOUNTED if batches else journal.marks_of_changes(mirror.layout, pks)
            step = Step(b"cursor", bytes(position), bytes(reached), replayed)
            may_void = reached != goal and any(each == heads[each.partition].live for each in group)
            sync(mirror, group, pks, step, brief=brief, may_void=may_void, hide=hide, announce=announce)
            _move(heads, group, reached)
            position, budget = reached, budget - len(batches)
    return True


def _leads_on(cursor: Cursor, batches: Sequence[Sealed], last: Cursor) -> bool:
    """Whether the batches follow the cursor without a gap, on the way to `last`."""
    reached = [cursor, *(each.after for each in batches)]
    chained = [each.before for each in batches] == reached[:-1]
    return chained and (reached[-1] == last or (bool(batches) and reached[-1].number < last.number))


def _pks(mirror: Mirror, arrays: Iterable[str | None]) -> list[Key] | None:
    """None if any row may have changed."""
    with suppress(TypeError, ValueError):
        keys = [key for each in arrays for key in json.loads(each or "", parse_float=Decimal)]
        return [mirror.layout.parse_pk(key) for key in keys if None not in key]
    return None
