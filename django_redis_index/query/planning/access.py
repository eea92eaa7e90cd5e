"""Which indexes lead to the rows of a predicate, or why none does.

An access holds every way that could work. Which is cheap enough depends on the data, so the script decides.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

from msgspec import Struct

from django_redis_index.columns.column import Column
from django_redis_index.exceptions import AboutTheQuery, NoIndex, PastLimit
from django_redis_index.indexes import Index
from django_redis_index.indexes.predicates import (
    FALSE,
    TRUE,
    Leaf,
    Predicate,
    Term,
    combine,
    conjuncts,
    leaves,
)
from django_redis_index.indexes.ranges import EVERYTHING, MAX_RANGES, Range, with_nulls_moved
from django_redis_index.indexes.structures import (
    MAX_FACET_VALUES,
    Combined,
    Filter,
    Scan,
    Sorted,
    Structure,
    depth,
    parts_of,
    plural,
)
from django_redis_index.query.planning import advice
from django_redis_index.schema.layout import Layout
from django_redis_index.store.keys import MAX_SCRATCH
from django_redis_index.store.searching import FEW_ROWS

_MAX_MERGED = 100


class Access(Struct):
    terms: tuple[Term, ...]
    partitions: Sequence[int]
    #: Fetch these rows. With `tested`, test them in Python.
    names: list[bytes] | None = None
    #: Exactly the rows of `scan` that pass `filter` match. Without a scan, `filter` may pass others too.
    scan: Scan | None = None
    filter: Filter | None = None
    in_order: bool = False  # the scan yields the order of `terms`
    sources: Sequence[Scan] = ()  # each holds every matching row, and maybe others
    #: The predicate names at most this many values of a unique key.
    unique: tuple[tuple[Column, ...], int] | None = None
    #: The scan must find this many rows, or the database may know more spellings.
    probes: int = 0
    tested: bool = False
    #: No index helps. That is no matter if the table is small: then Python tests every row.
    lacking: AboutTheQuery | None = None

    def explain(self, counting: bool) -> str:
        if self.lacking:
            return "take every row of this small table, then filter and sort them in Python"
        if self.names is not None:
            return f"fetch {plural(len(self.names), 'row')} by primary key"
        if (scan := self.scan) is None:
            ways = " or ".join(dict.fromkeys(map(str, filter(None, [*self.sources, self.filter]))))
            return f"take up to {FEW_ROWS} rows from {ways}, then filter and sort them in Python"
        if self.filter and scan.whole and counting:
            return f"count the rows in {self.filter}"
        text = f"{'count' if counting else 'merge' if scan.mode == 'merge' else 'read'} {scan}"
        text += " backwards" * scan.backwards
        if self.filter:
            text += f", keeping the rows in {self.filter}"
        if self.probes:
            return text + ", trusting only rows that are spelled exactly so"
        if scan.mode == "ties":
            return text + ", then sort ties in Python"
        return text if self.in_order or counting else text + ", then sort in Python"


def choose(
    layout: Layout, predicate: Predicate, terms: tuple[Term, ...], paged: bool, likely: Sorted | None = None
) -> Access:
    """`paged`: only a slice of the ordered rows is wanted, so Python cannot simply sort them all.

    `likely` is tried alone first. It is taken only if it needs no filter, and then no index could do better.
    """
    parts = conjuncts(predicate)
    tests = _finite_tests(parts)
    chosen = Access(terms, _partitions(layout, tests))
    if predicate is FALSE:
        chosen.names = []
        return chosen
    for column in [*(leaf.column for leaf in leaves(predicate)), *(term.column for term in terms)]:
        if column.position < 0:
            raise advice.not_stored(layout, column)
    if unsure := [each for each in parts if type(each) is Leaf and each.unsure]:
        return _probe(layout, chosen, unsure)
    if (count := _named_values(layout.pk, tests)) and count <= MAX_RANGES:
        keys = product(*([v for v in tests[column].points.values() if v is not None] for column in layout.pk))
        chosen.names, chosen.tested = [layout.name(key) for key in keys], type(predicate) is not Leaf
        return chosen
    for key in layout.unique_keys:
        if (count := _named_values(key, tests)) and not any(each.null in tests[each].points for each in key):
            chosen.unique = key, count
    if any(each.opaque for each in leaves(predicate)):  # no scan of an order has just its rows
        whole = None if terms else as_filter(layout, predicate)
        if isinstance(whole, Scan):
            chosen.scan, chosen.in_order = whole, True
        else:
            _add_candidates(layout, chosen, predicate)
        return chosen
    _choose_scan(layout, [likely] if likely else [], chosen, parts, tests, paged)
    if not chosen.scan or chosen.filter:
        _choose_scan(layout, layout.ordered, chosen, parts, tests, paged)
    if not chosen.scan or chosen.filter or chosen.scan.mode != "plain":
        _add_candidates(layout, chosen, predicate)
    return chosen


def scan_with(
    layout: Layout, further: Sequence[Index], predicate: Predicate, terms: tuple[Term, ...], paged: bool
) -> Access:
    """The scan and the filter that would be chosen if these sorted indexes were declared too."""
    bound = [each for index in further if isinstance(each := index._bind(layout), Sorted)]
    bound += [twin for each in bound if (twin := each.over(layout.folded))]
    parts, chosen = conjuncts(predicate), Access(terms, ())
    _choose_scan(layout, [*layout.ordered, *bound], chosen, parts, _finite_tests(parts), paged)
    return chosen


def _finite_tests(parts: Sequence[Predicate]) -> dict[Column, Leaf]:
    return {each.column: each for each in parts if type(each) is Leaf and each.finite}


def _named_values(key: Sequence[Column], tests: dict[Column, Leaf]) -> int:
    """How many values of the key the tests allow. 0 if they leave it open."""
    return prod(len(tests[column].points) if column in tests else 0 for column in key)


def _add_candidates(layout: Layout, chosen: Access, predicate: Predicate) -> None:
    scans = [match.filter for index in layout.sorted if (match := index.match(predicate))]
    chosen.sources = [each for each in scans if isinstance(each, Scan) and each.ranges != [EVERYTHING]]
    if not chosen.scan:
        chosen.filter = candidates(layout, predicate)
        if chosen.sources == [chosen.filter]:
            chosen.filter = None
        if not chosen.sources and not chosen.filter:
            chosen.lacking = _why_no_candidates(layout, predicate, chosen.terms)


def _why_no_candidates(layout: Layout, predicate: Predicate, terms: Sequence[Term]) -> AboutTheQuery:
    """An index may be there, and only unable to take so many values."""
    if wide := _any_candidates(layout, predicate):
        if depth(wide) >= MAX_SCRATCH:
            return PastLimit(f"Combining so many conditions takes more than {MAX_SCRATCH - 1} bitmaps.")
        return PastLimit(f"The conditions have more than {MAX_RANGES:,} values and ranges together.")
    refusal = advice.no_index(layout, predicate, terms)
    for leaf, facet in product(leaves(predicate), layout.facets):
        if facet.column is leaf.column and facet.whole_values and len(leaf.points) > MAX_FACET_VALUES:
            reason = f"{facet.name} takes at most {MAX_FACET_VALUES} values in one query."
            hint = "Ask for fewer values." if leaf.column.many else refusal.hint
            return NoIndex(f"{layout.declaration.label}: {reason}", hint)
    return refusal


def candidates(layout: Layout, predicate: Predicate) -> Filter | None:
    """A bitmap that has at least the predicate's rows."""
    return _within_limits(_any_candidates(layout, predicate))


def _any_candidates(layout: Layout, predicate: Predicate) -> Filter | None:
    return _all_of([found for each in conjuncts(predicate) if (found := _at_least(layout, each))])


def _at_least(layout: Layout, predicate: Predicate) -> Filter | None:
    if exact := as_filter(layout, predicate):
        return exact
    if isinstance(predicate, Leaf):
        return next((match.filter for facet in layout.facets if (match := facet.match(predicate))), None)
    found = [each for child in predicate.children if (each := _at_least(layout, child))]
    if predicate.any:
        return Combined("any", tuple(found)) if len(found) == len(predicate.children) else None
    return _all_of(found)


def _partitions(layout: Layout, tests: dict[Column, Leaf]) -> Sequence[int]:
    if layout.partition_by in tests and not tests[layout.partition_by].unsure:
        return sorted({layout.partition(key) for key in tests[layout.partition_by].points})
    return range(layout.partitions)


def _probe(layout: Layout, chosen: Access, unsure: list[Leaf]) -> Access:
    test = unsure[0]
    index = next((each for each in layout.ordered if each.columns[0] is test.column), None)
    if index is None or len(unsure) > 1:
        raise advice.no_index(layout, test, ())
    chosen.scan, chosen.probes = Scan(index, index.cover(test)[0]), len(test.points)
    chosen.partitions, chosen.tested = range(layout.partitions), True
    return chosen


def _choose_scan(
    layout: Layout,
    indexes: Sequence[Sorted],
    chosen: Access,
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
            ranges, exact = index.cover(combine(inside)) if inside else ([EVERYTHING], True)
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
        ranges = with_nulls_moved(ranges, index.columns[start], index.descending[start], start)
    scan.ranges, scan.backwards = ranges[::-1] if backwards else ranges, backwards
    return True


def as_filter(layout: Layout, predicate: Predicate) -> Filter | None:
    """A bitmap of exactly the predicate's rows, if the indexes can give one."""
    for facet in layout.facets:
        if (match := facet.match(predicate)) and match.exact:
            return match.filter
    if isinstance(predicate, Leaf) or predicate is TRUE:
        return _as_ranges(layout, predicate)
    operands = [as_filter(layout, child) for child in predicate.children]
    if not all(operands):
        return _as_ranges(layout, predicate)
    combined = Combined("any" if predicate.any else "all", tuple(filter(None, operands)))
    return (_ranges_in(combined) and _as_ranges(layout, predicate)) or combined


def _as_ranges(layout: Layout, predicate: Predicate) -> Filter | None:
    for index in layout.sorted:
        if (match := index.match(predicate)) and match.exact:
            return match.filter
    if isinstance(predicate, Leaf) or predicate.any:
        return None
    # Some conditions may fit one index together, though not each by itself.
    for index in layout.ordered:
        for ranges, rest in _covers(index, predicate.children):
            if 0 < len(rest) < len(predicate.children) - 1 and (others := as_filter(layout, combine(rest))):
                return Combined("all", (Scan(index, ranges), others))
    return None


def indexes_in(*filters: Filter | None) -> list[Structure]:
    return [
        part.index if isinstance(part, Scan) else part.facet for each in filters for part in parts_of(each)
    ]


def _all_of(filters: list[Filter]) -> Filter | None:
    return Combined("all", tuple(filters)) if len(filters) > 1 else filters[0] if filters else None


def _ranges_in(node: Filter | None) -> int:
    return sum(isinstance(each, Scan) for each in parts_of(node))


def _within_limits(node: Filter | None) -> Filter | None:
    size = sum(len(each.ranges if isinstance(each, Scan) else each.keys) for each in parts_of(node))
    return node if size <= MAX_RANGES and depth(node) < MAX_SCRATCH else None


def sizes_filter(layout: Layout, predicate: Predicate) -> tuple[bool, Filter | None]:
    """Whether facet counts can be taken under the predicate, and the filter for that."""
    if predicate is TRUE:
        return True, None
    sure = predicate is not FALSE and not any(leaf.unsure for leaf in leaves(predicate))
    found = _within_limits(as_filter(layout, predicate)) if sure else None
    return found is not None, found
