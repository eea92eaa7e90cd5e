"""An access that would be the same for any other values, kept so that a read only puts in its own."""

from collections.abc import Callable, Sequence
from typing import Any

from django_redis_index._orm.shapes import Comparison, Condition
from django_redis_index.columns import ordering
from django_redis_index.columns.column import Column
from django_redis_index.indexes.ranges import Range
from django_redis_index.indexes.structures import Combined, Filter, Members, Scan
from django_redis_index.query.planning.access import Access
from django_redis_index.query.planning.lookups import spans_of
from django_redis_index.schema.layout import Layout

Values = Sequence[object]
#: Raises ValueError or ArithmeticError for a value that must be planned for.
Template = Callable[[Values], Access]
_RANGES = ("gt", "gte", "lt", "lte", "range", "isnull")


class _Varies(Exception):
    """This access depends on the values in a way that no template follows."""


def learn(layout: Layout, conditions: Sequence[Condition], values: Values, access: Access) -> Template | None:
    """For equality on some columns, and bounds on one other."""
    tests = [each for each in conditions if type(each) is Comparison and not (each.path or each.transform)]
    if len(tests) < len(conditions) or layout.declaration.condition or layout.partition_by or access.tested:
        return None
    try:
        return _Learner(layout, tests, values).template(access)
    except _Varies:
        return None


def _encoder(column: Column, encode: Callable[[Any], bytes], at: int) -> Callable[[Values], bytes]:
    """Encodes the value at this position, as the column would hold it."""
    native, operand = column.codec.native, column.codec.operand

    def encoded(values: Values) -> bytes:
        if type(values[at]) is not native:
            raise ValueError(values[at])
        return encode(operand(values[at]))

    return encoded


class _Learner:
    def __init__(self, layout: Layout, tests: Sequence[Comparison], values: Values) -> None:
        self.layout = layout
        self.exact = {
            layout.equated(layout.column(test.field)): test.value for test in tests if test.lookup == "exact"
        }
        self.ranged = [test for test in tests if test.lookup in _RANGES]
        bounded = {layout.column(test.field) for test in self.ranged}
        plain = not any(column.prepares for column in [*self.exact, *bounded]) and bounded.isdisjoint(
            self.exact
        )
        if not plain or len(self.exact) + len(self.ranged) < len(tests) or len(bounded) > 1:
            raise _Varies
        if any(values[test.value] for test in self.ranged if test.lookup == "isnull"):
            raise _Varies

    def template(self, access: Access) -> Template:
        terms, partitions, in_order, unique = access.terms, access.partitions, access.in_order, access.unique
        if access.names is not None:
            if self.ranged or list(self.exact) != list(self.layout.pk[:1]):
                raise _Varies
            layout, pk = self.layout, self.layout.pk[0]
            name = _encoder(pk, lambda value: layout.name((value,)), self.exact[pk])
            return lambda values: Access((), partitions, [name(values)])
        if not access.scan or access.scan.mode != "plain":
            raise _Varies
        scan = self.scan(access.scan)
        if not access.filter:
            return lambda values: Access(terms, partitions, None, scan(values), None, in_order, (), unique)
        among, sources = self.filter(access.filter), list(map(self.scan, access.sources))
        return lambda values: Access(
            terms,
            partitions,
            None,
            scan(values),
            among(values),
            in_order,
            [each(values) for each in sources],
            unique,
        )

    def key(self, column: Column, descending: bool = False) -> Callable[[Values], bytes]:
        key = _encoder(column, column.codec.key, self.exact[column])
        return (lambda values: ordering.invert(key(values))) if descending else key

    def filter(self, node: Filter) -> Callable[[Values], Filter]:
        if isinstance(node, Scan):
            return self.scan(node)
        if isinstance(node, Combined) and node.operator == "all":
            operands = list(map(self.filter, node.operands))
            return lambda values: Combined("all", tuple([each(values) for each in operands]))
        if not (isinstance(node, Members) and node.facet.whole_values and node.facet.column in self.exact):
            raise _Varies
        facet, key = node.facet, self.key(node.facet.column)
        return lambda values: Members(facet, (key(values),))

    def scan(self, scan: Scan) -> Callable[[Values], Scan]:
        if scan.whole:
            return lambda values: scan
        if len(scan.ranges) != 1:
            raise _Varies
        index, backwards, (learned,) = scan.index, scan.backwards, scan.ranges
        width = len(learned.fixed)
        fixed = list(map(self.key, index.columns[:width], index.descending))
        bounds = learned.low != b"".join(learned.fixed) and self.bounds(
            index.columns[width], index.descending[width]
        )

        def bind(values: Values) -> Scan:
            start = b""
            for key in fixed:
                start += key(values)
            if bounds:
                low, high = bounds(values)
                return Scan(index, [Range(start + low, start + high)], backwards)
            return Scan(index, [Range(start, ordering.after(start))], backwards)

        return bind

    def bounds(self, column: Column, descending: bool) -> Callable[[Values], tuple[bytes, bytes]]:
        first, last = (_encoder(column, column.codec.key, at) for at in (0, -1))
        tests = self.ranged

        def bind(values: Values) -> tuple[bytes, bytes]:
            low, high = ordering.VALUES
            for _, lookup, at, _, _ in tests:
                if lookup == "isnull":
                    if values[at] is not False:
                        raise ValueError(values[at])
                    continue
                ends: Any = values[at] if lookup == "range" else [values[at]]
                (span,) = spans_of(lookup, first(ends), ordering.after(last(ends))) or [(low, low)]
                low, high = max(low, span[0]), min(high, span[1])
            high = max(low, high)
            return (ordering.mirror_bound(high), ordering.mirror_bound(low)) if descending else (low, high)

        return bind
