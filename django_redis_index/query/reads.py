"""A read on its way through the pipeline, and its answer.

The kinds of read differ in where their request comes from, in how rows become their results, and in how SQL
answers them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import Any, Literal

from django.core.exceptions import EmptyResultSet
from django.db import router
from django.db.models import Model
from django.db.models.sql import Query
from django.utils.functional import cached_property  # before Python 3.12, its own has one lock for all
from msgspec import Struct

from django_redis_index import conf
from django_redis_index._boundary import contained
from django_redis_index._orm import compilers, querysets
from django_redis_index._orm.compilers import NO_SELECTION, Selection, Statement
from django_redis_index._orm.querysets import AnyQuerySet, BaseQuerySet
from django_redis_index._orm.shapes import Request, Shape
from django_redis_index.columns.column import Row
from django_redis_index.exceptions import AboutTheQuery, Failed, NotServed, unsupported
from django_redis_index.query import cache_keys, sql_ties, visibility
from django_redis_index.query.admission import ShapeStats
from django_redis_index.query.cacheable import CacheableQuery
from django_redis_index.query.planning.plan import Binding, Plan
from django_redis_index.query.references import OfEarlierAnswer, OfPlan, Reference
from django_redis_index.query.scope import Scope, current_scope
from django_redis_index.sync.mirror import Mirror, primary, write_alias

Marked = BaseQuerySet[Any]


class Answer(Struct):
    source: Literal["memory", "indexes", "remembered", "sql", "none"]
    #: As the plan has decoded them if there is one, or else as the database's driver gives them.
    rows: Sequence[Row]
    mirrors: Sequence[Mirror] = ()
    #: Those of the mirrors, under which the rows may be cached.
    versions: list[bytes] | None = None
    plan: Plan | None = None
    binding: Binding | None = None
    #: By when SQL had given it, if it may outlast those versions. See `surviving.Basis`.
    answered: list[int] | None = None
    #: Where the local cache has SQL's answer: the reason why the indexes did not give it, and the hint.
    refused: tuple[str, ...] = ()

    def trimmed_rows(self) -> Sequence[Row]:
        """For comparing it with another answer, or for its digest."""
        return self.plan.trimmed(self.rows) if self.plan else self.rows


NO_ROWS = Answer("none", ())


def mirror_alias(queryset: AnyQuerySet) -> str:
    return write_alias(queryset.model, *querysets.routing(queryset))


class Read(ABC):
    model: type[Model]
    using: str  # where Django would send it
    alias: str  # of the database that the mirrors follow
    started: float
    #: Nobody has asked for Redis, so the scope's rules hold and the SQL stays as it is.
    plain = False
    #: It raises where SQL would answer.
    required = False
    #: Its request is all that its plan is made of.
    is_just_its_request = True
    #: Only a read in a scope uses the caches.
    scope: Scope | None = None

    # The steps fill in the rest.
    request: Request | None = None
    #: That of the request, unless it is too large to keep anything about it.
    shape: Shape | None = None
    #: Its model's mirror first, or all that its SQL reads once those are known.
    mirrors: Sequence[Mirror] = ()
    #: Why the indexes do not answer, and in the end why SQL does.
    refusal: NotServed | None = None
    #: The watched tables whose rows the indexes would have needed.
    uncopied: Sequence[Mirror] = ()
    stats: ShapeStats | None = None
    local_key: tuple[Hashable, ...] | None = None
    #: The versions under which SQL's answer is to be cached.
    cache_under: list[bytes] | None = None
    #: In shadow, the `Comparison` of the answer that we would have given.
    withheld: Any = None
    #: What its comparison with SQL has taken.
    seconds_comparing = 0.0
    _statement: Statement | None = None

    def parse(self) -> None:
        """Find the request, or the indexes' reason for refusing the query."""
        try:
            self.request = request = self._parse()
        except AboutTheQuery as refusal:
            self.refusal = refusal
        else:
            self.shape = None if request.is_large else request.shape

    def resume(self, awaited: "Read") -> None:
        """An async method runs again after its read is refused. SQL then needs what that read had found."""
        self.shape, self.mirrors, self.refusal = awaited.shape, awaited.mirrors, awaited.refusal

    def refuse(self, refusal: NotServed) -> NotServed:
        """Note why SQL answers. For a `redis_filter()`, the reason that counts is that of the indexes."""
        first = self.refusal
        if (
            first is None
            or type(refusal) is Failed
            or (self.plain and not isinstance(refusal, AboutTheQuery))
        ):
            self.refusal = refusal
        elif self.plain and refusal is not first:
            self.refusal = type(first)(f"{first.reason} {refusal.reason}", first.hint or refusal.hint)
        return self.refusal or refusal

    @cached_property
    def cacheable(self) -> CacheableQuery:
        """Raises NotServed unless the answer to its SQL may be cached."""
        return CacheableQuery(self.statement(), self.alias, self.mirrors[0] if self.mirrors else None)

    @cached_property
    def sql_key(self) -> bytes:
        query = self.cacheable
        return cache_keys.of_sql(self.statement(), query.mirrors[0], query.sql, query.values)

    @property
    def seconds_compiling(self) -> float:
        return self._statement.seconds_compiling if self._statement else 0

    def plan(self, request: Request) -> Plan:
        return visibility.plan_on(self.mirrors[0], request, self.using)

    @abstractmethod
    def _parse(self) -> Request: ...

    @abstractmethod
    def statement(self) -> Statement:
        """What SQL would run."""

    @abstractmethod
    def results(self, found: Answer, rows: Sequence[Row]) -> object:
        """What the caller gets for these rows, which the plan has loaded if there is one."""

    @abstractmethod
    def by_sql(self) -> object:
        """What the caller gets from SQL."""

    @abstractmethod
    def for_signals(self) -> AnyQuerySet:
        """The queryset that signals name."""

    def count_rows(self, result: Any) -> int:
        """In what `by_sql()` has given. It is 0 for a single row, and for rows that are not fetched yet."""
        return len(result) if type(result) is list else 0

    def by_sql_with_rows(self) -> tuple[object, Sequence[Row] | None]:
        """What `by_sql()` gives, and SQL's rows unless they are too many to hold, or another cache's."""
        statement = self.statement()
        with suppress(EmptyResultSet):
            statement.compiled()  # once, for SQL and for its reference
        result = statement.by_sql()
        return result, statement.rows_in(result) if statement.was_sent and not statement.chunk_size else None

    def reference(self, found: Answer) -> Reference:
        """What this answer of ours is compared with."""
        if found.plan:
            return OfPlan(self.statement(), self.alias, found.plan, self._promised_query())
        return OfEarlierAnswer(self.statement(), self.alias, self.cacheable)

    def _promised_query(self) -> Query | None:
        """The query whose answer the indexes promise, if that is not the statement's own."""
        return None

    def sql_text(self) -> str:
        return self.statement().text()


class _StatementRead(Read):
    """It has reached Django's compiler, whose iterables make the results of its rows."""

    _statement: Statement

    def statement(self) -> Statement:
        return self._statement

    def results(self, found: Answer, rows: Sequence[Row]) -> object:
        plan = found.plan
        # The iterable of a plain values() may be a package's own, which looks at Django's columns.
        selection = (
            plan.selection if plan and (plan.selection.klass_info or not self.plain) else self._selection()
        )
        return self._statement.answer(rows, selection, loaded=plan is not None)

    def _selection(self) -> Selection:
        statement, stats = self._statement, self.stats
        if statement.single:
            return NO_SELECTION
        if stats is None or statement.query.annotations:
            return statement.selection()
        stats.selection = stats.selection or statement.selection()
        return stats.selection

    def by_sql(self) -> object:
        return self.statement().by_sql()

    def count_rows(self, result: Any) -> int:
        return sum(map(len, result)) if type(result) is list and not self._statement.single else 0


class PlainRead(_StatementRead):
    """Of a plain queryset in a scope."""

    plain = True
    scope: Scope

    def __init__(self, scope: Scope, model: type[Model], statement: Statement) -> None:
        self.started, self.scope, self.model, self._statement = perf_counter(), scope, model, statement
        self.using, self.alias = statement.using, primary(statement.using)

    def _parse(self) -> Request:
        return self._statement.request(plain=True)

    def for_signals(self) -> AnyQuerySet:
        return self._statement.queryset()


class MarkedRead(Read):
    """Of a queryset that `redis_filter()` has marked."""

    def __init__(self, queryset: Marked, using: str) -> None:
        self.started, self.queryset, self.model = perf_counter(), queryset, queryset.model
        self.using, self.alias = using, mirror_alias(queryset) if router.routers else primary(using)
        if queryset._redis == "required" and not conf.settings().shadow:
            self.required = True
        else:
            self.scope = current_scope()

    def for_signals(self) -> AnyQuerySet:
        return self.queryset

    def _rows(self) -> Marked:
        """The queryset that Django would evaluate."""
        return self.queryset

    def _any_order(self) -> bool:
        return self.queryset._any_order

    def _promised_query(self) -> Query:
        statement = self.statement()
        if self.refusal or statement.single or self._any_order():
            return statement.query
        return sql_ties.with_ties_broken(statement.query, statement.using)

    def _with_ties_ordered(self, statement: Statement) -> Statement:
        if self.refusal and not self._any_order():
            contained(sql_ties.order, "The ties of a read were left to the database.")(
                statement, self.refusal
            )
        return statement


class CompiledRead(MarkedRead, _StatementRead):
    """A `redis_filter()` for which Django has built a `Query`."""

    _ordered = False

    def __init__(self, queryset: Marked, statement: Statement) -> None:
        super().__init__(queryset, statement.using)
        self._statement = statement

    def _parse(self) -> Request:
        self._statement.check_not_empty()
        if not self._statement.single and self.queryset._has_foreign_values():
            raise unsupported("a queryset that builds its values in its own way")
        return self._statement.request(self.queryset._any_order)

    def statement(self) -> Statement:
        if self.refusal and not self._ordered:
            self._ordered, self._statement = True, self._with_ties_ordered(self._statement)
        return self._statement


class LazyRead(MarkedRead):
    """A `redis_filter()` that needs neither a `Query` nor the compiler, as long as the indexes answer."""

    request: Request

    def __init__(self, queryset: Marked, request: Request) -> None:
        super().__init__(queryset, queryset.db)
        self.request, self.shape = request, request.shape

    def _parse(self) -> Request:
        return self.request

    def _evaluate(self, answer: Callable[[Statement], object]) -> object:
        """Have Django make the results, with `answer` in the database's place."""
        rows = self._rows()
        return compilers.offering(self.model, rows.query, answer, rows._iterate_all)

    def statement(self) -> Statement:
        if self._statement is None:
            counting = self.request.shape.returns == "count"
            self._statement = self._with_ties_ordered(
                compilers.statement_of(self._rows()._in_mode(""), counting)
            )
        return self._statement

    def results(self, found: Answer, rows: Sequence[Row]) -> object:
        if found.plan:
            return self.queryset._made_of(rows, found.plan.names, self.using)
        selection = self.statement().selection()
        return self._evaluate(lambda own: own.answer(rows, selection, loaded=False))

    def by_sql(self) -> object:
        return self._evaluate(lambda own: self._with_ties_ordered(own).by_sql())

    def by_sql_with_rows(self) -> tuple[object, Sequence[Row] | None]:
        result, from_sql = super().by_sql_with_rows()
        rows = self.statement().rows_in(result)
        return self.results(Answer("sql", rows), rows) if rows else self._without_rows(), from_sql

    def _without_rows(self) -> object:
        return []


class LazyGet(LazyRead):
    """What `get(**lookups)` reads, without its three clones."""

    def __init__(self, queryset: Marked, request: Request, lookups: dict[str, object]) -> None:
        super().__init__(queryset, request)
        self._lookups = lookups

    def for_signals(self) -> Marked:
        return self.queryset._for_get(self._lookups)

    def _rows(self) -> Marked:
        return self.for_signals().order_by()[: self.request.stop]

    def _any_order(self) -> bool:
        return True


class LazyCount(LazyRead):
    def __init__(self, queryset: Marked, request: Request, by_django: Callable[[], int]) -> None:
        super().__init__(queryset, request)
        self._by_django = by_django

    def _evaluate(self, answer: Callable[[Statement], object]) -> object:
        return compilers.offering(self.model, None, answer, self._by_django)

    def results(self, found: Answer, rows: Sequence[Any]) -> object:
        return int(rows[0][0])

    def _without_rows(self) -> object:
        """Django has found by itself that none can match."""
        return 0
