"""Chooses how Redis answers a question, or says why it cannot. No I/O.

The plan holds every way that could work. Which is cheap enough depends on the data, so the script decides.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from math import prod

from django_redis_index.query import advice
from django_redis_index.query.predicates import FALSE, TRUE, Leaf, Predicate, combine, conjuncts, leaves
from django_redis_index.query.ranges import EVERYTHING, cover, with_nulls_moved
from django_redis_index.query.translation import Term
from django_redis_index.schema.columns import Column, Sorted
from django_redis_index.schema.layout import Layout
from django_redis_index.store.keys import MAX_SCRATCH
from django_redis_index.store.searching import (
    MAX_FACET_VALUES,
    MAX_RANGES,
    Combined,
    Filter,
    Members,
    Range,
    Scan,
    depth,
)

_MAX_MERGED = 100
_MAX_SHAPES = 5000


@dataclass(slots=True)
class Plan:
    predicate: Predicate
    terms: tuple[Term, ...]
    partitions: Sequence[int]
    #: Fetch these rows, and test them in Python.
    names: list[bytes] | None = None
    #: Exactly the rows of `scan` that pass `filter` match. Without a scan, `filter` may pass others too.
    scan: Scan | None = None
    filter: Filter | None = None
    in_order: bool = False  # the scan yields the order of `terms`
    sources: list[Scan] = field(default_factory=list)  # each holds every matching row, and maybe others
    #: The scan must find this many rows, or the database may know more spellings. Test them in Python.
    probes: int = 0


def plan(layout: Layout, predicate: Predicate, terms: tuple[Term, ...], paged: bool) -> Plan:
    """`paged`: only a slice of the ordered rows is wanted, so Python cannot simply sort them all."""
    parts = conjuncts(predicate)
    tests = {each.column: each for each in parts if type(each) is Leaf and each.finite}
    chosen = Plan(predicate, terms, _partitions(layout, tests))
    if predicate is FALSE:
        chosen.names = []
        return chosen
    for column in [*(leaf.column for leaf in leaves(predicate)), *(term.column for term in terms)]:
        if column.position < 0:
            raise advice.not_stored(layout, column)
    unsure = [each for each in parts if type(each) is Leaf and each.unsure]
    if unsure:
        return _probe(layout, chosen, unsure)
    by_pk = [tests[column].points for column in layout.pk if column in tests]
    if len(by_pk) == len(layout.pk) and prod(map(len, by_pk)) <= MAX_RANGES:
        keys = product(*([v for v in points.values() if v is not None] for points in by_pk))
        chosen.names = [layout.name(key) for key in keys]
        return chosen
    shape, known = (_shape(predicate), terms, paged), _best_indexes(layout)
    if shape in known:
        _choose_scan(layout, [known[shape]], chosen, parts, tests, paged)
    if not chosen.scan:
        _choose_scan(layout, layout.sorted, chosen, parts, tests, paged)
        if chosen.scan and len(known) < _MAX_SHAPES:
            known[shape] = chosen.scan.index
    if chosen.scan and not chosen.filter and chosen.scan.mode == "plain":
        return chosen
    chosen.sources = [
        Scan(index, ranges)
        for index in _leading(layout, predicate)
        if (ranges := cover(index, predicate)[0]) != [EVERYTHING]
    ]
    if not chosen.scan:
        filters = [found for each in parts if (found := as_filter(layout, each))]
        chosen.filter = _within_limits(_all_of(filters))
        if len(chosen.sources) == 1 and chosen.filter == chosen.sources[0]:
            chosen.filter = None
        if not chosen.sources and not chosen.filter:
            raise advice.no_index(layout, predicate, terms)
    return chosen


@lru_cache(maxsize=1024)
def _best_indexes(layout: Layout) -> dict[Hashable, Sorted]:
    """The index that won for each shape of query. It is tried alone first; any that fits is right."""
    return {}


def _shape(predicate: Predicate) -> Hashable:
    if isinstance(predicate, Leaf):
        return predicate.column, len(predicate.points), len(predicate.spans), predicate.negated
    return predicate.any, *map(_shape, predicate.children)


def _leading(layout: Layout, predicate: Predicate) -> list[Sorted]:
    """The indexes that the predicate can narrow, because it tests their first column."""
    tested = {leaf.column for leaf in leaves(predicate)}
    return [index for index in layout.sorted if not tested or index.columns[0] in tested]


def _partitions(layout: Layout, tests: dict[Column, Leaf]) -> Sequence[int]:
    if layout.partition_by in tests and not tests[layout.partition_by].unsure:
        return sorted({layout.partition(key) for key in tests[layout.partition_by].points})
    return range(layout.partitions)


def _probe(layout: Layout, chosen: Plan, unsure: list[Leaf]) -> Plan:
    test = unsure[0]
    index = next((each for each in layout.sorted if each.columns[0] is test.column), None)
    if index is None or len(unsure) > 1:
        raise advice.no_index(layout, test, ())
    chosen.scan, chosen.probes = Scan(index, cover(index, test)[0]), len(test.points)
    chosen.partitions = range(layout.partitions)
    return chosen


def _choose_scan(
    layout: Layout,
    indexes: Sequence[Sorted],
    chosen: Plan,
    parts: Sequence[Predicate],
    tests: dict[Column, Leaf],
    paged: bool,
) -> None:
    constant = {column for column, test in tests.items() if len(test.points) == 1}
    best: tuple[int, ...] | None = None
    for index in indexes:
        for ranges, rest in _covers(index, parts):
            scan = Scan(index, ranges, whole=ranges == [EVERYTHING])
            in_order = _arrange(layout, scan, chosen.terms, constant)
            if not paged and scan.mode != "plain":
                scan, in_order = Scan(index, ranges, whole=scan.whole), False
            if paged and not in_order:
                continue
            rest_filter = as_filter(layout, combine(rest)) if rest else None
            if rest and not _within_limits(rest_filter):
                continue
            # Putting ranges in a bitmap is the dearest step. Facets alone are counted without any scan.
            dear = _ranges_in(rest_filter)
            narrow = scan.whole != (not paged and not dear)
            cost = (dear, bool(rest), narrow, scan.mode != "plain", len(rest), not in_order)
            if best is None or cost < best:
                best, chosen.scan, chosen.filter, chosen.in_order = cost, scan, rest_filter, in_order


def _covers(index: Sorted, parts: Sequence[Predicate]) -> Iterator[tuple[list[Range], list[Predicate]]]:
    """Ranges that are exact for some of the conditions, with the other conditions. Most covered first."""
    used = [{leaf.column for leaf in leaves(each)} for each in parts]
    tried: list[Predicate] | None = None
    for width in range(len(index.columns), -1, -1):
        columns = set(index.columns[:width])
        inside = [each for each, needs in zip(parts, used, strict=True) if needs <= columns]
        if tried is None or len(inside) < len(tried):
            tried = inside
            ranges, exact = cover(index, combine(inside)) if inside else ([EVERYTHING], True)
            if exact:
                yield ranges, [each for each, needs in zip(parts, used, strict=True) if not needs <= columns]


def _arrange(layout: Layout, scan: Scan, terms: Sequence[Term], constant: set[Column]) -> bool:
    """Set the scan's direction and mode so that it yields the order of `terms`, if it can."""
    index = scan.index
    if not terms or not scan.ranges:
        return True
    if terms[0].column not in index.columns:
        return False
    start = index.columns.index(terms[0].column)
    backwards = terms[0].descending != index.descending[start]
    pairs = zip(index.columns[start:], index.descending[start:], strict=True)
    offered = [
        Term(column, descending != backwards) for column, descending in pairs if column not in constant
    ]
    wanted = [terms[0]._replace(moves_nulls=False), *terms[1:]]
    # Every range must fix the columns before the first term. If they differ, the ranges interleave.
    prefixes = {each.fixed[:start] for each in scan.ranges}
    if any(len(prefix) < start for prefix in prefixes):
        return False
    merging, ranges = len(prefixes) > 1, scan.ranges
    if merging and (len(ranges) > _MAX_MERGED or terms[0].moves_nulls):
        return False
    if wanted == offered[: len(wanted)]:
        scan.mode, scan.shared = ("merge", start) if merging else ("plain", 0)
    else:
        values = [term for term in offered if term.column not in layout.pk]
        plain_key = [column.codec.kind for column in layout.pk] in (["integer"], ["uuid"])
        last = index.columns[-1] is layout.pk[0] and not index.descending[-1]
        if merging or not (values and plain_key and last and wanted[: len(values)] == values):
            return False
        scan.mode = "ties"
    if terms[0].moves_nulls:
        ranges = with_nulls_moved(ranges, index, start)
    scan.ranges, scan.backwards = ranges[::-1] if backwards else ranges, backwards
    return True


def as_filter(layout: Layout, predicate: Predicate) -> Filter | None:
    """A bitmap of exactly the predicate's rows, if the indexes can give one."""
    if isinstance(predicate, Leaf) and not predicate.spans and len(predicate.points) <= MAX_FACET_VALUES:
        for facet in layout.facets:
            if facet.column is predicate.column:
                members = Members(facet, tuple(predicate.points))
                return Combined("but", (members,)) if predicate.negated else members
    if isinstance(predicate, Leaf) or predicate is TRUE:
        return _as_ranges(layout, predicate)
    operands = [as_filter(layout, child) for child in predicate.children]
    if not all(operands):
        return _as_ranges(layout, predicate)
    combined = Combined("any" if predicate.any else "all", tuple(filter(None, operands)))
    return (_ranges_in(combined) and _as_ranges(layout, predicate)) or combined


def _as_ranges(layout: Layout, predicate: Predicate) -> Filter | None:
    for index in _leading(layout, predicate):
        ranges, exact = cover(index, predicate)
        if exact:
            return Scan(index, ranges)
    if isinstance(predicate, Leaf) or predicate.any:
        return None
    # Some conditions may fit one index together, though not each by itself.
    for index in layout.sorted:
        for ranges, rest in _covers(index, predicate.children):
            if 0 < len(rest) < len(predicate.children) - 1 and (others := as_filter(layout, combine(rest))):
                return Combined("all", (Scan(index, ranges), others))
    return None


def _all_of(filters: list[Filter]) -> Filter | None:
    return Combined("all", tuple(filters)) if len(filters) > 1 else filters[0] if filters else None


def _nodes(node: Filter | None) -> Iterator[Filter]:
    if isinstance(node, Combined):
        for operand in node.operands:
            yield from _nodes(operand)
    elif node is not None:
        yield node


def _ranges_in(node: Filter | None) -> int:
    return sum(isinstance(each, Scan) for each in _nodes(node))


def _within_limits(node: Filter | None) -> Filter | None:
    size = sum(len(each.ranges if isinstance(each, Scan) else each[1]) for each in _nodes(node))
    return node if size <= MAX_RANGES and depth(node) < MAX_SCRATCH else None


def tally_filter(layout: Layout, predicate: Predicate) -> tuple[bool, Filter | None]:
    """Whether facet counts can be taken under the predicate, and the filter for that."""
    if predicate is TRUE:
        return True, None
    sure = predicate is not FALSE and not any(leaf.unsure for leaf in leaves(predicate))
    found = _within_limits(as_filter(layout, predicate)) if sure else None
    return found is not None, found
