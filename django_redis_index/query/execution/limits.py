"""The limits that a script can meet: the reason for each, and the change to the query that gets past it.

Reads are tallied by their reason, so a reason holds none of a query's values and no count but the limit's.
"""

from collections.abc import Sequence

from django_redis_index.columns.codecs import UNINDEXED_KINDS
from django_redis_index.exceptions import PastLimit
from django_redis_index.indexes import GeoIndex, Index, SortedIndex, TextIndex
from django_redis_index.indexes.geo import Circle
from django_redis_index.indexes.kind import Need
from django_redis_index.indexes.predicates import Leaf, Predicate, Term, conjuncts, leaves
from django_redis_index.indexes.structures import MAX_FACET_VALUES
from django_redis_index.indexes.text import Like, Pieces
from django_redis_index.query.planning import access, advice
from django_redis_index.query.planning.access import Access
from django_redis_index.query.planning.plan import Binding, Find
from django_redis_index.schema.layout import Layout
from django_redis_index.store.searching import FEW_ROWS, MAX_BITMAP_BYTES, MAX_ROWS, MAX_STEPS, NEAR_STEPS

BY_KEY = "Page by a key instead of an offset."
SMALLER_RADIUS = "Ask for a smaller radius."
SLICE = f"Slice it. A slice may have up to {MAX_ROWS:,} rows."
_NARROWER_RANGE = "No index lifts this limit. Narrow the range, or leave the query to SQL."
# It takes three steps to put a row of a range in a bitmap or to merge it, and two for a row of a set.
_RANGE_ROWS, _SET_ROWS = MAX_STEPS // 3, MAX_STEPS // 2

#: A reason and its usual hint, by the name that a script gives the limit.
_LIMITS = {
    b"rows": (f"The query returns more than {MAX_ROWS:,} rows.", SLICE),
    b"bytes": (
        "The rows that Redis would have to return are more than 4 MB together.",
        "Ask for fewer rows, or add the largest fields to the mirror's `defer`.",
    ),
    b"candidates": (f"The indexes leave more than {FEW_ROWS} rows for Python to filter or sort.", ""),
    b"range": (
        f"A range that has to be combined with another index has more than {_RANGE_ROWS:,} rows.",
        _NARROWER_RANGE,
    ),
    b"ranges": (
        f"The ranges and rare values that have to be combined have more than {_RANGE_ROWS:,} rows together.",
        _NARROWER_RANGE,
    ),
    b"sets": (f"The rare values that have to be combined have more than {_SET_ROWS:,} rows together.", ""),
    b"bitmaps": (
        f"The bitmaps that have to be combined are more than {MAX_BITMAP_BYTES // 10**6} MB together.",
        "",
    ),
    b"steps": (
        f"The query would take more than {MAX_STEPS:,} steps through the indexes. "
        "Each entry takes one to three.",
        "",
    ),
    b"ties": (f"More than {FEW_ROWS} rows tie in the index's order, and Python would have to sort them.", ""),
    b"near": (
        f"The search for the nearest rows would take more than {NEAR_STEPS:,} steps.",
        "Ask for fewer of the nearest rows, or for a smaller radius.",
    ),
    b"crowd": (f"More than {FEW_ROWS} rows are at the same distance as the last of the nearest.", ""),
    b"values": (
        f"The field has more than {MAX_FACET_VALUES} values, which is the most that a SetIndex counts.",
        "",
    ),
    b"changed": (
        "The field gained or lost a value while its values were counted.",
        "Nothing needs to change. The next read counts the new values.",
    ),
    b"amounts": (
        "A row has a value that is too large or too precise for the leaderboard to keep an exact total.",
        "No index lifts this limit. SQL answers for this leaderboard until that value changes.",
    ),
}


class LimitMet(PastLimit):
    """`limit` is its name. `dense`: rows match so often that a scan in their order would fill the page."""

    def __init__(self, limit: bytes, dense: int = 0) -> None:
        super().__init__(*_LIMITS[limit])
        self.limit, self.dense = limit, bool(dense)


class TooManyRows(PastLimit):
    """A `Find` has more rows than one read returns. A caller that needs them all says what for."""


def explained(met: LimitMet, find: Find, binding: Binding, offset: int = 0, limit: int = 0) -> PastLimit:
    """The refusal, with the hint that fits this query. `offset` and `limit` are those of the script."""
    layout, predicate, terms = find.mirror.layout, find.predicate(binding), binding.chosen[find].terms
    if met.limit == b"rows":
        return TooManyRows(met.reason, _slicing_hint(layout, predicate, terms, find.paged))
    if met.limit == b"bytes":
        return met
    for column in [*(each.column for each in leaves(predicate)), *(term.column for term in terms)]:
        if not column.many and column.codec.kind in UNINDEXED_KINDS:
            return PastLimit(met.reason, advice.suggestion(layout, predicate, terms))
    if tested := [each for each in leaves(predicate) if each.opaque]:
        return _of_search(met, layout, predicate, tested)
    indexes, best = _best_access(layout, predicate, terms, find.paged)
    if best.scan and best.scan.mode == "merge" and (offset + limit) * len(best.scan.ranges) > _RANGE_ROWS:
        reach = f"With n combinations of values, an index is only sure to reach row {_RANGE_ROWS:,} / n."
        hint = f"{BY_KEY if offset else 'Ask for fewer rows or values.'} {reach}"
        return PastLimit(met.reason, _with_indexes(hint, layout, indexes))
    if indexes and (_always_serves(best) or (best.scan and best.scan.mode == "plain" and met.dense)):
        return PastLimit(met.reason, advice.add_hint(layout, *indexes))
    boxes = _missing(layout, GeoIndex._advise(Need(layout.pk, layout.indexes, predicate, terms)))
    if boxes:
        return PastLimit(met.reason, advice.add_hint(layout, *boxes))
    hint = _reordering_hint(layout, predicate) if find.paged and terms else ""
    if not hint and offset and met.limit == b"steps":
        hint = BY_KEY
    return PastLimit(met.reason, hint or _unindexed_hint(layout, predicate) or met.hint)


def _unindexed_hint(layout: Layout, predicate: Predicate) -> str:
    """It names no declaration, since only the database knows how many rows a further index would leave."""
    for leaf in leaves(predicate):
        if not access.as_filter(layout, leaf):
            name = leaf.column.field.name
            return f"Narrow the query. An index on {name!r} helps only if that condition leaves few rows."
    return ""


def _with_indexes(change: str, layout: Layout, indexes: Sequence[Index]) -> str:
    """Plain text, not an `Addition`, because the indexes are of no use without the change to the query."""
    return f"{change} {advice.add_hint(layout, *indexes)}" if indexes else change


def _missing(layout: Layout, indexes: Sequence[Index]) -> list[Index]:
    declared = {each.name for each in layout.indexes}
    return [index for name, index in {repr(each): each for each in indexes}.items() if name not in declared]


def _best_access(
    layout: Layout, predicate: Predicate, terms: tuple[Term, ...], paged: bool
) -> tuple[list[Index], Access]:
    """The sorted index that fits the query best, unless it is declared, and the scan that it would allow."""
    wanted = SortedIndex._advise(Need(layout.pk, layout.indexes, predicate, terms))[:1]
    best = access.scan_with(layout, wanted, predicate, terms, paged)
    return _missing(layout, wanted if best.scan and best.scan.index not in layout.ordered else []), best


def _always_serves(chosen: Access) -> bool:
    return chosen.scan is not None and chosen.filter is None and chosen.scan.mode != "ties"


def _slicing_hint(layout: Layout, predicate: Predicate, terms: tuple[Term, ...], paged: bool) -> str:
    """Python sorts rows that are all returned, but only an index can say which are in a slice."""
    if paged or not terms or _always_serves(access.scan_with(layout, [], predicate, terms, True)):
        return SLICE
    indexes, best = _best_access(layout, predicate, terms, True)
    if not _always_serves(best) and (hint := _reordering_hint(layout, predicate)):
        return f"{SLICE} {hint}"
    return _with_indexes(SLICE, layout, indexes)


def _reordering_hint(layout: Layout, predicate: Predicate) -> str:
    for test in conjuncts(predicate):
        if isinstance(test, Leaf) and not test.finite and test.column.codec.ordered and not test.column.many:
            terms = tuple(Term(each, False) for each in dict.fromkeys([test.column, *layout.pk]))
            indexes, best = _best_access(layout, predicate, terms, True)
            if _always_serves(best):
                name = repr(test.column.field.name)
                hint = f"No index has both a range of {name} and this order. If you can, order by {name}."
                return _with_indexes(hint, layout, indexes)
    return ""


def _of_search(met: LimitMet, layout: Layout, predicate: Predicate, tested: Sequence[Leaf]) -> PastLimit:
    """Indexes have only candidates for a text or a circle, so no sorted index can take Python's place."""
    if any(isinstance(each.test, Circle) for each in tested):
        reason = f"More than {FEW_ROWS} rows may be within the radius, and Python would have to test each."
        return PastLimit(reason if met.limit == b"candidates" else met.reason, SMALLER_RADIUS)
    searches = [each for each in tested if isinstance(each.test, Like)]
    usable = [each for each in searches if Pieces("", each.column).match(each)]
    if indexes := _missing(layout, [TextIndex(each.column.field.name) for each in usable]):
        return PastLimit(met.reason, advice.add_hint(layout, *indexes))
    if met.limit != b"candidates":
        return met
    narrow = "add a condition that leaves fewer rows."
    if usable:
        reason = f"More than {FEW_ROWS} rows may contain the search term, and Python would have to test each."
        return PastLimit(reason, f"Search for a rarer term, or {narrow}")
    others = f"The other conditions leave more than {FEW_ROWS} rows for Python to test."
    if why := next(filter(None, (each.why_no_match(predicate) for each in layout.indexes)), ""):
        return PastLimit(f"{why} {others}", f"Search for another term, or {narrow}")
    return PastLimit(f"No index can narrow down this search. {others}")
