"""A `Query`'s order, as columns."""

from collections.abc import Iterator
from typing import Any

from django.core.exceptions import FieldDoesNotExist
from django.db.models import F, OrderBy
from django.db.models.sql import Query

from django_redis_index._orm.shapes import Hop, Path, Sort
from django_redis_index._orm.stock import joins_as_usual, require_stock
from django_redis_index.exceptions import unsupported

_DEEPEST = 8  # a model's order may lead back to itself


def ordering(query: Query) -> tuple[Any, ...]:
    """The terms that order the query: its own, or else the model's."""
    if query.order_by or not query.default_ordering or query.group_by:
        return tuple(query.order_by)
    return tuple(query.get_meta().ordering or ())


def sort_fields(model: Any, name: str) -> tuple[Any, ...] | None:
    """The model's own columns that `order_by(name)` sorts by, or None if it takes more than those."""
    options = model._meta
    if name == "pk":
        return tuple(options.pk_fields)
    for each in options.concrete_fields:
        # By its name, a foreign key sorts as the other model's Meta.ordering says.
        by_name = name == each.name and not (each.is_relation and each.related_model._meta.ordering)
        if by_name or name == each.attname:
            return (each,)
    return None


def order_of(query: Query) -> tuple[Sort, ...]:
    flip = not query.standard_ordering
    return tuple([each for term in ordering(query) for each in _sorts(query, term, flip)])


def _sorts(query: Query, term: object, flip: bool) -> Iterator[Sort]:
    if isinstance(term, str):
        name, descending, nulls = term.removeprefix("-"), term.startswith("-"), None
    else:
        by: Any = term.asc() if type(term) is F else term
        if type(by) is not OrderBy or type(by.expression) is not F:
            raise unsupported("ordering by an expression")
        require_stock(by, "expression", "descending", "nulls_first", "nulls_last")
        name, descending = vars(by.expression)["name"], by.descending
        nulls = (bool(by.nulls_first) != flip) if by.nulls_first or by.nulls_last else None
    if name in query.annotations:
        yield Sort(None, descending != flip, nulls)
    elif name in query.extra:
        raise unsupported("extra()")
    else:
        # A name that `values()` has selected stands for that column, even a foreign key's.
        expands = isinstance(term, str) and name not in query.values_select
        yield from _columns(query.model, name, Sort(None, descending != flip, nulls), expands)


def _columns(model: Any, name: str, how: Sort, expands: bool, path: Path = ()) -> Iterator[Sort]:
    """With `expands`, a foreign key sorts as the other model's Meta.ordering says."""
    first, _, rest = name.partition("__")
    try:
        field = model._meta.pk if first == "pk" else model._meta.get_field(first)
    except FieldDoesNotExist:
        field = None
    if first == "pk" and not rest:
        yield from (how._replace(field=each, path=path) for each in model._meta.pk_fields)
    elif field not in model._meta.concrete_fields or (rest and not field.is_relation) or len(path) > _DEEPEST:
        # What follows a field may be a JSON key, which a visitor may have chosen.
        what = f"ordering {'through' if rest else 'by'} {first!r}"
        raise unsupported(what, "Order by columns, also across foreign keys.")
    elif not rest and not (expands and field.is_relation and first != field.attname and _has_order(field)):
        yield how._replace(field=field, path=path)
    else:
        further = (*path, Hop(field, field.target_field, False))
        for term in [rest] if rest else field.related_model._meta.ordering:
            if not (isinstance(term, str) and further[-1].certain and joins_as_usual(field)):
                raise unsupported(f"ordering by {first!r}")
            turned = how._replace(descending=how.descending != term.startswith("-"))
            yield from _columns(field.related_model, term.removeprefix("-"), turned, expands, further)


def _has_order(field: Any) -> bool:
    return bool(field.related_model._meta.ordering)
