"""The script calls of a read."""

from collections.abc import Sequence

from django_redis_index.columns.column import Column
from django_redis_index.columns.earth import EVERYWHERE_KM
from django_redis_index.indexes.geo import Circle
from django_redis_index.indexes.structures import (
    MAX_FACET_VALUES,
    Combined,
    Facet,
    Filter,
    Members,
    Scan,
    Sorted,
    depth,
)
from django_redis_index.schema.layout import Layout
from django_redis_index.schema.stored_rows import encode
from django_redis_index.store import scripts
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call

# Limits of one script, which keep it to a few milliseconds. Past them, SQL answers.
MAX_ROWS = 1000  # returned
FEW_ROWS = 500  # returned for Python to filter or sort
MAX_STEPS = 6000  # index entries looked at; putting one in a bitmap counts three times
NEAR_STEPS = MAX_STEPS // 2  # each takes a distance
MAX_BITMAP_BYTES = 16_000_000

#: What `_reading.lua` judges the lease by.
LeaseCheck = bytes

_FLAG = (b"0", b"1")


def lacking_in(layout: Layout, lease: bytes) -> list[Column]:
    """The columns in which a value is too large to index. Their indexes have that row in the wrong place."""
    return [layout.columns[int(position[:4])] for position in lease.split(b"!")[1:]]


def fetch_call(generation: Generation, lease_check: LeaseCheck, names: Sequence[bytes]) -> Call:
    return Call(scripts.FETCH, (generation.head, generation.rows), (*generation.args, lease_check, *names))


def page_call(
    scan: Scan, offset: int, limit: int, unbounded: bool, generation: Generation, lease_check: LeaseCheck
) -> Call:
    low, high, _ = scan.ranges[0]
    keys = (generation.head, generation.rows, generation.index[scan.index])
    page = (b"[" + low, b"(" + high, _FLAG[scan.backwards], b"%d" % offset, b"%d" % limit, _FLAG[unbounded])
    return Call(scripts.PAGE, keys, (*generation.args, lease_check, *page))


def overlap_call(values: Sequence[Members], generation: Generation, lease_check: LeaseCheck) -> Call:
    indexes = [generation.index[facet] for facet, _ in values]
    sets = [generation.facet_value(facet, key) for facet, (key,) in values]
    args = (*generation.args, lease_check, MAX_STEPS, MAX_BITMAP_BYTES, *[key for _, (key,) in values])
    return Call(scripts.OVERLAP, (generation.head, *indexes, *sets, generation.scratch[0]), args)


def values_call(generation: Generation, lease_check: LeaseCheck, facet: Facet) -> Call:
    return Call(
        scripts.VALUES,
        (generation.head, generation.index[facet]),
        (*generation.args, lease_check, MAX_FACET_VALUES),
    )


def near_call(
    index: Sorted,
    circle: Circle,
    among: Filter | None,
    limit: int,
    generation: Generation,
    lease_check: LeaseCheck,
) -> Call:
    near = {"centre": circle.centre, "metres": 1000 * min(circle.km, EVERYWHERE_KM), "limit": limit}
    call = SearchCall(generation, lease_check).build(
        None, among, [Scan(index, [])], None, **near, steps=NEAR_STEPS
    )
    return Call(scripts.NEAR, call.keys, call.args)


class SearchCall:
    """Builds the arguments of `search.lua`. In its plan, a number stands for a place in KEYS or ARGV."""

    def __init__(self, generation: Generation, lease_check: LeaseCheck) -> None:
        self.generation, self.lease_check = generation, lease_check
        self.keys = [generation.head, generation.rows, generation.used, generation.numbers]
        self.facet_keys: list[tuple[list[int], bytes]] = []
        self.binary: list[bytes] = []

    def build(
        self,
        scan: Scan | None,
        filter: Filter | None,
        sources: Sequence[Scan],
        tally: Members | None = None,
        **page: object,
    ) -> Call:
        """`page` holds offset, limit (0 counts) and unbounded (refuse if `limit` rows match)."""
        parts = {"scan": scan, "filter": filter, "tally": tally}
        plan: dict[str, object] = {name: self._node(part) for name, part in parts.items() if part is not None}
        plan["sources"] = [self._node(source) for source in sources]
        fixed, deepest = len(self.keys), depth(filter) + 1
        plan |= {"steps": MAX_STEPS, "few": FEW_ROWS, "bitmap_bytes": MAX_BITMAP_BYTES}
        plan |= page | {"scratch": fixed, "depth": deepest}
        self.keys += self.generation.scratch[:deepest]
        for reference, key in self.facet_keys:
            self.keys.append(key)
            reference[0] = len(self.keys)
        args = (*self.generation.args, self.lease_check, fixed, encode(plan), *self.binary)
        return Call(scripts.SEARCH, tuple(self.keys), args)

    def _index(self, index: Sorted | Facet) -> int:
        key = self.generation.index[index]
        if key not in self.keys:
            self.keys.append(key)
        return self.keys.index(key) + 1

    def _bytes(self, value: bytes) -> int:
        self.binary.append(value)
        return len(self.binary) + 5

    def _node(self, node: Filter) -> dict[str, object]:
        if isinstance(node, Combined):
            operands = [self._node(each) for each in node.operands]
            return {node.operator: operands[0] if node.operator == "but" else operands}
        if isinstance(node, Members):
            values = [[0, self._bytes(key)] for key in node.keys]
            self.facet_keys += zip(
                values, (self.generation.facet_value(node.facet, k) for k in node.keys), strict=True
            )
            return {"index": self._index(node.facet), "values": values}
        ranges = [
            (self._bytes(low), self._bytes(high), sum(map(len, fixed[: node.shared])))
            for low, high, fixed in node.ranges
        ]
        index = self._index(node.index)
        return {
            "index": index,
            "ranges": ranges,
            "backwards": node.backwards,
            "mode": node.mode,
            "whole": node.whole,
        }
