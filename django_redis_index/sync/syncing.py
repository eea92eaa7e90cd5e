"""The one write operation: take a ticket, then read committed rows, then write them to Redis."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter

from msgspec import DecodeError

from django_redis_index import signals
from django_redis_index.columns.column import Row
from django_redis_index.database.table import UniqueValue
from django_redis_index.exceptions import DatabaseUnfit, NoLease
from django_redis_index.schema.layout import Key
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import unread_after
from django_redis_index.store.transport import transport
from django_redis_index.store.writing import Changes, Step, Ticket, pieces, ticket_call, write_call
from django_redis_index.sync import watching
from django_redis_index.sync.mirror import Mirror

_ATTEMPTS = 8
_ROUNDS = 5
#: Past so many dropped unique values, a void costs less than asking who has them now.
_FEW_VALUES = 100
NO_STEP = Step()


class Refused(NoLease):
    """Redis turned a sync down, and wrote none of it. `word` is the script's."""

    def __init__(self, word: bytes) -> None:
        super().__init__(f"Redis turned down a sync ({word.decode()}).")
        self.word = word


@dataclass
class Claim:
    """A ticket for one generation, and the rows that it held then."""

    generation: Generation
    ticket: Ticket
    stored: dict[bytes, Row | None]
    others: int  # the most partitions that another fingerprint of the model has
    size: int  # the rows of the whole generation


def _decode(mirror: Mirror, generation: Generation, texts: Sequence[bytes | None]) -> list[Row | None]:
    try:
        return mirror.layout.rows.decode_each(texts)
    except DecodeError:
        # Its index entries can no longer be found, so no sync would ever get past this row.
        mirror.store.mark_broken(generation, "a stored row is damaged")
        raise


def claim(mirror: Mirror, shares: Mapping[Generation, Sequence[bytes]], writer: bool = False) -> list[Claim]:
    if why_values_differ := mirror.database.session.why_values_differ():
        raise DatabaseUnfit(why_values_differ)
    patience = unread_after() if writer else 0
    calls = [ticket_call(each, () if each.watches else names, patience) for each, names in shares.items()]
    replies = transport().run(calls)
    claims = []
    for (generation, names), reply in zip(shares.items(), replies, strict=True):
        if reply[0] == b"moved":
            claims += claim(mirror, {mirror.store.moved(generation.partition, reply[1]): names}, writer)
            continue
        first, names = reply, () if generation.watches else names
        texts: list[bytes | None] = []
        while reply[0] == b"ok" and len(texts := texts + reply[4]) < len(
            names
        ):  # one script gives only so much
            (reply,) = transport().run([ticket_call(generation, names[len(texts) :])])
        if reply[0] != b"ok":
            raise Refused(reply[0])
        stored = dict(zip(names, _decode(mirror, generation, texts), strict=True))
        claims.append(Claim(generation, Ticket(*first[1:3]), stored, first[3], first[5]))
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
    mirror: Mirror,
    claim: Claim,
    rows: Mapping[bytes, Row],
    names: Sequence[bytes],
    step: Step,
    may_go_on: Callable[[], bool] = lambda: True,
) -> bool:
    """Store `rows`, read after the claim was made. A name without a row gets a tombstone.

    If a stored row has changed since the claim, `may_go_on` decides. Returns whether they were stored.
    """
    generation, stored = claim.generation, claim.stored
    for _ in range(_ATTEMPTS):
        changes = changes_of(claim, rows, names)
        if mirror.declaration.on_sync and step.field != b"fill":
            mirror.declaration.on_sync(mirror, [row for row in (*changes.olds, *changes.news) if row])
        (reply,) = transport().run([write_call(generation, claim.ticket, changes, step)])
        if reply[0] == b"ok":
            return True
        if reply[0] != b"changed":
            raise Refused(reply[0])
        changed = [names[position] for position in reply[1][::3]]
        stored.update(zip(changed, _decode(mirror, generation, reply[1][1::3]), strict=True))
        # Whoever holds a newer ticket read the row after we did.
        newer = {
            n for n, held in zip(changed, reply[1][2::3], strict=True) if int(held) > int(claim.ticket.number)
        }
        names = [name for name in names if name not in newer]
        if not may_go_on():
            return False
    raise Refused(b"contended")


def sync(
    mirror: Mirror,
    generations: Sequence[Generation],
    pks: Sequence[Key],
    step: Step = NO_STEP,
    *,
    writer: bool = False,
    values: Collection[UniqueValue] = (),
    brief: bool = False,
    may_void: bool = False,
    hide: Callable[[], object] | None = None,
    announce: Callable[[], object] | None = None,
) -> list[Claim]:
    """Copy the rows as they are committed now. Replays and any order of callers are harmless.

    `values` name further rows by a unique key. With `brief`, no lock on the tables is waited for. `hide` is
    called before writes whose middle readers must not see. It voids the lease. `announce` is called before
    writes that change a row. With `may_void`, the caller does not mind if it must catch up once more.
    """
    started, hide = perf_counter(), hide or mirror.store.void
    job = _Sync(mirror, pks, set(values), step, writer, brief, may_void, hide, announce)
    try:
        for rounds_left in reversed(range(_ROUNDS)):
            if job.attempt(generations, last=not rounds_left):
                break
    except Exception as error:
        if watching.watch_after(mirror, error):
            raise Refused(b"only watched") from error
        raise
    watching.after_sync(mirror, sum(each.size + len(each.stored) for each in job.claims))
    if job.wanted and signals.rows_synced.receivers:
        model, duration = mirror.declaration.model, perf_counter() - started
        signals.rows_synced.send_robust(model, using=mirror.alias, rows=len(job.wanted), duration=duration)
    return job.claims


@dataclass
class _Sync:
    """A unique value that passes from one row to another must never be absent from Redis in between.

    So a sync that would drop such a value takes along the row that has it now.
    """

    mirror: Mirror
    pks: Sequence[Key]
    values: set[UniqueValue]
    step: Step
    writer: bool
    brief: bool
    may_void: bool
    hide: Callable[[], object]
    announce: Callable[[], object] | None

    def __post_init__(self) -> None:
        self.layout = self.mirror.layout
        self.wanted = {self.layout.name(pk): pk for pk in self.pks}
        self.keys = () if self.mirror.declaration.group else self.layout.unique_keys
        self.followed = set(self.values)  # whoever has one of these is read too
        self.claims: list[Claim] = []
        self.rows: dict[bytes, Row] = {}

    def attempt(self, generations: Sequence[Generation], last: bool) -> bool:
        """Returns whether it is done. The last attempt always is, and hides what it cannot keep whole."""
        mirror = self.mirror
        self._read(generations)
        left = self._left_by_their_rows()
        dropped = left and left - self._holders(self.rows.items()).keys() - self.followed
        if taken := dropped and self._are_taken(dropped):
            self.followed |= dropped
            if not last:
                return False
        scripts = [
            pieces(self.layout, changes_of(each, self.rows, list(each.stored))) for each in self.claims
        ]
        passed_on = left - dropped and len(self.claims) > 1
        # A database that ignores case may have given us a row under a spelling that only the log knows.
        respelled = self.writer and not self.rows.keys() <= self.wanted.keys()
        if taken or passed_on or respelled or self._changes_partition() or self._is_split(scripts):
            self.hide()
        if self.announce and any(self._changes(each, list(each.stored)) for each in self.claims):
            self.announce()

        def may_go_on() -> bool:
            # Each partition has its own tickets, so two syncs can each win in one, and a row that moves would
            # be in both or in none. Unlike `hide`, this also refuses the caller's own lease.
            if self.layout.partition_by:
                mirror.store.void()
            return last or not (left or self._left_by_their_rows())

        for each, own in zip(self.claims, scripts, strict=True):
            for names in own:
                step = self.step if names is own[-1] else NO_STEP
                if not write(mirror, each, self.rows, names, step, may_go_on):
                    return False
        if self.values and not self._kept_their_values():
            self.hide()  # the row that was written may be another
        return True

    def _are_taken(self, values: set[UniqueValue]) -> bool:
        """Whether rows that have these values now must be taken along."""
        if self.may_void and len(values) > _FEW_VALUES:
            # Unlike `hide`, this also refuses the caller's own lease. So the next lease follows a poll that
            # came after our read, and has every row that had one of the values then.
            self.mirror.store.void()
            return False
        return bool(self._select(partial(self.mirror.table.holding, self.mirror.database, values)))

    def _select(self, query: Callable[[], list[Row]]) -> list[Row]:
        return self.mirror.database.select_briefly(query) if self.brief else query()

    def _read(self, generations: Sequence[Generation]) -> None:
        mirror, layout, pks = self.mirror, self.layout, list(self.wanted.values())
        shares = {each: self._share(each, self.wanted) for each in generations}
        asked = {each: names for each, names in shares.items() if names or self.step.field or self.followed}
        self.claims = claim(mirror, asked, self.writer)
        if self.claims and all(each.generation.watches for each in self.claims):
            pks, self.values, self.followed = [], set(), set()
        if self.followed:
            found = self._select(partial(mirror.table.holding, mirror.database, self.followed, pks))
        else:
            found = self._select(partial(mirror.table.fetch, mirror.database, pks)) if pks else []
        self.rows = dict(zip(layout.names(found), found, strict=True))
        if self.followed:
            heirs = {name: layout.pk_of(row) for name, row in self.rows.items() if name not in self.wanted}
            self.wanted |= heirs
            for each in self.claims:  # if Redis has one already, the write hands it back
                each.stored |= dict.fromkeys(self._share(each.generation, heirs))

    def _changes(self, claim: Claim, names: Sequence[bytes]) -> bool:
        _, olds, news = changes_of(claim, self.rows, names)
        return encode([old and old[:-2] for old in olds]) != encode(news)

    def _is_split(self, scripts: Sequence[Sequence[Sequence[bytes]]]) -> bool:
        """Whether rows of one partition change in more than one script."""
        return any(
            len(own) > 1 and sum(self._changes(each, names) for names in own) > 1
            for each, own in zip(self.claims, scripts, strict=True)
        )

    def _kept_their_values(self) -> bool:
        """Whether each of `values` is in the row that had it in Redis too."""
        before = self._holders(pair for each in self.claims for pair in each.stored.items())
        return self.values <= {
            value for value, _ in before.items() & self._holders(self.rows.items()).items()
        }

    def _share(self, generation: Generation, names: Iterable[bytes]) -> list[bytes]:
        layout = self.layout
        if layout.partitions == 1 or layout.partition_by:  # by a field, a row may have been anywhere before
            return list(names)
        return [name for name in names if layout.partition(name) == generation.partition]

    def _holders(self, rows: Iterable[tuple[bytes, Row | None]]) -> dict[UniqueValue, bytes]:
        return {
            UniqueValue(key, value): name
            for name, row in rows
            if row
            for key in self.keys
            if None not in (value := tuple([row[column.position] for column in key]))
        }

    def _left_by_their_rows(self) -> set[UniqueValue]:
        """The unique values that Redis has in one of our rows, which no longer has them."""
        if not self.keys:
            return set()
        before = self._holders(pair for each in self.claims for pair in each.stored.items())
        return {value for value, _ in before.items() - self._holders(self.rows.items()).items()}

    def _changes_partition(self) -> bool:
        return bool(self.layout.partition_by) and (
            len(self.claims) < self.layout.partitions  # a partition that we did not ask may hold the row
            or any(
                old and name in self.rows and not belongs(each.generation, name, self.rows[name])
                for each in self.claims
                for name, old in each.stored.items()
            )
        )
