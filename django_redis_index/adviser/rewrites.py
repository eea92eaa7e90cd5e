"""The changes to a query itself that the adviser may propose."""

from collections.abc import Callable

from django_redis_index._orm.shapes import Shape, Sort
from django_redis_index._wording import listing
from django_redis_index.query.execution import limits, ties
from django_redis_index.query.planning import advice
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.searching import MAX_ROWS

REPEAT_CONDITION = (
    "Only the rows that meet the mirror's `condition` are in Redis. "
    "If the query needs no others, repeat that condition in its `filter()`."
)


def leave_out(declaration: Declaration) -> str:
    names = listing(f"`{each.name}`" for each in declaration.withheld_fields)
    return (
        f"Redis does not hold {names} of {declaration.label}, since secrets stay out of it. If the caller "
        "does not need that, leave it out with `defer()` or `only()`."
    )


def _is_descending(shape: Shape) -> bool:
    return bool(shape.order and shape.order[-1].descending)


def last_term(shape: Shape) -> str:
    return shape.grouping.field.name if shape.grouping else "-" * _is_descending(shape) + "pk"


def _with_total_order(shape: Shape) -> tuple[Shape, str]:
    last = (
        Sort(shape.grouping.field, False)
        if shape.grouping
        else Sort(shape.model._meta.pk, _is_descending(shape))
    )
    text = f'End its `order_by()` with "{last_term(shape)}", so that no two rows tie at the edge of a page.'
    return shape._replace(order=(*(shape.order or ()), last)), text


def _sliced(shape: Shape) -> tuple[Shape, str]:
    text = (
        f"Redis returns at most {MAX_ROWS:,} rows. If the caller does not need them all, slice or paginate "
        "it."
    )
    return shape._replace(paged=True), text


def _distinct(shape: Shape) -> tuple[Shape, str]:
    return shape._replace(distinct=True), "If no row is meant to come twice, add `.distinct()`."


#: By the hint that asks for it: the shape after a change to the query, and that change in words.
BY_HINT: dict[str, Callable[[Shape], tuple[Shape, str]]] = {
    ties.END_WITH_KEY: _with_total_order,
    limits.SLICE: _sliced,
    advice.ADD_DISTINCT: _distinct,
}
