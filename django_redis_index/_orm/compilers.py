"""The entry of a read: the compiler's `execute_sql()`, subclassed on each connection.

A queryset offers its read, and Django goes its usual way. If the offer is taken up with rows, Django's own
iterables make the results of them.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import chain, islice
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model, QuerySet
from django.db.models.sql import Query
from django.db.models.sql.constants import GET_ITERATOR_CHUNK_SIZE, MULTI, SINGLE

from django_redis_index import _context
from django_redis_index._orm import inserting, missing_rows, reading, stock
from django_redis_index._orm.connections import statements_sent
from django_redis_index._orm.selects import Select
from django_redis_index._orm.shapes import Hop, Loading, Request
from django_redis_index._orm.sql_queries import may_be_empty
from django_redis_index.columns.codecs import ModelField
from django_redis_index.exceptions import unsupported

T = TypeVar("T")
Rows = Sequence[Sequence[object]]


class Selected(NamedTuple):
    """The columns that Django selects for one model, and for those that `select_related()` adds."""

    model: type[Model]
    hop: Hop | None  # that leads here
    fields: tuple[ModelField, ...]
    named: bool  # only() has asked for just these
    related: tuple["Selected", ...]
    entries: dict[ModelField, Any]
    info: dict[str, object]


class Selection(NamedTuple):
    """What Django's iterables read from the compiler."""

    select: list[object]
    klass_info: dict[str, object] | None
    annotations: dict[str, int]


NO_SELECTION = Selection([], None, {})


@lru_cache(maxsize=1024)
def selected(model: type[Model], loading: Loading, alias: str) -> Selected:
    """Raises what Django would for a wrong name. It asks no database."""
    query: Any = Query(model)
    query.deferred_loading = (loading.names, loading.deferring)
    if isinstance(loading.related, bool):
        query.select_related = loading.related
    else:
        query.add_select_related(loading.related)
    compiler = query.get_compiler(using=alias)
    compiler.setup_query()
    return _part(compiler.select, compiler.klass_info, query.get_select_mask(), loading.deferring)


def _part(
    select: list[object], info: dict[str, Any], mask: dict[ModelField, Any], deferring: bool
) -> Selected:
    if info.get("from_parent"):
        raise unsupported("select_related() of a child model")
    link, hop = info.get("field"), None
    if link and not (link.concrete and link.db_constraint):
        raise unsupported(f"select_related({link.name!r}), whose row may be missing")
    if link and not stock.joins_as_usual(link):
        raise unsupported(f"select_related({link.name!r}), whose join has a condition of its own")
    if link:
        hop = Hop(link.target_field, link, False) if info["reverse"] else Hop(link, link.target_field, False)
    entries = {select[at][0].target: select[at] for at in info["select_fields"]}
    related = [
        _part(
            select,
            each,
            mask.get(each["field"].remote_field if each["reverse"] else each["field"], {}),
            deferring,
        )
        for each in info.get("related_klass_infos", ())
    ]
    named = bool(mask) and not deferring
    return Selected(info["model"], hop, tuple(entries), named, tuple(related), entries, info)


def selection(root: Selected, annotations: Sequence[str]) -> Selection:
    """For rows that have each model's `fields` in turn, its own before its related ones', then these."""
    select: list[Any] = []
    info = _add_to(select, root)
    return Selection(select, info, {name: at for at, name in enumerate(annotations, len(select))})


def _add_to(select: list[Any], part: Selected) -> dict[str, Any]:
    positions = list(range(len(select), len(select) + len(part.fields)))
    select.extend(map(part.entries.get, part.fields))
    related = [_add_to(select, each) for each in part.related]
    return {**part.info, "select_fields": positions, "related_klass_infos": related}


class Statement:
    """A read that has reached the compiler."""

    #: The versions that the replica which it is about to ask was found to have. Empty if it lags.
    level_with: Sequence[bytes] | None = None
    #: What `compiled()` has taken. Django would have needed that time too.
    seconds_compiling = 0.0
    #: False once it has been answered without the database, as by django-cachalot. Those rows may be stale.
    was_sent = True

    def __init__(
        self, compiler: Any, single: bool, execute: Callable[[], object], chunk_size: int, caller: FrameType
    ) -> None:
        self.caller = caller
        #: Not 0 while its rows may be too many to hold, as those of `iterator()` may.
        self.chunk_size = chunk_size
        #: How it is sent, if not in the usual way. A cursor on the server may get another plan and order.
        self.form = "iterator" if chunk_size else ""
        self.model: type[Model] | None = compiler.query.model
        self._compiler, self.single, self._execute = compiler, single, execute
        self.query: Query = compiler.query
        self.using: str = compiler.connection.alias
        self._compiled: object = None

    def request(self, any_order: bool = False, *, plain: bool = False) -> Request:
        """`plain`: nobody has asked for Redis, so ties are for the database to break."""
        if not stock.compiles_as_usual(type(self._compiler)):
            raise unsupported("a query that another package compiles")
        query = self.query
        request = (
            reading.single_request(query) if self.single else reading.rows_request(query, any_order, plain)
        )
        if request.shape.loading.related:
            selected(request.shape.model, request.shape.loading, self.using)
        return request

    def check_not_empty(self) -> None:
        """Raises EmptyResultSet if Django knows by itself that no row matches."""
        query = getattr(self.query, "inner_query", self.query)
        if query.__class__ is Query and may_be_empty(query.where):
            query.clone().get_compiler(using=self.using).as_sql()

    def lacks_a_target(self, rows: Rows) -> bool:
        """Whether these rows lack one that the query names by a key, and that a foreign key may point to."""
        return not self.single and missing_rows.lacks_a_target(self.query, len(rows))

    def replace(self, query: Query) -> None:
        self.query = self._compiler.query = query
        self._compiled = None

    def compiled(self) -> tuple[str, Sequence[object]]:
        """The SQL and its parameters. Raises EmptyResultSet if no row can match."""
        if not self._compiled:
            started = perf_counter()
            self._compiled = self._compiler.as_sql()
            self.seconds_compiling = perf_counter() - started
        return self._compiled  # type: ignore[return-value]

    def select(self, query: Query | None = None) -> tuple[Select | None, str, Sequence[object]]:
        """What is known of its SELECT, with the SQL and the parameters. `query` stands in for its own."""
        if query is not None:
            return Select.anew(query, self.using, self._compiler.elide_empty)
        compiled = self.compiled()
        return Select(self._compiler), *compiled

    def text(self) -> str:
        """For people to read."""
        sql, params = self.query.clone().get_compiler(using=self.using).as_sql()
        return str(sql % tuple(params))

    def queryset(self) -> "QuerySet[Any]":
        """The rows that it is about."""
        query = getattr(self.query, "inner_query", self.query).clone()
        if self.single:
            query.default_cols, query.select = True, ()
            query.set_annotation_mask(())
        return QuerySet(query.model, query, self.using)

    def selection(self) -> Selection:
        """That of Django's own SQL."""
        compiler = self._compiler
        if compiler.select is None:
            compiler.setup_query()
        return Selection(compiler.select, compiler.klass_info, compiler.annotation_col_map)

    def by_sql(self) -> object:
        """What `execute_sql()` returns."""
        recording = _context.current().recording
        return recording.run(self) if recording else self.execute()

    def execute(self) -> object:
        if self._compiled:  # on the instance, so that no subclass adds its part a second time
            self._compiler.as_sql = lambda *args, **kwargs: self._compiled
        before = statements_sent(self._compiler.connection)
        try:
            result: Any = self._execute()
        finally:
            vars(self._compiler).pop("as_sql", None)
        self.was_sent = before is None or before != statements_sent(self._compiler.connection)
        return self._read_if_short(iter(result)) if self.chunk_size else result

    def _read_if_short(self, chunks: Iterator[Rows]) -> Iterable[Rows]:
        """An answer that does not fill one chunk is in memory anyway."""
        read = list(islice(chunks, 1))
        if read and len(read[0]) >= self.chunk_size:
            return chain(read, chunks)
        self.chunk_size = 0
        return [*read, *chunks]

    def rows_in(self, result: Any) -> list[tuple[object, ...]]:
        """As the driver gives them. Unless there is a `chunk_size`, this leaves the result as it is."""
        return [
            tuple(row) for chunk in ([[result] if result else []] if self.single else result) for row in chunk
        ]

    def answer(self, rows: Rows, columns: Selection, *, loaded: bool) -> object:
        """What `execute_sql()` returns for these rows. Unless they are `loaded`, Django converts them."""
        compiler = self._compiler
        compiler.select, compiler.klass_info, compiler.annotation_col_map = columns
        compiler.col_count, compiler.loaded = len(columns.select), loaded
        return (rows[0] if rows else None) if self.single else [rows]


@dataclass(slots=True)
class Offer:
    model: type[Model]
    query: Query | None  # None: whichever query `count()`, `exists()` or `aggregate()` makes
    answer: Callable[[Statement], object] | None


def offering(
    model: type[Model], query: Query | None, answer: Callable[[Statement], object], read: Callable[[], T]
) -> T:
    """Run `read`, and let `answer` stand in for the one statement that it is about."""
    offer = Offer(model, query, answer)
    try:
        with _context.Override(offer=offer):
            return read()
    finally:
        offer.answer = None  # also for any context that has copied it


class _Captured(BaseException):
    def __init__(self, statement: Statement) -> None:
        self.statement = statement


def _capture(statement: Statement) -> None:
    raise _Captured(statement)


def statement_of(plain: Any, counting: bool) -> Statement:
    """What a queryset's rows or its count come to, without running them."""
    try:
        offering(
            plain.model,
            None if counting else plain.query,
            _capture,
            plain.count if counting else plain._iterate_all,
        )
    except _Captured as captured:
        return captured.statement
    raise unsupported("a queryset that reads in its own way")


def _chunk_size(
    chunked_fetch: object = False, chunk_size: Any = GET_ITERATOR_CHUNK_SIZE, *args: object, **kwargs: object
) -> int:
    return chunk_size if chunked_fetch else 0


class _Ours:
    loaded = False


def is_ours(compiler: object) -> bool:
    """Whether it has offered its read already."""
    return isinstance(compiler, _Ours)


@cache
def _subclass(base: Any) -> type:
    class Compiler(base, _Ours):
        def execute_sql(self, result_type: str = MULTI, *args: Any, **kwargs: object) -> object:
            # Only Django's own callers are known to convert the rows with this compiler.
            caller = sys._getframe(1)
            by_django = caller.f_globals.get("__name__", "").startswith("django.db.models.")
            context = _context.current()
            offer, answer = context.offer, context.scope_handler if by_django else None
            if offer and offer.answer:
                single = result_type == SINGLE and offer.query is None and self.query.model is offer.model
                if single or (result_type == MULTI and self.query is offer.query):
                    answer, offer.answer = offer.answer, None
            if answer is None and context.recording:
                answer = Statement.by_sql
            execute = partial(super().execute_sql, result_type, *args, **kwargs)
            if answer is None or result_type not in (MULTI, SINGLE):
                return execute()
            size = _chunk_size(*args, **kwargs) if (args or kwargs) and result_type == MULTI else 0
            return answer(Statement(self, result_type == SINGLE, execute, size, caller))

        def get_converters(self, expressions: object) -> object:
            return {} if self.loaded else super().get_converters(expressions)

        def has_composite_fields(self, expressions: object) -> object:
            # The indexes give an instance's columns one by one. Django would look at each of them.
            return not (self.loaded and self.klass_info) and super().has_composite_fields(expressions)

    Compiler.__name__ = Compiler.__qualname__ = base.__name__
    return Compiler


def hook(connection: BaseDatabaseWrapper, run_insert: inserting.Runner) -> BaseDatabaseWrapper:
    ops: Any = connection.ops
    if getattr(ops.compiler, "__module__", None) != __name__:
        usual = ops.compiler

        def compiler(name: str) -> object:
            if name in ("SQLInsertCompiler", "SQLUpdateCompiler"):
                return inserting.subclass(usual(name), name, run_insert)
            # Only while we have a use for it, so that every other read has the backend's own class.
            context = _context.current()
            offered = (context.offer or context.scope_handler or context.recording) and name in (
                "SQLCompiler",
                "SQLAggregateCompiler",
            )
            return _subclass(usual(name)) if offered else usual(name)

        ops.compiler = compiler
    return connection


def hook_every_connection(run_insert: inserting.Runner) -> None:
    """`connection_created` comes too late: an async request's first read opens none."""
    handler: Any = connections
    create = handler.create_connection
    handler.create_connection = lambda alias: hook(create(alias), run_insert)
    for connection in connections.all(initialized_only=True):
        hook(connection, run_insert)
