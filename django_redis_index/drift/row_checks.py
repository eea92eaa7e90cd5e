"""Stored rows against SQL, from both sides."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django.core.exceptions import ValidationError

from django_redis_index.columns.column import Row
from django_redis_index.drift import entry_checks
from django_redis_index.drift.audit import Audit, decode, partition_of, pk_named
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.layout import Key, Layout
from django_redis_index.schema.stored_rows import number_if_same, number_of
from django_redis_index.store import auditing
from django_redis_index.store.keys import Generation
from django_redis_index.sync import examining
from django_redis_index.sync.mirror import Mirror

DAMAGED, MISPLACED = "(damaged)", "(partition)"
_ROUNDS = 3

#: One row in every partition: its JSON, or the ticket of its tombstone.
Copies = tuple[bytes | int, ...]


class FieldComparison(NamedTuple):
    """One field of one row, in its stored form. A side that lacks the row has None."""

    field: str
    sql: object
    redis: object
    same: bool


def key_of(mirror: Mirror, pk: object) -> Key:
    """The stored form of a model's `pk`, which may be given as text."""
    layout, connection = mirror.layout, mirror.database.connection
    try:
        parts = zip(layout.pk, pk if isinstance(pk, tuple | list) else (pk,), strict=True)
        return layout.parse_pk(
            [c.field.get_db_prep_value(c.field.to_python(v), connection) for c, v in parts]
        )
    except (ValidationError, ValueError, TypeError) as error:
        raise RedisIndexError(f"{pk!r} is not a primary key of {mirror.declaration.label}.") from error


def compare(mirror: Mirror, pk: object) -> list[FieldComparison]:
    """Each field as SQL and Redis have it just now, with no catch-up. Empty if neither has the row."""
    layout, key, views = mirror.layout, key_of(mirror, pk), mirror.store.look()
    generations = [each for view in views if (each := view.sound(view.live))]
    if len(generations) < len(views):
        raise examining.not_built(mirror, "it is not in Redis, or no longer trusted")
    row = next(iter(mirror.table.fetch(mirror.database, [key])), None)
    (copies,) = _copies(generations, [layout.name(layout.pk_of(row) if row else key)])
    text = next((each for each in copies if isinstance(each, bytes)), b"")
    stored = decode(layout, text)
    differing = layout.rows.differing(row, text) if row and stored else layout.columns
    return [
        FieldComparison(
            each.name, row and row[each.position], stored and stored[each.position], each not in differing
        )
        for each in (layout.columns if row or text else ())
    ]


def check_page(audit: Audit, rows: Sequence[Row]) -> None:
    """Compare rows from SQL with Redis, and look for the index entries of what Redis has."""
    layout, suspects = audit.layout, {}
    shares: dict[int, dict[bytes, Row]] = defaultdict(dict)
    if layout.partitions == 1:
        shares[0] = dict(zip(layout.names(rows), rows, strict=True))
    else:
        for name, row in zip(layout.names(rows), rows, strict=True):
            shares[partition_of(layout, name, row)][name] = row
    for partition, share in shares.items():
        generation = audit.generations[partition]
        held: list[tuple[bytes, Row, int, bytes]] = []
        texts = auditing.values(generation.rows, list(share), auditing.step(generation, len(share)))
        for (name, row), text in zip(share.items(), texts, strict=True):
            if text and (number := number_if_same(name, row, text)) is not None:
                held.append((name, row, number, text))
                continue
            suspects[name] = layout.pk_of(row)
            if text and (stored := decode(layout, text)):
                held.append((name, stored, number_of(name, stored), text))
        if held:
            entry_checks.find_absent(audit, generation, *zip(*held, strict=True))
    audit.report.checked += len(rows)
    recheck(audit, suspects)


def find_orphans(audit: Audit, generation: Generation) -> None:
    layout, table, database = audit.layout, audit.mirror.table, audit.mirror.database
    for chunk in auditing.chunks(auditing.fields(generation.rows, auditing.step(generation)), 1000):
        named = {}
        for name, text in chunk:
            if pk := pk_named(layout, name, text):
                named[name] = pk
            else:
                audit.row_fault("orphaned", name, None)
        if layout.partitions == 1:
            known = {layout.name(tuple(pk)) for pk in table.existing(database, list(named.values()))}
        else:
            rows = _fetch(audit, named)
            known = {name for name in rows if partition_of(layout, name, rows[name]) == generation.partition}
        recheck(audit, {name: pk for name, pk in named.items() if name not in known})


def recheck(audit: Audit, suspects: Mapping[bytes, Key]) -> None:
    """Report those rows that differ from SQL though no sync was due.

    Redis is read, then SQL, and Redis again after a catch-up. Any commit that SQL showed and Redis lacked
    is in the log, so the catch-up gives that row a new ticket. One that keeps its ticket has drifted.
    """
    for _ in range(_ROUNDS):
        if not suspects:
            return
        before = _copies(audit.generations, list(suspects))
        rows = _fetch(audit, suspects)
        audit.follow()
        after = _copies(audit.generations, list(suspects))
        synced = {}
        for (name, pk), first, second in zip(suspects.items(), before, after, strict=True):
            kind, fields = _verdict(audit.layout, name, rows.get(name), second)
            if kind and first == second:
                audit.row_fault(kind, name, pk, fields)
            elif kind:
                synced[name] = pk
        suspects = synced  # after the last round, these are rows that are being copied afresh all the time


def _fetch(audit: Audit, pks: Mapping[bytes, Key]) -> dict[bytes, Row]:
    found = audit.mirror.table.fetch(audit.mirror.database, list(pks.values()))
    return dict(zip(audit.layout.names(found), found, strict=True))


def _copies(generations: Sequence[Generation], names: Sequence[bytes]) -> list[Copies]:
    return list(zip(*(auditing.stored(each, names) for each in generations), strict=True))


def _verdict(layout: Layout, name: bytes, row: Row | None, copies: Copies) -> tuple[str, list[str]]:
    texts = {partition: text for partition, text in enumerate(copies) if isinstance(text, bytes)}
    if row is None or not texts:
        return "missing" if row else "orphaned" if texts else "", []
    fields = list(dict.fromkeys(_faults(layout, row, texts, partition_of(layout, name, row))))
    return "stale" if fields else "", fields


def _faults(layout: Layout, row: Row, texts: Mapping[int, bytes], home: int) -> Iterator[str]:
    for partition, text in texts.items():
        if decode(layout, text) is None:
            yield DAMAGED
        else:
            yield from [each.name for each in layout.rows.differing(row, text)] or [MISPLACED] * (
                partition != home
            )
