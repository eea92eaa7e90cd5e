"""A mirror's place in Redis, and the heads that say what state its partitions are in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from math import inf
from secrets import token_hex
from typing import Any, NamedTuple

from django_redis_index import conf
from django_redis_index.schema.layout import Layout, digest
from django_redis_index.store import scripts
from django_redis_index.store.keys import WATCHES, Generation, head_prefix
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

FILLED = b"done"


def unread_after() -> float:
    """The seconds without a renewal after which writers void a mirror, and leave its rows to catch-up."""
    return conf.settings().max_lag + 5


@dataclass(frozen=True)
class Head:
    """One partition's head at one moment. Times are Redis's, in microseconds."""

    time: int
    server: bytes
    fields: dict[bytes, bytes]
    fingerprint: bytes
    live: Generation | None
    next: Generation | None

    def own(self, field: bytes, fingerprint: bytes = b"") -> bytes:
        return self.fields.get(b"%b:%b" % (field, fingerprint or self.fingerprint), b"")

    def of(self, generation: Generation, field: bytes) -> bytes:
        return self.own(field, generation.id)

    def sound(self, generation: Generation | None) -> Generation | None:
        return generation if generation and not self.of(generation, b"broken") else None

    @property
    def lease_age(self) -> float:
        """In seconds. Infinite if there is none that this server would honour."""
        since, _, rest = self.own(b"lease").partition(b" ")
        valid = rest.startswith(self.server + b" ") and int(since) <= self.time
        return (self.time - int(since)) / 1e6 if valid else inf

    @property
    def is_unread(self) -> bool:
        return self.time - int(self.own(b"seen") or 0) > unread_after() * 1e6

    def count_void(self) -> None:
        """The looker itself has voided the lease since. That must not keep it from getting the next."""
        if counter := self.own(b"void"):
            self.fields[b"void:" + self.fingerprint] = b"%d" % (int(counter) + 1)

    @property
    def fingerprints(self) -> dict[bytes, int]:
        """Every declaration of the model that has a mirror here, with its number of partitions."""
        entries = (entry.split(b"/") for entry in self.fields.get(b"mirrors", b"").split())
        return {fingerprint: int(partitions) for fingerprint, partitions in entries}


class Store:
    def __init__(self, layout: Layout, base: str) -> None:
        self.layout, self.base = layout, base
        self.fingerprint = layout.fingerprint.encode()
        #: Per partition, our latest knowledge of the live generation. Scripts correct it.
        self.live = [self.generation(partition, b"-") for partition in range(layout.partitions)]

    def generation(self, partition: int, id: bytes) -> Generation:
        return Generation(self.layout, self.base, partition, id)

    def moved(self, partition: int, id: bytes) -> Generation:
        generation = self.live[partition]
        if generation.id != id:
            generation = self.live[partition] = self.generation(partition, id)
        return generation

    def look(self) -> list[Head]:
        """Every partition's head."""
        return look([self])[0]

    def _heads(self, replies: Iterator[scripts.Reply]) -> list[Head]:
        heads, free = [], True
        for partition, (time, server, has_turn, flat) in enumerate(islice(replies, len(self.live))):
            free = free and has_turn
            fields = dict(zip(flat[::2], flat[1::2], strict=True))
            live, building = (fields.get(role + self.fingerprint) for role in (b"live:", b"next:"))
            generations = (
                live and self.moved(partition, live),
                building and self.generation(partition, building),
            )
            for each in filter(None, generations):
                each.widest = int(fields.get(b"widest:" + each.id, 0))
                each.choice = fields.get(b"choice:" + each.id, b"").decode()
            heads.append(Head(int(time), server, fields, self.fingerprint, *generations))
        return heads if free else []

    def void(
        self, *, others_only: bool = False, if_copied: bool = False, holder: str = "", seconds: float = 0
    ) -> int:
        """Void the leases of the model's mirrors. Returns the most partitions that one has, or 0.

        With `if_copied`, our own stays if its generation only watches: the new version is all that it needs.
        """
        spared = self.fingerprint if others_only or if_copied else b""
        args = (self.fingerprint, spared, holder, int(seconds * 1000), int(if_copied))

        def send(partitions: Iterable[int]) -> list[int]:
            prefixes = (head_prefix(self.base, partition) for partition in partitions)
            return transport().run([Call(scripts.VOID, (p + b"head", p + b"holds"), args) for p in prefixes])

        known = 1 if others_only else len(self.live)  # the first partition lists every fingerprint
        widest = max(send(range(known)))
        if widest > known:
            send(range(known, widest))
        return widest

    def move_version(self) -> None:
        """After a change that alters no stored row, and so leaves a gap in the journal.

        Other declarations' mirrors may have its columns.
        """
        self.void(others_only=True)

    @property
    def was_live(self) -> bool:
        """Whether this process has seen a live generation of it."""
        return self.live[0].id != b"-"

    @property
    def watches(self) -> bool:
        return any(each.watches for each in self.live)

    def mark_broken(self, generation: Generation, why: str) -> None:
        _run_script(scripts.MARK_BROKEN, (generation.head,), *generation.args, why)

    def note_examined(self, generation: Generation, catalogue: str, home: str) -> None:
        listed = "\n".join(["indexes", *map(repr, self.layout.declaration.indexes)])
        _run_script(scripts.EXAMINED, (generation.head,), *generation.args, catalogue, home, listed)

    def end_turn(self) -> None:
        with transport().client() as client:
            client.hdel(self.live[0].head, b"turn:" + self.fingerprint)

    def start(
        self,
        partition: int,
        head: Head,
        cursor: bytes,
        signature: str,
        watches: bool = False,
        choice: str = "",
    ) -> Generation | None:
        """Begin a generation, unless another was begun or went live since `head`.

        `choice` says why it holds rows, or why it only watches.
        """
        new, replaced = self.generation(partition, WATCHES * watches + token_hex(4).encode()), head.next
        columns = self.layout.rows.header
        args = (replaced.id if replaced else b"", len(self.live), cursor, signature, columns, new.forms)
        live, said = head.live.id if head.live else b"", choice.encode(errors="backslashreplace")
        if _run_script(scripts.START, new.fixed, *new.args, *args, live, FILLED * watches, said)[0] != b"ok":
            return None
        if replaced:
            self._unlink(replaced)
        return new

    def switch(self, generation: Generation) -> bool:
        outcome, *old = _run_script(scripts.SWITCH, (generation.head,), *generation.args)
        if old and old[0]:
            self._unlink(self.generation(generation.partition, old[0]))
        return bool(outcome == b"ok")

    def discard(self, generation: Generation) -> None:
        if _run_script(scripts.DISCARD, (generation.head,), *generation.args)[0] == b"ok":
            self._unlink(generation)

    def free_broken(self, heads: Iterable[Head]) -> None:
        """Unlink the keys of live generations that nobody will trust again. The head keeps the reason."""
        for head in heads:
            if head.live and not head.sound(head.live):
                self._unlink(head.live)

    def _unlink(self, generation: Generation) -> None:
        with transport().client() as client:
            for facet in self.layout.facets:
                cursor = None
                while cursor != 0:
                    cursor, values = client.hscan(generation.index[facet], cursor or 0, count=500)
                    client.unlink(generation.rows, *(generation.facet_value(facet, key) for key in values))
            client.unlink(*generation.fixed[1:])

    def rows(self, generations: Iterable[Generation | None]) -> int:
        with transport().client() as client:
            return sum(max(0, client.hlen(each.rows) - 1) for each in generations if each)


def look(stores: Sequence[Store], turn: float = 0) -> list[list[Head]]:
    """Each store's heads, in one trip. With `turn`, the first has none while someone else is catching up."""
    calls = [
        Call(scripts.LOOK, (each.head,), (*each.args, 0 if at or each.partition else int(turn * 1e6)))
        for at, store in enumerate(stores)
        for each in store.live
    ]
    replies = iter(transport().run(calls) if calls else ())
    return [store._heads(replies) for store in stores]


def renew(asked: Sequence[tuple[list[Head], bytes, bytes]]) -> list[set[bytes]]:
    """Ask in one trip for the leases as of these heads, each of which needs that cursor and names that poll.

    Returns the outcomes: only b"ok" where every sound partition got its lease.
    """
    calls: list[list[Call]] = []
    for heads, cursor, poll in asked:
        epoch = digest([head.own(b"void") for head in heads])
        calls.append([])
        for head in heads:
            if each := head.sound(head.live):
                args = (*each.args, cursor, head.time, head.server, head.own(b"void"), epoch, poll)
                calls[-1].append(Call(scripts.RENEW, (*each.fixed, each.holds), args))
    replies = iter(transport().run([call for own in calls for call in own]) if any(calls) else ())
    return [{next(replies)[0] for _ in own} for own in calls]


class Version(NamedTuple):
    """Ages are in seconds. Those of one look can be compared with each other."""

    text: bytes  # empty unless every partition has a lease of this server's
    lease_age: float  # of the oldest among its partitions
    lease_poll: bytes
    notes: int  # how often it has had news: see `news.py`
    news_age: float
    news_poll: bytes
    outside_write_age: float  # of the last news that no writer has told of, such as another program's commit
    time: int  # Redis's, in microseconds

    def has_news_of(self, other: "Version") -> bool:
        """Whether this table has the commits that were news in the other."""
        return self.lease_age <= other.news_age or self.lease_poll == other.news_poll


def versions(stores: Sequence[Store]) -> list[Version]:
    """In one trip."""
    return versions_in(transport().run(version_calls(stores)), stores)


def version_calls(stores: Sequence[Store]) -> list[Call]:
    heads = [(each.head, store.fingerprint) for store in stores for each in store.live]
    groups = [[each] for each in heads] if transport().has_slots else [heads]
    return [Call(scripts.VERSIONS, *zip(*each, strict=True)) for each in groups]


def versions_in(replies: Sequence[scripts.Reply], stores: Sequence[Store]) -> list[Version]:
    partitions = (each.split(b",") for reply in replies for each in reply)
    return [_version(store, list(islice(partitions, len(store.live)))) for store in stores]


def _version(store: Store, partitions: list[list[bytes]]) -> Version:
    time, notes, age, poll, untold = partitions[0][:5]
    news = int(notes), int(age) / 1e6, poll, int(untold) / 1e6, int(time)
    leases = [each[5:] for each in partitions]
    if not all(each and int(each[0]) >= 0 for each in leases):
        return Version(b"", inf, b"", *news)
    ages, polls, texts = zip(*leases, strict=True)
    for partition, text in enumerate(texts):
        store.moved(partition, text.partition(b" ")[0])
    return Version(b" ".join(texts), max(map(int, ages)) / 1e6, polls[0] * (len(set(polls)) == 1), *news)


def _run_script(script: scripts.Script, keys: tuple[bytes, ...], *args: object) -> Any:
    return transport().run([Call(script, keys, args)])[0]
