"""A shape for people to read, and the B-tree that SQL would want for it."""

from collections.abc import Iterator

from django_redis_index._orm.shapes import Comparison, Condition, Junction, Path, Reach, Shape, Subquery
from django_redis_index.columns.codecs import ModelField

_EQUAL, _RANGES = ("exact", "in", "isnull"), ("gt", "gte", "lt", "lte", "range")
_ENDINGS = {"values": ".values(…)", "count": ".count()", "exists": ".exists()", "aggregates": ".aggregate(…)"}


def _name(field: ModelField, path: Path) -> str:
    steps = [hop.near.name if hop.forward else hop.far.model._meta.model_name or "" for hop in path]
    return "__".join([*steps, field.name])


def _condition(node: Condition, outermost: bool = False) -> str:
    if isinstance(node, Comparison):
        lookup = "" if node.lookup == "exact" else node.lookup
        return "__".join(filter(None, (_name(node.field, node.path), node.transform, lookup))) + "=?"
    if isinstance(node, Subquery):
        return f"{_name(*node.outer)} in {node.model.__name__}({_condition(node.where, True)})"
    text = (" or " if node.any else ", ").join(map(_condition, node.children))
    return f"not ({text})" if node.negated else text if outermost or len(node.children) < 2 else f"({text})"


def describe(shape: Shape) -> str:
    """Much as it was spelled, with `?` for each value."""
    where = _condition(shape.where, outermost=True)
    text = f"filter({where})" if where else "all()"
    if shape.grouping:
        text += f".values({_name(*shape.grouping[:2])!r}).annotate(…)"
    if shape.nearest:
        text += ".order_by(distance)"
    elif shape.order:
        terms = (
            "-" * (term.descending != shape.backwards)
            + (_name(term.field, term.path) if term.field else "total")
            for term in shape.order
        )
        text += f".order_by({', '.join(map(repr, terms))})"
    ending = "" if shape.grouping and shape.returns == "values" else _ENDINGS.get(shape.returns, "")
    return text + ".distinct()" * shape.distinct + "[:N]" * shape.paged + ending


def results(shape: Shape) -> str:
    """What it selects, which `describe()` leaves out."""
    outputs = [*(shape.columns or ()), *(each for _, each in (*shape.annotations, *shape.aggregates))]
    names = [_name(*each) if isinstance(each, Reach) else type(each).__name__ for each in outputs]
    loading = shape.loading._replace(names=sorted(shape.loading.names))  # type: ignore[arg-type]
    return repr((names, [function for function, _ in shape.aggregates], tuple(loading)))


def _required(node: Condition) -> Iterator[Condition]:
    if isinstance(node, Junction) and not node.negated and (not node.any or len(node.children) == 1):
        for child in node.children:
            yield from _required(child)
    else:
        yield node


def btree(shape: Shape) -> tuple[tuple[str, ...], int]:
    """Its fields, and how many of them are tested. None where a join, an `or` or a search is the way in."""
    required = list(_required(shape.where))
    tests = [each for each in required if isinstance(each, Comparison) and not each.path]
    if (
        len(tests) < len(required)
        or shape.nearest
        or any(each.lookup not in _EQUAL + _RANGES for each in tests)
    ):
        return (), 0
    equal, ranges = (
        [each.field.name for each in tests if each.lookup in lookups and not each.transform]
        for lookups in (_EQUAL, _RANGES)
    )
    tested = dict.fromkeys(equal or ranges)
    first = shape.order[0] if shape.paged and shape.order else None
    order = (
        [first.field.name] if first and first.field and not (first.path or first.field.primary_key) else []
    )
    return tuple(tested | dict.fromkeys(order or ranges[:1])), len(tested)
