"""Plans kept by the shape of a query, so that only its values are worked out per read. No I/O.

The planner decides once. A plan is kept only if it would be the same for any other values.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from django_redis_index._orm.queries import Comparison
from django_redis_index.query.lookups import spans_of
from django_redis_index.query.planner import Plan
from django_redis_index.query.predicates import Leaf
from django_redis_index.schema import ordering
from django_redis_index.schema.columns import Column
from django_redis_index.schema.layout import Layout
from django_redis_index.store.searching import Combined, Members, Range, Scan, single_values

#: The plan for these tests' values. Raises ValueError or ArithmeticError for one that is left to SQL.
Bind = Callable[[Sequence[Comparison]], Plan]
MAX_SHAPES = 1000
_RANGES = ("gt", "gte", "lt", "lte", "range")


@lru_cache(maxsize=1024)
def shapes(layout: Layout) -> dict[Any, Bind | None]:
    """None stands for a shape that must be planned every time."""
    return {}


def recall(layout: Layout, shape: Any, tests: Sequence[Comparison]) -> Plan | None:
    """None leaves the query to the planner, which also says why a value is one for SQL."""
    bind = shapes(layout).get(shape)
    try:
        return bind(tests) if bind else None
    except (ValueError, ArithmeticError):
        return None


def remember(layout: Layout, shape: Any, tests: Sequence[Comparison], plan: Plan, counting: bool) -> None:
    known = shapes(layout)
    if len(known) >= MAX_SHAPES:
        known.clear()
    if plan.names != []:  # values that contradict each other say nothing about the shape
        known[shape] = _binder(layout, tests, plan, counting)


def _binder(layout: Layout, tests: Sequence[Comparison], plan: Plan, counting: bool) -> Bind | None:
    columns = [layout.column(test.field) for test in tests]
    if layout.declaration.condition or layout.partition_by or plan.probes:
        return None
    if any(column.prepares for column in columns):
        return None
    exact = {column: at for at, column in enumerate(columns) if tests[at].lookup == "exact"}
    ranged = [at for at, test in enumerate(tests) if test.lookup in _RANGES and columns[at] not in exact]
    if len(exact) + len(ranged) < len(tests) or len({columns[at] for at in ranged}) > 1:
        return None
    if plan.names is not None:
        return _by_pk(layout, plan) if type(plan.predicate) is Leaf and len(tests) == 1 else None
    if not plan.scan or plan.scan.mode != "plain" or len(plan.scan.ranges) != 1:
        return None
    if not plan.filter:
        return _by_range(plan, plan.scan, exact, ranged)
    if counting and plan.scan.whole and not ranged and (values := single_values(plan.filter)):
        return _by_facets(plan, [(facet, exact[facet.column]) for facet, _ in values])
    return None


def _by_pk(layout: Layout, plan: Plan) -> Bind:
    operand = layout.pk[0].codec.operand
    return lambda tests: Plan(plan.predicate, (), plan.partitions, [layout.name((operand(tests[0].value),))])


def _key_of(column: Column, descending: bool = False) -> Callable[[Any], bytes]:
    key, operand = column.codec.key, column.codec.operand
    return (
        (lambda value: ordering.invert(key(operand(value))))
        if descending
        else lambda value: key(operand(value))
    )


def _by_range(plan: Plan, scan: Scan, exact: dict[Column, int], ranged: list[int]) -> Bind:
    """Equality on the index's first columns, and bounds on the next."""
    index, width = scan.index, len(exact)
    leading = zip(index.columns[:width], index.descending, strict=False)
    fixed = [(exact[column], _key_of(column, descending)) for column, descending in leading]
    key = _key_of(index.columns[width if ranged else 0])

    def bind(tests: Sequence[Comparison]) -> Plan:
        start = b"".join([key_of(tests[at].value) for at, key_of in fixed])
        if ranged:
            low, high = _bounds([tests[at] for at in ranged], key)
            if low >= high:
                return Plan(plan.predicate, (), (), [])
            if index.descending[width]:
                low, high = ordering.mirror_bound(high), ordering.mirror_bound(low)
            span = Range(start + low, start + high)
        else:
            span = Range(start or ordering.LOWEST, ordering.after(start))
        bound = Scan(index, [span], scan.backwards, "plain", 0, scan.whole)
        return Plan(plan.predicate, plan.terms, plan.partitions, None, bound, None, plan.in_order)

    return bind


def _bounds(tests: list[Comparison], key: Callable[[Any], bytes]) -> tuple[bytes, bytes]:
    low, high = ordering.VALUES
    for test in tests:
        first, last = map(key, test.value) if test.lookup == "range" else [key(test.value)] * 2
        (span,) = spans_of(test.lookup, first, ordering.after(last)) or [(high, low)]
        low, high = max(low, span[0]), min(high, span[1])
    return low, high


def _by_facets(plan: Plan, facets: list[tuple[Any, int]]) -> Bind:
    keyed = [(facet, at, _key_of(facet.column)) for facet, at in facets]

    def bind(tests: Sequence[Comparison]) -> Plan:
        members = tuple([Members(facet, (key(tests[at].value),)) for facet, at, key in keyed])
        among = Combined("all", members) if len(members) > 1 else members[0]
        return Plan(plan.predicate, (), plan.partitions, None, plan.scan, among, plan.in_order)

    return bind
