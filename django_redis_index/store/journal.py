"""Which keys a table's latest writes have touched. `write.lua` keeps that in the table's journal.

Each entry names the versions that it follows. So a version that moved for any other cause leaves a gap,
as does an earlier release's write, an eviction or a restore.
"""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID
from zlib import crc32

from django_redis_index.columns.column import Column, Row
from django_redis_index.schema.layout import Key, Layout
from django_redis_index.store import scripts
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

#: As `write.lua` has it.
MAX_ENTRIES = 512
#: A write that touches more keys gets no entry.
MAX_KEYS = 256
#: In place of the rows that a replay is for, where the log does not tell how often each was written.
UNCOUNTED = b"*"
#: Among the keys, it says that a row may have been inserted or deleted.
CAME_OR_WENT = b"00000000"
_SIZE = 8


def mark(column: Column, value: int | UUID) -> bytes:
    """Stands for one value of one column. If two have the same, an answer is only dropped too soon."""
    return b"%08x" % crc32(f"{column.position} {value}".encode())


def marks_of_rows(layout: Layout, olds: Sequence[Row | None], news: Sequence[Row | None]) -> bytes | None:
    """None if there are too many, or the mirror keeps no journal."""
    found = {mark(each, row[each.position]) for row in (*olds, *news) if row for each in layout.journaled}
    if not (all(olds) and all(news)):
        found.add(CAME_OR_WENT)
    return b"".join(found) if layout.journaled and len(found) <= MAX_KEYS else None


def marks_of_changes(layout: Layout, pks: Sequence[Key]) -> bytes:
    """One for each change in the log, so a row that was written twice is there twice."""
    return b"".join([b"%08x" % crc32(layout.name(pk)) for pk in pks])


class Entry(NamedTuple):
    """One run of `write.lua`. Versions and dates are Redis's time in microseconds, or a little later."""

    follows: tuple[int, ...]  # the versions since the entry before it, of which that entry's is the first
    version: int
    lease: int  # the date of the last lease that the mirror had got by then, or 0
    keys: frozenset[bytes]  # of its rows, before and after
    replayed: tuple[bytes, ...]  # the changes in the log that it was for


class Journal(NamedTuple):
    """What one generation on one server has been through, without a gap."""

    generation: bytes = b""
    server: bytes = b""
    entries: tuple[Entry, ...] = ()
    idle: tuple[int, ...] = (0,)  # the versions since the last entry, up to the current one
    lease: int = 0

    def since(self, version: int) -> Sequence[Entry] | None:
        """None if the journal does not reach back to that version."""
        if version in self.idle:
            return ()
        for at in reversed(range(len(self.entries))):
            if version in self.entries[at].follows:
                return self.entries[at:]
        return None


def fetch(generation: Generation, known: Journal) -> Journal:
    """Asks only for the entries that `known` lacks."""
    entries = list(known.entries) if known.generation == generation.id else []
    args = (generation.args[0], entries[-1].version if entries else 0)
    ((version, idle, lease, server, listed),) = transport().run(
        [Call(scripts.JOURNAL, (generation.head, generation.journal), args)]
    )
    for entry in (_entry(each, generation) for each in listed):
        if entries and entries[-1].version != entry.follows[0]:
            entries.clear()
        entries.append(entry)
    since = _numbers(idle) if idle.rpartition(b",")[2] == version else (int(version),)
    if entries and (entries[-1].version != since[0] or known.server not in (b"", server)):
        entries.clear()
    return Journal(generation.id, server, tuple(entries[-MAX_ENTRIES:]), since, _date(lease))


def _entry(stored: bytes, generation: Generation) -> Entry:
    follows, version, written_to, lease, keys, replayed = stored.split(b" ")
    if written_to != generation.id:  # ours gets the same rows by a write of its own
        return Entry(_numbers(follows), int(version), 0, frozenset(), ())
    return Entry(_numbers(follows), int(version), _date(lease), frozenset(_split(keys)), _split(replayed))


def _numbers(listed: bytes) -> tuple[int, ...]:
    return tuple(map(int, listed.split(b",")))


def _date(lease: bytes) -> int:
    return int(lease.partition(b" ")[0] or 0)


def _split(marks: bytes) -> tuple[bytes, ...]:
    return tuple([marks[at : at + _SIZE] for at in range(0, len(marks), _SIZE)])
