"""The queryset and the manager. Users' migrations and pickles name this module."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from copy import copy
from functools import partial, wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db.models import Manager, Model, Q, QuerySet

from django_redis_index._orm import compilers, lazy_query, querysets
from django_redis_index._orm.querysets import AnyQuerySet, BaseQuerySet
from django_redis_index._orm.shapes import Request
from django_redis_index.query import distances, explaining, pipeline
from django_redis_index.query.execution.steps import is_on_loop, on_loop
from django_redis_index.query.rankings import Leaders
from django_redis_index.query.reads import CompiledRead, LazyCount, LazyGet, LazyRead

T = TypeVar("T")
M = TypeVar("M", bound=Model)


def _threadless(name: str) -> Callable[..., object]:
    """The async form of a method. It needs no thread while Redis answers."""

    @wraps(getattr(QuerySet, f"a{name}"))
    async def method(self: "RedisIndexQuerySet[Model]", *args: object, **kwargs: object) -> object:
        if not self._redis or self._prefetches():
            return await getattr(super(RedisIndexQuerySet, self), f"a{name}")(*args, **kwargs)
        kwargs = {key: _repeatable(value) for key, value in kwargs.items()}
        return await on_loop(partial(getattr(self, name), *map(_repeatable, args), **kwargs))

    return method


def _repeatable(argument: object) -> object:
    """The method may run more than once, and a generator would be empty the second time."""
    if isinstance(argument, Q):
        argument = copy(argument)
        argument.children = [
            (child[0], _repeatable(child[1])) if isinstance(child, tuple) else _repeatable(child)  # type: ignore[misc]
            for child in argument.children
        ]
    return list(argument) if isinstance(argument, Iterator) else argument


def _offer(queryset: BaseQuerySet[Any], run: Callable[[], T], single: bool = False) -> T:
    """Let Django `run` the read, and answer its statement. `single`: that is a count or the like."""
    query = None if single else queryset.query
    return compilers.offering(
        queryset.model, query, lambda own: pipeline.answer(CompiledRead(queryset, own)), run
    )


def _only_instance(queryset: BaseQuerySet[M], request: Request, lookups: dict[str, object]) -> M:
    found: list[M] = pipeline.answer(LazyGet(queryset, request, lookups))
    if len(found) != 1:
        raise querysets.get_error(queryset.model, len(found))
    return found[0]


class RedisIndexQuerySet(BaseQuerySet[M]):
    """A queryset like any other until `redis_filter()`. From there on, Redis answers what it can."""

    def redis_filter(self, *args: object, **kwargs: object) -> Self:
        """Like `filter()`, with the same results. What Redis cannot answer exactly runs as SQL."""
        return self._marked(self._redis or "try", args, kwargs)

    def redis_get(self, *args: object, **kwargs: object) -> M:
        if not args and (request := self._lazy_get_request(kwargs)):
            return _only_instance(self, request, kwargs)
        return self.redis_filter(*args, **kwargs).get()

    async def aredis_get(self, *args: object, **kwargs: object) -> M:
        return await self.redis_filter(*args, **kwargs).aget()

    def redis_near(self, latitude: float, longitude: float, km: float | None = None) -> Self:
        """The rows that have a place, at most `km` away and the nearest first. Each has `distance_km`."""
        return distances.near(self, latitude, longitude, km).redis_filter()

    def redis_required(self) -> Self:
        """The same query, raising `NotServed` where it would use SQL. It waits for catch-up if need be."""
        return self._marked("required", (), {})

    def redis_explain(self) -> str:
        """Run the query on Redis only. Returns the plan, or why SQL would answer and what would help."""
        return explaining.explain(self)

    def redis_top(
        self,
        field: str,
        n: int = 10,
        *,
        offset: int = 0,
        sum: str | None = None,
        using: Sequence[str] | None = None,
    ) -> list[tuple[Any, Any]]:
        """The `n` values of `field` with the most rows, or the highest total of `sum`, as (value, total).

        Ties go by value, None first. `using` lists the databases of a sharded table.
        """
        if type(n) is not int or type(offset) is not int or n < 0 or offset < 0:
            raise ValueError(f"n and offset must be whole numbers, 0 or more, not {n!r} and {offset!r}.")
        return Leaders(self, field, sum, using).top(offset, offset + n)

    def redis_rank(
        self, field: str, value: object, *, sum: str | None = None, using: Sequence[str] | None = None
    ) -> int | None:
        """The place of `value` in `redis_top()`: 1 for the leader, None if no row has it."""
        return Leaders(self, field, sum, using).rank(value)

    async def aredis_top(self, field: str, n: int = 10, **options: Any) -> list[tuple[Any, Any]]:
        return await on_loop(partial(self.redis_top, field, n, **options))

    async def aredis_rank(self, field: str, value: object, **options: Any) -> int | None:
        return await on_loop(partial(self.redis_rank, field, value, **options))

    def _results(self) -> list[M]:
        request = self._lazy_request()
        return pipeline.answer(LazyRead(self, request)) if request else _offer(self, self._iterate_all)

    def get(self, *args: object, **kwargs: object) -> M:
        if not self._redis or self.query.is_sliced:
            return super().get(*args, **kwargs)
        if not args and (request := self._lazy_get_request(kwargs)):
            return _only_instance(self, request, kwargs)
        return super(RedisIndexQuerySet, self._in_mode(self._redis, any_order=True)).get(*args, **kwargs)

    def count(self) -> int:
        if not self._is_unfetched():
            return super().count()
        request, by_django = lazy_query.request_of(self.query, "count"), super().count
        return (
            pipeline.answer(LazyCount(self, request, by_django)) if request else _offer(self, by_django, True)
        )

    def exists(self) -> bool:
        return _offer(self, super().exists, single=True) if self._is_unfetched() else super().exists()

    def aggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        by_django = partial(super().aggregate, *args, **kwargs)
        return _offer(self, by_django, single=True) if self._redis else by_django()

    def iterator(self, chunk_size: int | None = None) -> Iterator[M]:
        results = super().iterator(chunk_size)
        return self._offering_first(results) if self._redis else results

    def _offering_first(self, results: Iterator[M]) -> Iterator[M]:
        yield from _offer(self, lambda: list(islice(results, 1)))
        yield from results

    async def aiterator(self, chunk_size: int = 2000) -> AsyncIterator[M]:
        if not self._redis or chunk_size <= 0:
            async for item in super().aiterator(chunk_size):
                yield item
            return

        def begin() -> tuple[list[M], Iterator[M] | None]:
            results = self.iterator(chunk_size)
            # On the loop, only Redis can have answered, and it gave every row at once.
            return (list(results), None) if is_on_loop() else (list(islice(results, chunk_size)), results)

        chunk, rest = await (sync_to_async(begin)() if self._prefetches() else on_loop(begin))
        while chunk:
            for item in chunk:
                yield item
            chunk = await sync_to_async(lambda: list(islice(rest or (), chunk_size)))() if rest else []

    def __aiter__(self) -> AsyncIterator[M]:
        if not self._redis or self._prefetches():
            return super().__aiter__()

        async def results() -> AsyncIterator[M]:
            await on_loop(partial(len, self))
            for item in self:
                yield item

        return results()

    if not TYPE_CHECKING:
        aget, acount, aexists, acontains = map(_threadless, ("get", "count", "exists", "contains"))
        afirst, alast, aearliest, alatest = map(_threadless, ("first", "last", "earliest", "latest"))
        ain_bulk, aaggregate = map(_threadless, ("in_bulk", "aggregate"))


def _with_redis(queryset: AnyQuerySet) -> RedisIndexQuerySet[Any]:
    """The same queryset, with all its class and state, and our methods too."""
    if not isinstance(queryset, RedisIndexQuerySet):
        queryset.__class__ = querysets.combined(type(queryset), RedisIndexQuerySet)
    return queryset  # type: ignore[return-value]


def _on_queryset(name: str) -> Callable[..., object]:
    @wraps(getattr(RedisIndexQuerySet, name))
    def method(self: Manager[Model], *args: object, **kwargs: object) -> object:
        return getattr(_with_redis(self.get_queryset()), name)(*args, **kwargs)

    return method


class RedisIndexManager(Manager.from_queryset(RedisIndexQuerySet)):  # type: ignore[misc]
    """The manager that `RedisIndexMixin` brings. Subclass it, or use `from_queryset()`, to add your own.

    As a further base of another manager, it keeps that one's queryset, whichever of the two comes first.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        querysets.set_queryset_class(
            cls, querysets.combined(querysets.queryset_class(cls), RedisIndexQuerySet)
        )


for _name in filter(lambda name: "redis_" in name, vars(RedisIndexQuerySet)):
    setattr(RedisIndexManager, _name, _on_queryset(_name))


class RegisteredManager(RedisIndexManager):
    """What `register()` returns: the rows of the model's own manager, in its order."""

    def get_queryset(self) -> RedisIndexQuerySet[Any]:
        options = self.model._meta
        own = options.managers_map.get("objects") or options.default_manager
        if type(own) is Manager:
            return cast("RedisIndexQuerySet[Any]", super().get_queryset())
        return _with_redis(own.db_manager(*querysets.routing(self)).get_queryset())
