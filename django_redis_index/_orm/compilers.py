"""The entry of a read: the compiler's `execute_sql()`, subclassed on each connection.

A queryset offers its read, and Django goes its usual way. If the offer is taken up with rows, Django's own
iterables make the results of them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Model
from django.db.models.sql import Query
from django.db.models.sql.constants import MULTI, SINGLE

from django_redis_index._orm import shapes
from django_redis_index._orm.shapes import Loading, Request
from django_redis_index.columns.codecs import ModelField
from django_redis_index.exceptions import unsupported

T = TypeVar("T")
Rows = Sequence[Sequence[Any]]


class Selected(NamedTuple):
    """The columns that Django selects for one model, and for those that `select_related()` adds."""

    model: type[Model]
    link: Any  # the foreign key that leads here
    fields: tuple[ModelField, ...]
    named: bool  # only() has asked for just these
    related: tuple["Selected", ...]
    entries: dict[ModelField, Any]
    info: dict[str, Any]


class Selection(NamedTuple):
    """What Django's iterables read from the compiler."""

    select: list[Any]
    klass_info: dict[str, Any] | None


NO_SELECTION = Selection([], None)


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


def _part(select: list[Any], info: dict[str, Any], mask: dict[ModelField, Any], deferring: bool) -> Selected:
    if info.get("reverse") or info.get("from_parent"):
        raise unsupported("select_related() of a reverse relation")
    entries = {select[at][0].target: select[at] for at in info["select_fields"]}
    related = [
        _part(select, each, mask.get(each["field"], {}), deferring)
        for each in info.get("related_klass_infos", ())
    ]
    named = bool(mask) and not deferring
    return Selected(info["model"], info.get("field"), tuple(entries), named, tuple(related), entries, info)


def selection(root: Selected) -> Selection:
    """For rows that have each model's `fields` in turn, a model's own before those of its related ones."""
    select: list[Any] = []
    return Selection(select, _add_to(select, root))


def _add_to(select: list[Any], part: Selected) -> dict[str, Any]:
    positions = list(range(len(select), len(select) + len(part.fields)))
    select.extend(map(part.entries.get, part.fields))
    related = [_add_to(select, each) for each in part.related]
    return {**part.info, "select_fields": positions, "related_klass_infos": related}


class Statement:
    """A read that has reached the compiler."""

    def __init__(self, compiler: Any, single: bool, execute: Callable[[], object]) -> None:
        self._compiler, self.single, self._execute = compiler, single, execute
        self.query: Query = compiler.query
        self.using: str = compiler.connection.alias

    def request(self, any_order: bool) -> Request:
        request = (
            shapes.single_request(self.query) if self.single else shapes.rows_request(self.query, any_order)
        )
        if request.shape.loading.related:
            selected(request.shape.model, request.shape.loading, self.using)
        return request

    def needs_no_database(self) -> bool:
        """Whether Django knows by itself that no row matches."""
        query = getattr(self.query, "inner_query", self.query)
        if query.__class__ is not Query or not any(_may_be_empty(query.where)):
            return False
        try:
            query.clone().get_compiler(using=self.using).as_sql()
        except EmptyResultSet:
            return True
        return False

    def by_sql(self, instead: Query | None = None) -> object:
        if instead is not None:
            self._compiler.query = instead
        return self._execute()

    def answer(self, rows: Rows, columns: Selection) -> object:
        """What `execute_sql()` returns for these rows, whose values are already loaded."""
        compiler = self._compiler
        compiler.select, compiler.klass_info = columns
        compiler.annotation_col_map, compiler.col_count, compiler.loaded = {}, len(columns.select), True
        return (rows[0] if rows else None) if self.single else [rows]


def _may_be_empty(node: Any) -> Iterator[bool]:
    for child in getattr(node, "children", ()):
        yield from _may_be_empty(child)
    lookup = getattr(node, "lookup_name", "")
    yield type(node).__name__ == "NothingNode" or (
        lookup == "in" and isinstance(node.rhs, list | tuple) and all(each is None for each in node.rhs)
    )


@dataclass(slots=True)
class _Offer:
    model: type[Model]
    query: Query | None  # None: whichever query `count()`, `exists()` or `aggregate()` makes
    answer: Callable[[Statement], object] | None


_offer: ContextVar[_Offer | None] = ContextVar("offer", default=None)


def offering(
    model: type[Model], query: Query | None, answer: Callable[[Statement], object], read: Callable[[], T]
) -> T:
    """Run `read`, and let `answer` stand in for the one statement that it is about."""
    offer = _Offer(model, query, answer)
    token = _offer.set(offer)
    try:
        return read()
    finally:
        offer.answer = None  # also for any context that has copied it
        _offer.reset(token)


@cache
def _subclass(base: Any) -> type:
    class Compiler(base):
        loaded = False

        def execute_sql(self, result_type: str = MULTI, *args: Any, **kwargs: Any) -> object:
            offer = _offer.get()
            if offer and (answer := offer.answer):
                single = result_type == SINGLE and offer.query is None and self.query.model is offer.model
                if single or (result_type == MULTI and self.query is offer.query):
                    offer.answer = None
                    return answer(
                        Statement(self, single, partial(super().execute_sql, result_type, *args, **kwargs))
                    )
            return super().execute_sql(result_type, *args, **kwargs)

        def get_converters(self, expressions: object) -> object:
            return {} if self.loaded else super().get_converters(expressions)

    Compiler.__name__ = Compiler.__qualname__ = base.__name__
    return Compiler


def hook(connection: BaseDatabaseWrapper) -> BaseDatabaseWrapper:
    ops: Any = connection.ops
    if getattr(ops.compiler, "__module__", None) != __name__:
        usual = ops.compiler

        def compiler(name: str) -> object:
            # Only while there is an offer, so that every other read has the backend's own class.
            offered = _offer.get() is not None and name in ("SQLCompiler", "SQLAggregateCompiler")
            return _subclass(usual(name)) if offered else usual(name)

        ops.compiler = compiler
    return connection


def hook_every_connection() -> None:
    """`connection_created` comes too late: an async request's first read opens none."""
    handler: Any = connections
    create = handler.create_connection
    handler.create_connection = lambda alias: hook(create(alias))
    for connection in connections.all(initialized_only=True):
        hook(connection)
