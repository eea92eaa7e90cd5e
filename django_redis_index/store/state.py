"""A mirror's place in Redis, and the heads that say what state its partitions are in."""

from collections.abc import Iterable
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from django_redis_index.schema.layout import Layout, digest
from django_redis_index.store import scripts
from django_redis_index.store.keys import Generation, head_prefix
from django_redis_index.store.scripts import Call
from django_redis_index.store.transport import transport

FILLED = b"done"


@dataclass(frozen=True)
class View:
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

    def look(self, turn: float = 0) -> list[View]:
        """Every partition's head. With `turn`, none while someone else is catching up."""
        hold = int(turn * 1e6)
        calls = [Call(scripts.LOOK, (g.head,), (*g.args, 0 if g.partition else hold)) for g in self.live]
        views = []
        for partition, (time, server, free, flat) in enumerate(transport().run(calls)):
            if not free:
                return []
            fields = dict(zip(flat[::2], flat[1::2], strict=True))
            live, building = (fields.get(role + self.fingerprint) for role in (b"live:", b"next:"))
            generations = (
                live and self.moved(partition, live),
                building and self.generation(partition, building),
            )
            views.append(View(int(time), server, fields, self.fingerprint, *generations))
        return views

    def renew(self, views: list[View], generations: Iterable[Generation], last_batch: int) -> set[bytes]:
        """Ask for the lease as of `views`. Returns the outcomes: only b"ok" if all were granted."""
        epoch = digest([view.own(b"void") for view in views])
        calls = []
        for each in generations:
            view = views[each.partition]
            args = (*each.args, last_batch, view.time, view.server, view.own(b"void"), epoch)
            calls.append(Call(scripts.RENEW, (*each.fixed, each.holds), args))
        return {reply[0] for reply in transport().run(calls)}

    def void(self, *, others_only: bool = False, holder: str = "", seconds: float = 0) -> int:
        """Void the leases of the model's mirrors. Returns the most partitions that one has, or 0."""
        args = (self.fingerprint, self.fingerprint if others_only else b"", holder, int(seconds * 1000))

        def send(partitions: Iterable[int]) -> list[int]:
            prefixes = (head_prefix(self.base, partition) for partition in partitions)
            return transport().run([Call(scripts.VOID, (p + b"head", p + b"holds"), args) for p in prefixes])

        known = 1 if others_only else len(self.live)  # the first partition lists every fingerprint
        widest = max(send(range(known)))
        if widest > known:
            send(range(known, widest))
        return widest

    def mark_broken(self, generation: Generation, why: str) -> None:
        _one(scripts.MARK_BROKEN, (generation.head,), *generation.args, why)

    def note_shape(self, generation: Generation, shape: str, home: str) -> None:
        _one(scripts.SHAPE, (generation.head,), *generation.args, shape, home)

    def end_turn(self) -> None:
        with transport().client() as client:
            client.hdel(self.live[0].head, b"turn:" + self.fingerprint)

    def start(self, partition: int, view: View, cursor: bytes, signature: str) -> bool:
        """Begin a generation, unless another was begun or went live since `view`."""
        new, replaced = self.generation(partition, token_hex(4).encode()), view.next
        columns = self.layout.rows.header
        args = (replaced.id if replaced else b"", len(self.live), cursor, signature, columns, new.forms)
        live = view.live.id if view.live else b""
        started: bool = _one(scripts.START, new.fixed, *new.args, *args, live)[0] == b"ok"
        if started and replaced:
            self._unlink(replaced)
        return started

    def switch(self, generation: Generation) -> bool:
        outcome, *old = _one(scripts.SWITCH, (generation.head,), *generation.args)
        if old and old[0]:
            self._unlink(self.generation(generation.partition, old[0]))
        return bool(outcome == b"ok")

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


def _one(script: scripts.Script, keys: tuple[bytes, ...], *args: Any) -> Any:
    return transport().run([Call(script, keys, args)])[0]
