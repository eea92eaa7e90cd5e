"""The queryset and the manager."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar

from django.db import router
from django.db.models import Manager, Model, QuerySet, prefetch_related_objects
from django.db.models.query import MAX_GET_RESULTS

from django_redis_index._orm import querysets
from django_redis_index._orm.querysets import BaseQuerySet
from django_redis_index.capture import inserts
from django_redis_index.query import answers, direct, fallback, shorthand, simple
from django_redis_index.query.driving import on_loop
from django_redis_index.query.leaders import Ranking
from django_redis_index.query.serving import explain, serve

M = TypeVar("M", bound=Model)
_EVERYTHING = querysets.Shorthand()


def _threadless(name: str) -> Any:
    """The async form of a method. It needs no thread while Redis answers."""

    @wraps(getattr(QuerySet, f"a{name}"))
    async def method(self: "RedisIndexQuerySet[Any]", *args: Any, **kwargs: Any) -> Any:
        if not self._reads_redis() or querysets.prefetches(self):
            return await getattr(super(RedisIndexQuerySet, self), f"a{name}")(*args, **kwargs)
        args = tuple(map(_replayable, args))
        return await on_loop(
            partial(getattr(self, name), *args, **{k: _replayable(v) for k, v in kwargs.items()})
        )

    return method


def _replayable(argument: Any) -> Any:
    return list(argument) if isinstance(argument, Iterator) else argument


class RedisIndexQuerySet(BaseQuerySet[M]):
    """A queryset like any other until `redis_filter()`. From there on, Redis answers what it can."""

    def redis_filter(self, *args: Any, **kwargs: Any) -> Self:
        """Like `filter()`, with the same results. What Redis cannot answer exactly runs as SQL."""
        short = self._extendable or (shorthand.empty(self.model) if self._untouched else None)
        short = None if args or short is None else shorthand.filtered(self.model, short, kwargs)
        clone = self._with_shorthand(short) if short else self.filter(*args, **kwargs)
        clone._redis = self._redis or "try"
        return clone

    def redis_get(self, *args: Any, **kwargs: Any) -> M:
        if self._untouched and not args and (short := shorthand.filtered(self.model, _EVERYTHING, kwargs)):
            return self._with_shorthand(short)._only(short)
        return self.redis_filter(*args, **kwargs).get()

    async def aredis_get(self, *args: Any, **kwargs: Any) -> M:
        return await self.redis_filter(*args, **kwargs).aget()

    def redis_required(self) -> Self:
        """The same query, raising `NotServed` where it would use SQL. It waits for catch-up if need be."""
        clone = self.redis_filter()
        clone._redis = "required"
        return clone

    def redis_explain(self) -> str:
        """Run the query on Redis only. Returns the plan, or why SQL would answer and what would help."""
        return explain(self, lambda read: answers.all_results(read, self))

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
        ranking, window = Ranking(self, field, sum, using), (offset, offset + n)
        return serve(
            ranking.queryset, lambda read: ranking.top(read, *window), partial(ranking.top_by_sql, *window)
        )

    def redis_rank(
        self, field: str, value: Any, *, sum: str | None = None, using: Sequence[str] | None = None
    ) -> int | None:
        """The place of `value` in `redis_top()`: 1 for the leader, None if no row has it."""
        ranking = Ranking(self, field, sum, using)
        value = ranking.prepare(value)
        return serve(
            ranking.queryset, lambda read: ranking.rank(read, value), partial(ranking.rank_by_sql, value)
        )

    async def aredis_top(self, field: str, n: int = 10, **options: Any) -> list[tuple[Any, Any]]:
        return await on_loop(partial(self.redis_top, field, n, **options))

    async def aredis_rank(self, field: str, value: Any, **options: Any) -> int | None:
        return await on_loop(partial(self.redis_rank, field, value, **options))

    def all(self) -> Self:
        return self._with_shorthand(self._extendable) if self._extendable else super().all()

    def filter(self, *args: Any, **kwargs: Any) -> Self:
        short = (
            None if args or not self._extendable else shorthand.filtered(self.model, self._extendable, kwargs)
        )
        return self._with_shorthand(short) if short else super().filter(*args, **kwargs)

    def order_by(self, *field_names: Any) -> Self:
        short = self._extendable and shorthand.ordered(self.model, self._extendable, field_names)
        return self._with_shorthand(short) if short else super().order_by(*field_names)

    def __getitem__(self, k: Any) -> Any:
        short = shorthand.sliced(self._extendable, k) if self._extendable and self._unfetched() else None
        return self._with_shorthand(short) if short else super().__getitem__(k)

    def _rows(self) -> list[Any]:
        def by_sql() -> list[Any]:
            return querysets.sql_rows(fallback.with_ties_broken(self))

        shortcut = self._extendable and partial(direct.instances, self, self._extendable, not self._any_order)
        return serve(self, lambda read: answers.all_results(read, self), by_sql, shortcut)

    def get(self, *args: Any, **kwargs: Any) -> M:
        if not self._reads_redis() or fallback.is_sliced(self):
            return super().get(*args, **kwargs)
        short = (
            None if args or not self._extendable else shorthand.filtered(self.model, self._extendable, kwargs)
        )
        if short is None:
            return super(RedisIndexQuerySet, self._copy(_any_order=True)).get(*args, **kwargs)
        return self._with_shorthand(short)._only(short)

    def _only(self, short: querysets.Shorthand) -> M:
        first = querysets.Shorthand(short.filters, short.tests, (), (), 0, MAX_GET_RESULTS, short.keys)
        found: list[M] = serve(
            self,
            lambda read: simple.instances(read, self, first, False),
            lambda: querysets.sql_rows(fallback.as_sql(self._with_shorthand(first))),
            partial(direct.instances, self, first, False),
        )
        if len(found) != 1:
            raise querysets.get_error(self.model, len(found))
        return found[0]

    def count(self) -> int:
        if self._reads_redis() and self._unfetched():
            return serve(self, lambda read: answers.count(read, self), super().count)
        return super().count()

    def exists(self) -> bool:
        if self._reads_redis() and self._unfetched():
            return serve(self, lambda read: answers.exists(read, self), super().exists)
        return super().exists()

    def aggregate(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        by_sql = partial(super().aggregate, *args, **kwargs)
        try:
            named = kwargs | {each.default_alias: each for each in args}
        except (AttributeError, TypeError):
            return by_sql()  # for Django's own error
        return (
            serve(self, lambda read: answers.aggregate(read, self, named), by_sql)
            if self._reads_redis()
            else by_sql()
        )

    def _whole(self) -> list[Any] | None:
        """Every result if Redis has them. None leaves SQL to stream them."""
        return serve(self, lambda read: answers.all_results(read, self), lambda: None)

    def iterator(self, chunk_size: int | None = None) -> Iterator[M]:
        if not self._reads_redis():
            return super().iterator(chunk_size)
        return self._iterate(fallback.with_ties_broken(self).iterator(chunk_size))

    def _iterate(self, by_sql: Iterable[M]) -> Iterator[M]:
        found = self._whole()
        if found:
            prefetch_related_objects(found, *querysets.prefetches(self))
        yield from by_sql if found is None else found

    async def aiterator(self, chunk_size: int = 2000) -> AsyncIterator[M]:
        threadless = self._reads_redis() and chunk_size > 0 and not querysets.prefetches(self)
        found = await on_loop(self._whole) if threadless else None
        if found is None:
            plain: Any = fallback.with_ties_broken(self) if self._reads_redis() else self
            async for item in super(RedisIndexQuerySet, plain).aiterator(chunk_size):
                yield item
        for item in found or ():
            yield item

    def __aiter__(self) -> AsyncIterator[M]:
        if not self._reads_redis() or querysets.prefetches(self):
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

    def bulk_create(self, objs: Iterable[M], *args: Any, **kwargs: Any) -> list[M]:
        named, hints = querysets.routing(self)
        using, objs = named or router.db_for_write(self.model, **hints), list(objs)
        with inserts.expecting(self.model, using):
            created = super().bulk_create(objs, *args, **kwargs)
            inserts.name_rows(created, using, one_statement=False)
        return created


class RedisIndexManager(Manager.from_queryset(RedisIndexQuerySet)):  # type: ignore[misc]
    """The manager that `RedisIndexMixin` brings. Subclass it, or use `from_queryset()`, to add your own."""
