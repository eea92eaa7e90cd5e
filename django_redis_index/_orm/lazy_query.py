"""A stand-in for a `Query` that has only simple filters, an order, a slice and a choice of columns.

Building a `Query` costs more than a read. This takes down only arguments that Django would accept with no
warning or error, and yields the shape that the real one would. On anything else, from anyone, it becomes that
`Query`. So SQL and writes never see it.
"""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Model, Q
from django.db.models.sql import Query

from django_redis_index._orm import orders, reading, shapes
from django_redis_index._orm.shapes import (
    Comparison,
    Grouping,
    Junction,
    Reach,
    Request,
    ResultKind,
    Shape,
    Sort,
)
from django_redis_index._process import owned
from django_redis_index.columns.codecs import ModelField, kind_of, overrides, value_field

_REFUSED = object()
_DEEPEST = 8  # of Q objects within each other
_Accept = Callable[[Any], object]  # a value as Django would prepare it, or _REFUSED
#: Filter keys, their values, the order (None: the model's), the slice, and the names of `values()`.
#: Plain, as it stays in pickles.
_Calls = tuple[tuple[str, ...], tuple[object, ...], tuple[str, ...] | None, int, int | None, tuple[str, ...]]
_NO_CALLS: _Calls = ((), (), None, 0, None, ())
_CALLS = "_redis_index_calls"


class _Plain:
    pass


# LazyQuery hides these two from everyone else.
_state, _set_class = vars(_Plain)["__dict__"].__get__, vars(object)["__class__"].__set__


class LazyQuery(_Plain):
    combinator, distinct_fields, select_for_update = None, (), False
    distinct, group_by, extra_order_by = False, None, ()
    model: type[Model]
    #: None until `redis_filter()`: a plain queryset's first call builds its `Query`.
    _redis_index_calls: _Calls | None

    def __init__(self, model: type[Model], calls: _Calls | None = None) -> None:
        state = _state(self)
        state["model"], state[_CALLS] = model, calls

    def built(self) -> Any:
        """Turn into the real `Query`, in place."""
        query = Query(self.model)
        keys, values, order, start, stop, names = self._redis_index_calls or _NO_CALLS
        if keys:
            query.add_q(Q(*zip(keys, values, strict=True)))
        if order is not None:
            query.add_ordering(*order)
        if names:
            query.set_values(names)
        query.set_limits(start, stop)
        _state(self).update(vars(query) | _state(self))  # another thread may have got here first
        _set_class(self, Query)
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(LazyQuery.built(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(LazyQuery.built(self), name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return Query

    @property
    def __dict__(self) -> dict[str, object]:  # type: ignore[override]
        state: dict[str, object] = vars(LazyQuery.built(self))
        return state

    def __str__(self) -> str:
        return str(LazyQuery.built(self))

    def __reduce_ex__(self, protocol: object) -> Any:
        return LazyQuery.built(self).__reduce_ex__(protocol)

    @property
    def is_sliced(self) -> bool:
        calls = self._redis_index_calls
        return calls is not None and calls[4] is not None

    @property
    def default_cols(self) -> bool:
        return not (self._redis_index_calls or _NO_CALLS)[5]

    @property
    def order_by(self) -> tuple[str, ...]:
        return (self._redis_index_calls or _NO_CALLS)[2] or ()

    @property
    def default_ordering(self) -> bool:
        return (self._redis_index_calls or _NO_CALLS)[2] != ()

    def get_meta(self) -> object:
        return self.model._meta

    def is_empty(self) -> bool:
        return False

    def can_filter(self) -> bool:
        return not self.is_sliced

    def chain(self, klass: type[Query] | None = None) -> Any:
        return LazyQuery.built(self).chain(klass) if klass else LazyQuery(self.model, self._redis_index_calls)

    def add_q(self, q: Q, *args: bool, **kwargs: bool) -> None:
        if (
            self._redis_index_calls
            and not (args or kwargs)
            and (calls := _with_tests(self, _tests(self.model, q)))
        ):
            _state(self)[_CALLS] = calls
        else:
            LazyQuery.built(self).add_q(q, *args, **kwargs)

    def set_limits(self, low: int | None = None, high: int | None = None) -> None:
        if calls := sliced(self, slice(low, high)):
            _state(self)[_CALLS] = calls
        else:
            LazyQuery.built(self).set_limits(low, high)

    def set_values(self, names: Sequence[str]) -> None:
        calls = self._redis_index_calls
        if calls and not calls[5] and set(map(type, names)) == {str} and _columns(self.model, tuple(names)):
            _state(self)[_CALLS] = (*calls[:5], tuple(names))
        else:
            LazyQuery.built(self).set_values(names)


def record_calls(query: object) -> None:
    if type(query) is LazyQuery and query._redis_index_calls is None:
        _state(query)[_CALLS] = _NO_CALLS


# These give the calls that a queryset's method would lead to, or None if that is for Django to work out.


def filtered(query: object, args: tuple[object, ...], lookups: dict[str, object]) -> _Calls | None:
    if type(query) is not LazyQuery or query.is_sliced:
        return None
    return _with_tests(query, _tests_of(query.model, [*args, *sorted(lookups.items())], 1))


def _with_tests(query: LazyQuery, more: tuple[tuple[str, ...], tuple[object, ...]] | None) -> _Calls | None:
    calls = query._redis_index_calls
    if not (calls and more) or len(calls[0]) + len(more[0]) > shapes.LARGE:
        return None
    return calls[0] + more[0], calls[1] + more[1], *calls[2:]


def ordered(query: object, names: tuple[Any, ...]) -> _Calls | None:
    calls = type(query) is LazyQuery and query._redis_index_calls
    # Once `order_by()` has cleared the model's order, Django remembers that.
    if not calls or calls[4] is not None or (names and calls[2] == ()) or set(map(type, names)) - {str}:
        return None
    assert type(query) is LazyQuery
    return None if _order(query.model, names) is None else (calls[0], calls[1], names, *calls[3:])


def sliced(query: object, key: object) -> _Calls | None:
    calls = type(query) is LazyQuery and query._redis_index_calls
    if not calls or calls[4] is not None or type(key) is not slice or key.step is not None:
        return None
    start, stop = 0 if key.start is None else key.start, key.stop
    plain = type(start) is type(stop) is int and 0 <= start < stop < 2**31
    return (*calls[:3], start, stop, calls[5]) if plain else None


def request_of(
    query: object, returns: ResultKind, any_order: bool = False, grouping: Grouping | None = None
) -> Request | None:
    """None if it takes the real `Query`."""
    if type(query) is not LazyQuery:
        return None
    keys, values, order, start, stop, names = query._redis_index_calls or _NO_CALLS
    paged = shapes.is_page(start, stop)
    shape = _shape(query.model, returns, keys, () if any_order else order, any_order, paged, names, grouping)
    return shape and Request(shape, values, start, stop)


def get_request(query: object, lookups: dict[str, object], limit: int) -> Request | None:
    """As `request_of`, after the calls that `get(**lookups)` would make."""
    if type(query) is not LazyQuery:
        return None
    keys, values, _, _, stop, names = query._redis_index_calls or _NO_CALLS
    if stop is not None or not (more := _tests_of(query.model, sorted(lookups.items()))):
        return None
    shape = _shape(query.model, "instances", keys + more[0], (), True, True, names, None)
    return shape and Request(shape, values + more[1], 0, limit)


@owned
@lru_cache(maxsize=4096)
def _shape(
    model: type[Model],
    returns: ResultKind,
    keys: tuple[str, ...],
    ordering: tuple[str, ...] | None,
    any_order: bool,
    paged: bool,
    names: tuple[str, ...],
    grouping: Grouping | None,
) -> Shape | None:
    arguments = filter(None, (_argument(model, key) for key in keys))
    where = Junction(tuple(Comparison(field, lookup, at) for at, (field, lookup, _) in enumerate(arguments)))
    if returns not in ("instances", "values"):
        return None if paged else Shape(returns, model, where, None if grouping else (), grouping=grouping)
    order = _order(model, tuple(model._meta.ordering or ()) if ordering is None else ordering)
    if order is None or bool(names) != (returns == "values"):
        return None
    return Shape(
        returns, model, where, None if any_order else order, paged=paged, columns=_columns(model, names)
    )


@owned
@lru_cache(maxsize=4096)
def _columns(model: type[Model], names: tuple[str, ...]) -> tuple[Reach, ...] | None:
    """What `values(*names)` selects, if those are different columns of the model's own."""
    fields = tuple(found[0] for name in names if "__" not in name and (found := _argument(model, name)))
    return tuple(map(Reach, fields)) if names and len(set(fields)) == len(names) else None


def _tests(model: type[Model], q: Q, depth: int = 0) -> tuple[tuple[str, ...], tuple[object, ...]] | None:
    if type(q) is not Q or q.negated or (q.connector != Q.AND and len(q.children) > 1) or depth > _DEEPEST:
        return None
    return _tests_of(model, q.children, depth + 1)


def _tests_of(
    model: type[Model], children: list[Any], depth: int = 0
) -> tuple[tuple[str, ...], tuple[object, ...]] | None:
    keys: tuple[str, ...] = ()
    values: tuple[object, ...] = ()
    for child in children:
        if type(child) is tuple and len(child) == 2 and type(child[0]) is str:
            argument = _argument(model, child[0])
            if argument is None or (value := argument[2](child[1])) is _REFUSED:
                return None
            keys, values = (*keys, child[0]), (*values, value)
        elif more := _tests(model, child, depth):
            keys, values = keys + more[0], values + more[1]
        else:
            return None
    return keys, values


@owned
@lru_cache(maxsize=4096)
def _order(model: type[Model], names: tuple[str, ...]) -> tuple[Sort, ...] | None:
    order: list[Sort] = []
    for name in names:
        fields = orders.sort_fields(model, name.removeprefix("-")) if type(name) is str else None
        if fields is None:
            return None
        order += (Sort(field, name.startswith("-")) for field in fields)
    return tuple(order)


def _integer(value: object) -> object:
    if type(value) is str and value.isascii() and value.isdigit() and len(value) < 19:  # as a URL gives it
        return int(value)
    return value if type(value) is int else _REFUSED


def _of_type(kind: type) -> _Accept:
    return lambda value: value if type(value) is kind else _REFUSED


def _datetime(value: object) -> object:
    return (
        value if type(value) is datetime and (value.utcoffset() is not None) == settings.USE_TZ else _REFUSED
    )


def _decimal(value: object) -> object:
    if type(value) is int:
        return Decimal(value)
    return value if type(value) is Decimal and value.is_finite() else _REFUSED


_ACCEPT: dict[str | None, _Accept] = {
    "integer": _integer,
    "text": _of_type(str),
    "boolean": _of_type(bool),
    "float": _of_type(float),
    "date": _of_type(date),
    "uuid": _of_type(UUID),
    "datetime": _datetime,
    "decimal": _decimal,
}


def _or_instance(field: Any, accept: _Accept) -> _Accept:
    model, target = field.related_model, field.target_field.attname
    return lambda value: accept(vars(value).get(target) if type(value) is model else value)


def _each(accept: _Accept, sizes: range) -> _Accept:
    def accept_all(values: Any) -> Any:
        if type(values) not in (list, tuple, set) or len(values) not in sizes:
            return _REFUSED
        accepted = [accept(value) for value in values]
        return _REFUSED if any(value is _REFUSED for value in accepted) else accepted

    return accept_all


@owned
@lru_cache(maxsize=4096)
def _argument(model: type[Model], key: str) -> tuple[ModelField, str, _Accept] | None:
    name, separator, lookup = key.partition("__")
    lookup, options = lookup if separator else "exact", model._meta
    named = (each for each in options.concrete_fields if name in (each.name, each.attname))
    field = options.pk if name == "pk" else next(named, None)
    if field is None or field.column is None or field.generated or not reading.is_plain_column(field):
        return None
    hooks = ("get_prep_value", "to_python", "get_lookup")
    custom = overrides(field, *hooks) or overrides(value_field(field), *hooks)
    if (
        field.related_model
        and separator
        and any(each.name == lookup for each in field.related_model._meta.get_fields())
    ):
        return None
    accept = _ACCEPT.get(kind_of(field))
    if custom or not accept or not reading.is_standard_lookup(field.get_lookup(lookup)):
        return None
    accept = _or_instance(field, accept) if field.is_relation else accept
    ways = {
        **dict.fromkeys(("exact", "gt", "gte", "lt", "lte"), accept),
        "in": _each(accept, range(1, 1000)),
        "range": _each(accept, range(2, 3)),
        "isnull": _of_type(bool),
        **dict.fromkeys(("contains", "icontains") if kind_of(field) == "text" else (), _of_type(str)),
    }
    return (field, lookup, ways[lookup]) if lookup in ways else None
