"""The inside of `QuerySet`: its clones, its result cache, and the classes of other people's."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

from django.db.models import Manager, Model, QuerySet
from django.db.models.query import (
    MAX_GET_RESULTS,
    FlatValuesListIterable,
    ModelIterable,
    NamedValuesListIterable,
    ValuesIterable,
    ValuesListIterable,
)

from django_redis_index._orm import lazy_query
from django_redis_index._orm.instances import build_instances
from django_redis_index._orm.lazy_query import LazyQuery
from django_redis_index._orm.shapes import Request, ResultKind

M = TypeVar("M", bound=Model)
AnyQuerySet: TypeAlias = "QuerySet[Any, Any]"
Mode = Literal["", "try", "required"]  # SQL only; Redis where it can; Redis or an error
_VALUES = (ValuesIterable, ValuesListIterable, FlatValuesListIterable, NamedValuesListIterable)
_RESULT_KINDS: dict[type, ResultKind] = {ModelIterable: "instances", **dict.fromkeys(_VALUES[:3], "values")}
_SKIPPED_METHODS = (
    "__init__",
    "get",
    "filter",
    "order_by",
    "__getitem__",
    "__len__",
    "_fetch_all",
    "_chain",
    "_clone",
    "query",
    "_filter_or_exclude",
    "_filter_or_exclude_inplace",
    "redis_filter",
)


class BaseQuerySet(QuerySet[M]):
    """Carries the mode from clone to clone, and lets a subclass fill the result cache. Pickles name these."""

    _redis: Mode = ""
    _any_order = False
    #: No subclass replaces a method that our shortcuts skip.
    _has_stock_methods: ClassVar[bool] = True

    if TYPE_CHECKING:
        _query: object
        _db: str | None
        _hints: dict[str, Model]
        _prefetch_related_lookups: tuple[Any, ...]
        _known_related_objects: dict[Any, dict[object, Model]]
        _deferred_filter: object
        _sticky_filter: bool
        _defer_next_filter: bool
        _fields: tuple[str, ...]
        _iterable_class: Any

        def _chain(self) -> Self: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        foreign = [each for each in cls.__mro__[:-1] if not each.__module__.startswith("django_redis_index.")]
        cls._has_stock_methods = not any(
            name in vars(each) for each in foreign if each is not QuerySet for name in _SKIPPED_METHODS
        )

    def __init__(self, model: Any = None, query: Any = None, *args: Any, **kwargs: Any) -> None:
        # A foreign base class may want to supply a Query of its own.
        query = query or (LazyQuery(model) if self._has_stock_methods else None)
        super().__init__(model, query, *args, **kwargs)

    def _clone(self) -> Self:
        clone: Self = super()._clone()  # type: ignore[misc]
        if self._redis:
            clone._redis, clone._any_order = self._redis, self._any_order
        return clone

    def _in_mode(self, mode: Mode, any_order: bool = False) -> Self:
        clone = self._clone()
        clone._redis, clone._any_order = mode, any_order
        return clone

    def _marked(self, mode: Mode, args: tuple[object, ...], kwargs: dict[str, object]) -> Self:
        """`filter()`, in this mode."""
        lazy_query.record_calls(self._query)
        clone = self._with_calls(lazy_query.filtered(self._query, args, kwargs))
        if clone is None:
            clone = self.filter(*args, **kwargs)
        clone._redis = mode
        return clone

    def order_by(self, *field_names: Any) -> Self:
        clone = self._with_calls(lazy_query.ordered(self._query, field_names)) if self._redis else None
        return super().order_by(*field_names) if clone is None else clone

    if not TYPE_CHECKING:

        def __getitem__(self, key: object) -> object:
            clone = self._with_calls(lazy_query.sliced(self._query, key)) if self._is_unfetched() else None
            return super().__getitem__(key) if clone is None else clone

    def _with_calls(self, calls: Any) -> Self | None:
        """The clone that Django's method would make. None without calls, or if others have a say in it."""
        state = vars(self)
        ordinary = calls and self._has_stock_methods and state.keys() <= _STATE
        if not ordinary or self._sticky_filter or self._deferred_filter or self._defer_next_filter:
            return None
        clone = object.__new__(type(self))
        clone.__dict__ = state | _NOT_CLONED
        clone._query = LazyQuery(self.model, calls)
        return clone

    def _for_get(self, lookups: dict[str, object]) -> Self:
        filtered = self._marked(self._redis or "try", (), lookups)
        filtered._any_order = True
        return filtered

    def _for_sql(self) -> Self:
        return self._in_mode("") if self._redis else self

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

    def _is_unfetched(self) -> bool:
        """Whether a read of it is still to come, and may ask Redis."""
        return bool(self._redis) and self._result_cache is None

    def _results(self) -> list[Any]:
        raise NotImplementedError

    def _fetch_all(self) -> None:
        if self._redis and self._result_cache is None:
            self._result_cache = self._results()
        super()._fetch_all()

    def _iterate_all(self) -> list[Any]:
        return list(self._iterable_class(self))

    def _prefetches(self) -> bool:
        return bool(self._prefetch_related_lookups)

    def _has_foreign_values(self) -> bool:
        """Whether it makes something of its own from `values()`, for which it may consult the compiler."""
        return not self.query.default_cols and self._iterable_class not in _VALUES

    def _lazy_request(self) -> Request | None:
        """For results that need neither a `Query` nor an iterable of Django's."""
        returns = _RESULT_KINDS.get(self._iterable_class)
        return returns and lazy_query.request_of(self.query, returns, self._any_order)

    def _lazy_get_request(self, lookups: dict[str, object]) -> Request | None:
        """What `get(**lookups)` would come to, if nothing of anyone else's is on its way."""
        ordinary = (
            self._has_stock_methods and vars(self).keys() <= _STATE and self._iterable_class is ModelIterable
        )
        if (
            not ordinary
            or self._deferred_filter
            or self._prefetch_related_lookups
            or self._known_related_objects
        ):
            return None
        return lazy_query.get_request(self._query, lookups, MAX_GET_RESULTS)

    def _made_of(self, rows: Sequence[Sequence[object]], names: tuple[str, ...], using: str) -> list[object]:
        """What Django's iterable would make of a lazy request's rows. Those may go on after `names`."""
        kind = self._iterable_class
        if kind is ValuesIterable:
            return [dict(zip(self._fields, row, strict=False)) for row in rows]
        if kind is ValuesListIterable:
            return [tuple(row[: len(names)]) for row in rows]
        if kind is FlatValuesListIterable:
            return [row[0] for row in rows]
        instances = build_instances(self.model, using, names, rows, vars(self).get("_fetch_mode"))
        # As a related manager does: `author.posts` gives posts whose author is that very object.
        for field, known in self._known_related_objects.items():
            for instance in instances:
                owner = known.get(vars(instance).get(field.attname))
                if owner is not None and not field.is_cached(instance):
                    setattr(instance, field.name, owner)
        return instances


_STATE = {*vars(QuerySet()), "_redis", "_any_order"}
#: What a clone does not take over.
_NOT_CLONED = {
    name: value
    for name, value in vars(QuerySet()).items()
    if name in ("_result_cache", "_prefetch_done", "_cloning_enabled")
}


def routing(queryset: Any) -> tuple[str | None, dict[str, Model]]:
    """The alias that `using()` named, and the hints for routers."""
    return queryset._db, queryset._hints


def queryset_class(manager: type[Manager[Any]]) -> type[AnyQuerySet]:
    """The one that the manager would have if ours were not among its bases."""
    classes: list[Any] = [
        vars(each)["_queryset_class"] for each in manager.__mro__ if "_queryset_class" in vars(each)
    ]
    foreign: type[AnyQuerySet] = next(
        each for each in classes if not each.__module__.startswith("django_redis_index.")
    )
    return foreign


def set_queryset_class(manager: Any, kind: type[AnyQuerySet]) -> None:
    manager._queryset_class = kind


@cache
def combined(theirs: type[AnyQuerySet], ours: type[AnyQuerySet]) -> type[AnyQuerySet]:
    """A class with the methods of both. Theirs come first, and reach ours through `super()`."""
    if issubclass(theirs, ours) or issubclass(ours, theirs):
        return theirs if issubclass(theirs, ours) else ours

    def reduce(self: AnyQuerySet) -> tuple[object, ...]:
        return _new_combined, (theirs, ours), self.__getstate__()

    return type(theirs.__name__, (theirs, ours), {"__module__": theirs.__module__, "__reduce__": reduce})


def _new_combined(theirs: type[AnyQuerySet], ours: type[AnyQuerySet]) -> object:
    return object.__new__(combined(theirs, ours))


def get_error(model: type[Model], found: int) -> Exception:
    """What `get()` raises."""
    name = model._meta.object_name
    if not found:
        return model.DoesNotExist(f"{name} matching query does not exist.")
    number = found if found < MAX_GET_RESULTS else f"more than {MAX_GET_RESULTS - 1}"
    message = f"get() returned more than one {name} -- it returned {number}!"
    return model.MultipleObjectsReturned(message)
