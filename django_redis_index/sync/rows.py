"""The one write operation: take a ticket, then read committed rows, then write them to Redis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from time import perf_counter

from msgspec import DecodeError

from django_redis_index import signals
from django_redis_index.exceptions import NotServed
from django_redis_index.schema.columns import Row
from django_redis_index.schema.layout import Key, Layout
from django_redis_index.store.keys import Generation
from django_redis_index.store.transport import transport
from django_redis_index.store.writing import Changes, Step, Ticket, ticket_call, write_call
from django_redis_index.sync.mirror import Mirror

_ATTEMPTS = 8
NO_STEP = Step()


class Refused(NotServed):
    """Redis turned a sync down, and wrote none of it. `word` is the script's."""

    def __init__(self, word: bytes) -> None:
        super().__init__("lease", f"Redis turned down a sync ({word.decode()}).")
        self.word = word


@dataclass
class Claim:
    """A ticket for one generation, and the rows that it held then."""

    generation: Generation
    ticket: Ticket
    stored: dict[bytes, Row | None]
    others: int  # the most partitions that another fingerprint of the model has
    idle: float  # seconds since the last catch-up


def decode_each(layout: Layout, texts: Sequence[bytes | None]) -> list[Row | None]:
    rows = iter(layout.decode(b"[%b]" % b",".join(filter(None, texts))))
    return [next(rows) if text else None for text in texts]


def _decode(mirror: Mirror, generation: Generation, texts: Sequence[bytes | None]) -> list[Row | None]:
    try:
        return decode_each(mirror.layout, texts)
    except DecodeError:
        # Its index entries can no longer be found, so no sync would ever get past this row.
        mirror.store.condemn(generation, "a stored row is damaged")
        raise


def claim(mirror: Mirror, shares: Mapping[Generation, Sequence[bytes]], writer: bool = False) -> list[Claim]:
    replies = transport().run([ticket_call(each, names, writer) for each, names in shares.items()])
    claims = []
    for (generation, names), reply in zip(shares.items(), replies, strict=True):
        if reply[0] == b"moved":
            claims += claim(mirror, {mirror.store.moved(generation.partition, reply[1]): names}, writer)
        elif reply[0] == b"ok":
            _, number, server, others, idle, texts = reply
            stored = dict(zip(names, _decode(mirror, generation, texts), strict=True))
            claims.append(Claim(generation, Ticket(number, server), stored, others, idle / 1e6))
        else:
            raise Refused(reply[0])
    return claims


def belongs(generation: Generation, name: bytes, row: Row) -> bool:
    layout = generation.layout
    if layout.partitions == 1:
        return True
    column = layout.partition_by
    return layout.partition(column.key(row[column.position]) if column else name) == generation.partition


def changes_of(claim: Claim, rows: Mapping[bytes, Row], names: Sequence[bytes]) -> Changes:
    generation, news = claim.generation, list(map(rows.get, names))
    if generation.layout.partitions > 1:
        news = [
            row if row and belongs(generation, name, row) else None
            for name, row in zip(names, news, strict=True)
        ]
    return Changes(names, list(map(claim.stored.get, names)), news)


def write(
    mirror: Mirror, claim: Claim, rows: Mapping[bytes, Row], names: Sequence[bytes], step: Step
) -> None:
    """Store `rows`, read after the claim was made. A name without a row gets a tombstone."""
    generation, stored = claim.generation, claim.stored
    for _ in range(_ATTEMPTS):
        changes = changes_of(claim, rows, names)
        if mirror.declaration.on_sync and step.field != b"fill":
            mirror.declaration.on_sync(mirror, [row for row in (*changes.olds, *changes.news) if row])
        (reply,) = transport().run([write_call(generation, claim.ticket, changes, step)])
        if reply[0] == b"ok":
            return
        if reply[0] != b"changed":
            raise Refused(reply[0])
        changed = [names[position] for position in reply[1][::3]]
        stored.update(zip(changed, _decode(mirror, generation, reply[1][1::3]), strict=True))
        # Whoever holds a newer ticket read the row after we did.
        newer = {
            n for n, held in zip(changed, reply[1][2::3], strict=True) if int(held) > int(claim.ticket.number)
        }
        names = [name for name in names if name not in newer]
    raise Refused(b"contended")


def sync(
    mirror: Mirror,
    generations: Sequence[Generation],
    pks: Sequence[Key],
    step: Step = NO_STEP,
    writer: bool = False,
) -> list[Claim]:
    """Copy the rows as they are committed now. Replays and any order of callers are harmless."""
    started, layout = perf_counter(), mirror.layout
    wanted = {layout.name(pk): pk for pk in pks}
    # Partitioned by a field, a row may have been anywhere before.
    by_pk = layout.partitions > 1 and layout.partition_by is None
    shares = {
        each: [name for name in wanted if not by_pk or layout.partition(name) == each.partition]
        for each in generations
    }
    claims = claim(mirror, {each: names for each, names in shares.items() if names or step.field}, writer)
    found = mirror.table.fetch(mirror.database, list(wanted.values()))
    rows = dict(zip(layout.names(found), found, strict=True))
    moving = layout.partition_by and (
        len(claims) < layout.partitions  # a partition that we did not ask may hold the row
        or any(
            old and name in rows and not belongs(each.generation, name, rows[name])
            for each in claims
            for name, old in each.stored.items()
        )
    )
    # No script spans partitions, so readers must not see a move. And a database that ignores case may
    # have given us a row under another spelling, which only the log knows.
    if moving or (writer and not rows.keys() <= wanted.keys()):
        mirror.store.void()
    for each in claims:
        write(mirror, each, rows, list(each.stored), step)
    if signals.rows_synced.receivers:
        model, duration = mirror.declaration.model, perf_counter() - started
        signals.rows_synced.send_robust(model, using=mirror.alias, rows=len(wanted), duration=duration)
    return claims
