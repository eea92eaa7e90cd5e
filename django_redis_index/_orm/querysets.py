"""The inside of `QuerySet`: its result cache, its clones, and building its `Query` only when needed."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar

from django.db.models import Model, Q, QuerySet
from django.db.models.query import (
    MAX_GET_RESULTS,
    FlatValuesListIterable,
    ModelIterable,
    NamedValuesListIterable,
    ValuesIterable,
    ValuesListIterable,
)
from django.db.models.sql import Query
from django.db.models.utils import create_namedtuple_class

from django_redis_index._orm.queries import Comparison, Sort
from django_redis_index.exceptions import unsupported

M = TypeVar("M", bound=Model)
_UNBUILT: Any = ...  # in place of a `Query`. It is true, so Django does not build one.
_BYPASSED = (
    *("__init__", "__getitem__", "_clone", "_chain", "_fetch_all", "query"),
    *("all", "filter", "_filter_or_exclude", "_filter_or_exclude_inplace", "order_by", "get", "redis_filter"),
)
_STATE = {*vars(QuerySet(query=_UNBUILT)), "_shorthand", "_unasked", "_redis", "_any_order"}


class Shorthand(NamedTuple):
    """Simple filters, order and slice, already checked. Building a `Query` costs more than a read."""

    filters: tuple[dict[str, Any], ...] = ()
    tests: tuple[Comparison, ...] = ()
    ordering: tuple[str, ...] | None = None  # None: the model's
    order: tuple[Sort, ...] = ()
    start: int = 0
    stop: int | None = None
    keys: tuple[str, ...] = ()  # of the filters, one per test


@lru_cache(maxsize=256)
def _is_unchanged(kind: type) -> bool:
    """Whether no subclass overrides a method that the shorthand would bypass."""
    foreign = [base for base in kind.__mro__[:-1] if not base.__module__.startswith("django_redis_index.")]
    return not any(name in vars(base) for base in foreign if base is not QuerySet for name in _BYPASSED)


class BaseQuerySet(QuerySet[M]):
    """Gives a subclass `_rows()` to fill the result cache, and attributes that survive cloning."""

    _shorthand: Shorthand | None = None
    _unasked = False  # nobody has asked for the query, so it is empty
    #: "" for SQL only, "try" for Redis where it can, "required" for Redis or an error.
    _redis = ""
    _any_order = False

    def __init__(self, model: Any = None, query: Any = None, using: Any = None, hints: Any = None) -> None:
        self._unasked = query is None and _is_unchanged(type(self))
        super().__init__(model, query, using, hints)

    @property
    def _untouched(self) -> bool:
        return self._unasked and self._is_ordinary()

    def _is_ordinary(self) -> bool:
        """Whether it has no state but Django's usual. django-money, for one, binds methods to each."""
        state = vars(self)
        return (
            state.keys() <= _STATE
            and state.get("_cloning_enabled", True)
            and not (
                state["_defer_next_filter"] or state["_sticky_filter"] or state["_known_related_objects"]
            )
        )

    @property
    def query(self) -> Any:
        if (short := self._shorthand) is not None:
            query = Query(self.model)
            for lookups in short.filters:
                query.add_q(Q(**lookups))
            if short.ordering is not None:
                query.add_ordering(*short.ordering)
            query.set_limits(short.start, short.stop)
            self._query, self._shorthand = query, None
        self._unasked = False
        return super().query

    @query.setter
    def query(self, value: Any) -> None:
        self._shorthand, self._unasked = None, False
        QuerySet.query.fset(self, value)  # type: ignore[attr-defined]

    def _with_shorthand(self, short: Shorthand) -> Self:
        clone = type(self)(self.model, _UNBUILT, *routing(self))
        clone._shorthand, clone._redis, clone._any_order = short, self._redis, self._any_order
        if mode := fetch_mode(self):
            vars(clone)["_fetch_mode"] = mode
        return clone

    @property
    def _extendable(self) -> Shorthand | None:
        """The shorthand, if a clone needs nothing else."""
        return self._shorthand if self._shorthand and self._is_ordinary() else None

    def _clone(self) -> Self:
        clone: Self = super()._clone()  # type: ignore[misc]
        if self._redis:
            clone._redis, clone._any_order = self._redis, self._any_order
        return clone

    def _copy(self, **attributes: Any) -> Self:
        clone = self._with_shorthand(short) if (short := self._extendable) else self._clone()
        vars(clone).update(attributes)
        return clone

    def __getstate__(self) -> dict[str, Any]:
        self.query  # noqa: B018
        return super().__getstate__()

    def _reads_redis(self) -> bool:
        return bool(self._redis)

    # These read rows in order to write, so they must find them in the database.

    def get_or_create(self, *args: Any, **kwargs: Any) -> tuple[M, bool]:
        return super(BaseQuerySet, self._for_sql()).get_or_create(*args, **kwargs)

    def update_or_create(self, *args: Any, **kwargs: Any) -> tuple[M, bool]:
        return super(BaseQuerySet, self._for_sql()).update_or_create(*args, **kwargs)

    def delete(self) -> tuple[int, dict[str, int]]:
        deleted = super(BaseQuerySet, self._for_sql()).delete()
        self._result_cache = None
        return deleted

    delete.queryset_only = True  # type: ignore[attr-defined]

    def _for_sql(self) -> "BaseQuerySet[M]":
        return self._copy(_redis="") if self._redis else self

    def _unfetched(self) -> bool:
        return self._result_cache is None

    def _rows(self) -> list[Any]:
        raise NotImplementedError

    def _fetch_all(self) -> None:
        if self._redis and self._result_cache is None:
            self._result_cache = self._rows()
        super()._fetch_all()


def sql_rows(queryset: Any) -> list[Any]:
    """The results by SQL, without prefetching."""
    return list(queryset._iterable_class(queryset))


def routing(queryset: Any) -> tuple[str | None, dict[str, Any]]:
    """The alias that `using()` named, and the hints for routers."""
    return queryset._db, queryset._hints


def prefetches(queryset: Any) -> tuple[Any, ...]:
    return tuple(queryset._prefetch_related_lookups)


def fetch_mode(queryset: Any) -> Any:
    return getattr(queryset, "_fetch_mode", None)


def check_shape(queryset: Any, values: bool) -> None:
    known = (ValuesIterable, ValuesListIterable, FlatValuesListIterable, NamedValuesListIterable)
    if queryset._iterable_class not in (known if values else (ModelIterable,)):
        raise unsupported("a queryset that builds its results in its own way")


def shape_values(queryset: Any, names: list[str], rows: Any) -> list[Any]:
    """Rows in the form that `values()` or `values_list()` asked for. Rows may run on past `names`."""
    kind, width = queryset._iterable_class, len(names)
    if kind is ValuesIterable:
        return [dict(zip(names, row, strict=False)) for row in rows]
    if kind is FlatValuesListIterable:
        return [row[0] for row in rows]
    if kind is NamedValuesListIterable:
        if len(queryset._fields or names) != width:
            raise unsupported("named values with an annotation that is not listed")
        named = create_namedtuple_class(*names)
        return [named(*row[:width]) for row in rows]
    return [tuple(row[:width]) for row in rows]


def link_known_objects(queryset: Any, instances: list[Any]) -> None:
    """As a related manager does: `author.posts` gives posts whose author is that very object."""
    for field, known in queryset._known_related_objects.items():
        for instance in _loaded(field, instances):
            if (
                not field.is_cached(instance)
                and (owner := known.get(vars(instance)[field.attname])) is not None
            ):
                setattr(instance, field.name, owner)


def _loaded(field: Any, instances: list[Any]) -> Iterator[Any]:
    return (instance for instance in instances if field.attname in vars(instance))


def get_error(model: Any, found: int) -> Exception:
    """What `get()` raises."""
    name = model._meta.object_name
    if not found:
        return model.DoesNotExist(f"{name} matching query does not exist.")  # type: ignore[no-any-return]
    number = found if found < MAX_GET_RESULTS else f"more than {MAX_GET_RESULTS - 1}"
    message = f"get() returned more than one {name} -- it returned {number}!"
    return model.MultipleObjectsReturned(message)  # type: ignore[no-any-return]
