"""The entry of the reads that pass no compiler of ours: `raw()`, and a package's own compiler.

Django's code sends their SQL to a cursor. For those callers alone, the cursor offers the read, and then
gives out the rows that it has got.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from types import FrameType
from typing import Any

from django.db.backends.utils import CursorWrapper
from django.db.models import QuerySet

from django_redis_index import _context
from django_redis_index._orm import missing_rows
from django_redis_index._orm.compilers import NO_SELECTION, Rows, Selection, Statement, is_ours
from django_redis_index._orm.frames import place_of
from django_redis_index._orm.shapes import Request
from django_redis_index.exceptions import unsupported

_COMPILER, _RAW = (
    ("django.db.models.sql.compiler", "execute_sql"),
    ("django.db.models.sql.query", "_execute_query"),
)
_MAKE_CURSORS = ("cursor", "_cursor", "chunked_cursor", "_prepare_cursor", "prepare_cursor", "inner")
_QUERY = re.compile(r"[(\s]*(SELECT|WITH)\b", re.IGNORECASE)
#: More rows than any cache keeps.
_CHUNK = 5001


class _CursorStatement(Statement):
    """Its rows are the cursor's, so they have the columns that Django selects only to order by."""

    def __init__(self, cursor: Any, sql: str, params: Any, caller: FrameType, chunk_size: int) -> None:
        self.caller, self.using, self.single, self.chunk_size = caller, cursor.db.alias, False, chunk_size
        self._cursor, self._compiled = cursor, (sql, params)

    def request(self, any_order: bool = False, *, plain: bool = False) -> Request:
        raise unsupported("a query that another package compiles")

    def check_not_empty(self) -> None:
        pass

    def text(self) -> str:
        sql, params = self.compiled()
        return sql if params is None else sql % (params if isinstance(params, dict) else tuple(params))

    def select(self, query: object = None) -> tuple[None, str, Sequence[object]]:
        return None, *self.compiled()

    def selection(self) -> Selection:
        return NO_SELECTION

    def execute(self) -> object:
        cursor = self._cursor
        cursor.execute(*self.compiled())
        fetch = partial(cursor.db.wrap_database_errors(cursor.cursor.fetchmany), self.chunk_size)
        return self._read_if_short(iter(lambda: list(fetch()), []) if self._gives_rows() else iter(()))

    def _gives_rows(self) -> bool:
        """A cursor on the server is described only after its first fetch."""
        return True

    def answer(self, rows: Rows, columns: Selection, *, loaded: bool) -> object:
        return [rows]

    def cursor_for(self, chunks: Any) -> "_Rows":
        return _Rows(self._cursor, chain.from_iterable(chunks))


class _CompiledElsewhere(_CursorStatement):
    def __init__(self, cursor: Any, sql: str, params: Any, caller: FrameType) -> None:
        given = caller.f_locals
        super().__init__(
            cursor, sql, params, caller, given["chunk_size"] if given["chunked_fetch"] else _CHUNK
        )
        self.query, self._is_single = given["self"].query, given["result_type"] == "single"
        self.model, self.form = self.query.model, "cursor" + ", iterator" * given["chunked_fetch"]

    def lacks_a_target(self, rows: Rows) -> bool:
        return not self._is_single and missing_rows.lacks_a_target(self.query, len(rows))


class _Raw(_CursorStatement):
    """Its first row has the names of the columns."""

    _is_described = True

    def __init__(self, cursor: Any, sql: str, params: Any, caller: FrameType, queryset: Any) -> None:
        super().__init__(cursor, sql, params, caller, _CHUNK)
        self._queryset, self.model, self.form = queryset, queryset.model, "named"

    def request(self, any_order: bool = False, *, plain: bool = False) -> Request:
        raise unsupported("raw() from the indexes")

    def lacks_a_target(self, rows: Rows) -> bool:
        return False

    def queryset(self) -> "QuerySet[Any]":
        return self._queryset  # type: ignore[no-any-return]

    def _gives_rows(self) -> bool:
        self._is_described = self._cursor.description is not None
        return self._is_described

    def execute(self) -> object:
        chunks: Any = super().execute()
        names = [[column_names(self._cursor)]]
        return chain(names, chunks) if self.chunk_size else names + chunks

    def cursor_for(self, chunks: Any) -> "_Rows":
        rows = chain.from_iterable(chunks)
        found = _Rows(self._cursor, rows)
        columns = [(name, *[None] * 6) for name in next(rows)]
        found.description = columns if self._is_described else None
        return found


def column_names(cursor: Any) -> tuple[str, ...]:
    return tuple([each[0] for each in cursor.description or ()])


class _Rows:
    """Stands in for the driver's cursor."""

    description: object

    def __init__(self, cursor: Any, rows: Iterator[Sequence[object]]) -> None:
        self._driver, self._rows = cursor.cursor, rows
        self._none = cursor.db.features.empty_fetchmany_value

    def __getattr__(self, name: str) -> object:
        return getattr(self._driver, name)

    def __iter__(self) -> Iterator[Sequence[object]]:
        return self._rows

    def fetchone(self) -> object:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> object:
        return list(islice(self._rows, size)) or self._none

    def fetchall(self) -> object:
        return list(self._rows)


def _statement(cursor: Any, sql: str, params: Any, caller: FrameType) -> _CursorStatement | None:
    if not (isinstance(sql, str) and _QUERY.match(sql)):
        return None
    if place_of(caller) == _COMPILER:
        reads = caller.f_locals["result_type"] in ("multi", "single")
        return _CompiledElsewhere(cursor, sql, params, caller) if reads else None
    # The `RawQuery` has no model. The iterable that goes through it has the queryset.
    iterating = caller.f_back and caller.f_back.f_back
    queryset = getattr(iterating.f_locals.get("self"), "queryset", None) if iterating else None
    is_its_own = place_of(caller) == _RAW and getattr(queryset, "query", None) is caller.f_locals["self"]
    return _Raw(cursor, sql, params, caller, queryset) if is_its_own else None


def _offer(cursor: Any, sql: str, params: Any = None) -> object:
    del cursor.execute
    if (statement := _statement(cursor, sql, params, sys._getframe(1))) is None:
        return cursor.execute(sql, params)
    answer: Callable[[Statement], object] = _context.current().scope_handler or Statement.by_sql
    cursor.cursor = statement.cursor_for(answer(statement))
    return None


@cache
def _offering_class(base: Any) -> type:
    class Offering(base):
        def __init__(self, *args: object) -> None:
            super().__init__(*args)
            self.execute = partial(_offer, self)

    return Offering


def _offering(cursor: Any) -> object:
    """The offer goes with the cursor's class, because django-debug-toolbar makes a new cursor from that."""
    if type(cursor).__init__ is CursorWrapper.__init__:
        return _offering_class(cursor.__class__)(cursor.cursor, cursor.db)
    cursor.execute = partial(_offer, cursor)
    return cursor


def hook(connection: Any) -> None:
    prepare = connection._prepare_cursor

    def prepare_cursor(driver: object) -> object:
        cursor, context = prepare(driver), _context.current()
        if context.scope_handler or context.recording:
            caller: Any = sys._getframe(1)
            while caller.f_back and caller.f_code.co_name in _MAKE_CURSORS:
                caller = caller.f_back
            place = place_of(caller)
            if place == _RAW or (place == _COMPILER and not is_ours(caller.f_locals["self"])):
                return _offering(cursor)
        return cursor

    connection._prepare_cursor = prepare_cursor
