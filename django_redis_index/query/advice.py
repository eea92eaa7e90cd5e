"""Why the planner gave up, and the declaration that would serve the query."""

from collections.abc import Sequence

from django_redis_index.exceptions import NotServed
from django_redis_index.query.lookups import add_hint
from django_redis_index.query.predicates import Leaf, Predicate, conjuncts, leaves
from django_redis_index.query.translation import Term
from django_redis_index.schema.columns import Column
from django_redis_index.schema.indexes import Part
from django_redis_index.schema.layout import Layout


def not_stored(layout: Layout, column: Column) -> NotServed:
    name, model = column.field.name, layout.declaration.model.__name__
    deferred = name in layout.declaration.options.get("defer", ())
    hint = (
        f"Remove it from {model}.RedisIndex.defer." if deferred else f"List it in {model}.RedisIndex.include."
    )
    return NotServed("no-index", f"{layout.declaration.label}: {name!r} is kept out of Redis.", hint)


def suggestion(layout: Layout, predicate: Predicate, terms: Sequence[Term]) -> str:
    """The index that answers the query in one range, as a hint. Empty if there is none to add."""
    tests = [each for each in conjuncts(predicate) if isinstance(each, Leaf) and not each.column.many]
    equal = [test.column for test in sorted(tests, key=lambda test: len(test.points)) if test.finite]
    ranged = [test.column for test in tests if not test.finite]
    order = list(terms)
    while (
        order
        and order[-1].column in layout.pk
        and (len(order) == 1 or order[-1].descending == order[-2].descending)
    ):
        order.pop()
    parts = {column: False for column in equal if column not in [term.column for term in order]}
    parts |= {term.column: term.descending != order[0].descending for term in order}
    if not order and ranged:
        parts[ranged[0]] = False
    spelled = [
        repr(Part("pk" if c.field.primary_key else c.field.name, down, c.upper)) for c, down in parts.items()
    ]
    unique = len(parts) == 1 and bool(equal) and equal[0].field.unique
    wanted = [f"{'Unique' if unique else 'Sorted'}Index({', '.join(spelled)})"] if parts else []
    indexed = {
        *parts,
        *(index.columns[0] for index in layout.sorted),
        *(facet.column for facet in layout.facets),
    }
    for column in dict.fromkeys(leaf.column for leaf in leaves(predicate) if leaf.column not in indexed):
        wanted.append(f"SortedIndex({Part(column.field.name, upper=column.upper)!r})")
    missing = [each for each in wanted if each not in [index.name for index in layout.sorted]]
    if missing:
        return add_hint(layout, *missing)
    return (
        f"Order by {(ranged or equal)[0].field.name!r}, or narrow the query."
        if parts and not order and terms
        else ""
    )


def no_index(layout: Layout, predicate: Predicate, terms: Sequence[Term]) -> NotServed:
    def names(columns: list[Column]) -> str:
        return ", ".join(dict.fromkeys(repr(column.field.name) for column in columns))

    tested = names([leaf.column for leaf in leaves(predicate)])
    ordered = names([term.column for term in terms if term.column not in layout.pk])
    wishes = " and ".join(
        filter(None, (tested and f"finds rows by {tested}", ordered and f"orders by {ordered}"))
    )
    reason = f"{layout.declaration.label}: no Redis index {wishes or 'has this order'}."
    return NotServed("no-index", reason, suggestion(layout, predicate, terms))
