"""The names of a mirror's keys. This is part of the stored format."""

from django_redis_index.indexes.structures import Facet, Structure
from django_redis_index.schema.layout import Layout

MAX_SCRATCH = 48
WATCHES = b"w"


def head_prefix(base: str, partition: int) -> bytes:
    """What all keys of one partition start with. The braces make them share a Cluster slot."""
    return f"{base}:{partition}}}:".encode()


class Generation:
    """One complete copy of one partition of a mirror."""

    def __init__(self, layout: Layout, base: str, partition: int, id: bytes) -> None:
        self.layout, self.partition, self.id = layout, partition, id
        #: It holds no rows, and only follows the log for the sake of the table's version.
        self.watches = id.startswith(WATCHES)
        shared = head_prefix(base, partition)
        self.head, self.holds, self.journal = shared + b"head", shared + b"holds", shared + b"journal"
        self.prefix = prefix = shared + id + b":"
        self.scratch = tuple(shared + b"scratch:%d" % depth for depth in range(MAX_SCRATCH))
        self.rows, self.tombstones = prefix + b"rows", prefix + b"tombstones"
        self.used, self.numbers = prefix + b"used", prefix + b"numbers"
        self.cuts = prefix + b"cuts"
        #: Our latest knowledge of its largest row's bytes, where that is above 4 KB.
        self.widest = 0
        #: Why it holds rows or none. None until we have seen its head.
        self.choice: str | None = None
        self.index: dict[Structure, bytes] = {
            **{index: prefix + b"sorted:%d" % at for at, index in enumerate(layout.sorted)},
            **{index: prefix + b"set:%d" % at for at, index in enumerate(layout.facets)},
            **{index: prefix + b"board:%d" % at for at, index in enumerate(layout.boards)},
        }
        self.totals = {board: self.index[board] + b":totals" for board in layout.boards}
        #: The keys that always exist, and the type of each after the head, as `start.lua` takes them.
        self.fixed = (
            *(self.head, self.rows, self.tombstones, self.used, self.numbers, self.cuts),
            *self.index.values(),
            *self.totals.values(),
        )
        boards = len(layout.boards)
        self.forms = (
            "htbhz" + "z" * len(layout.sorted) + "h" * len(layout.facets) + "z" * boards + "h" * boards
        )
        #: What the arguments of its scripts start with.
        self.args = (layout.fingerprint.encode(), id)

    def facet_value(self, facet: Facet, key: bytes) -> bytes:
        """The rows that have the value with this order key."""
        return b"%b:%b" % (self.index[facet], key.hex().encode())
