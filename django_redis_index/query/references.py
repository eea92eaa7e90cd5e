"""SQL's side of a comparison: how to ask it, how its rows line up with ours, and what it leaves open."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from django.db import connections, transaction
from django.db.models.sql import Query

from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.cursors import column_names
from django_redis_index._orm.selects import Select
from django_redis_index._process import owned
from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.columns.column import Row
from django_redis_index.columns.dialect import plain_name
from django_redis_index.database.connection import Database
from django_redis_index.database.vendors import database_of
from django_redis_index.query.cacheable import CacheableQuery
from django_redis_index.query.judging import Leeway
from django_redis_index.query.planning.plan import Count, Plan
from django_redis_index.query.planning.planner import MAX_PLANS
from django_redis_index.sync.mirror import Mirror


def aside(using: str) -> AbstractContextManager[object]:
    """For a statement that the application has not sent. Its failure must not end their transaction."""
    is_alone = connections[using].get_autocommit()
    Database.statements[0] += 1 if is_alone else 3  # with its savepoint
    return nullcontext() if is_alone else transaction.atomic(using)


def fetch(using: str, sql: str, params: object, *, single: bool, named: bool, width: int | None) -> list[Row]:
    """The rows as Django would get them. With `named`, the first has the names of the columns."""
    with aside(using), connections[using].cursor() as cursor:
        cursor.execute(sql, params)  # type: ignore[arg-type]
        rows = cursor.fetchmany(1) if single else cursor.fetchall()
        rows = [column_names(cursor), *rows] if named else rows
    return [row[:width] for row in rows]


class Reference(ABC):
    @abstractmethod
    def sql(self) -> str:
        """It may hold values, but not its parameters."""

    @abstractmethod
    def ask(self, *, on_primary: bool) -> Sequence[Row]:
        """Send its SQL, where Django would or else to the database that the mirrors follow."""

    def like_ours(self, rows: Sequence[Row]) -> Sequence[Row]:
        """SQL's rows, with the columns and the conversions that ours have."""
        return rows

    def names(self) -> Sequence[str]:
        """Those of our columns, as far as they are known."""
        return ()

    @abstractmethod
    def leeway(self) -> Leeway: ...

    def is_current(self) -> bool:
        """Whether nothing has changed that our answer may lag behind, and that no version would show."""
        return True


class _OfStatement(Reference):
    def __init__(
        self, statement: Statement, alias: str, mirrors: Sequence[Mirror], query: Query | None = None
    ) -> None:
        self._statement, self._alias, self._mirrors = statement, alias, mirrors
        self._select, self._sql, self._params = statement.select(query)

    def sql(self) -> str:
        return self._sql

    def ask(self, *, on_primary: bool) -> Sequence[Row]:
        statement, width = self._statement, self._select.width if self._select else None
        using, named = self._alias if on_primary else statement.using, statement.form == "named"
        return fetch(using, self._sql, self._params, single=statement.single, named=named, width=width)

    def names(self) -> Sequence[str]:
        return self._select.names() if self._select else ()

    def _by_its_select(self, select: Select) -> Leeway:
        query = select.query
        if self._statement.single:  # `exists()` may take any one of its rows
            return Leeway(limit=1 if query.is_sliced else None)
        order, identity = select.order(), select.identity()
        return Leeway(
            order.columns,
            order.hides_keys,
            order.is_total,
            skips=bool(query.low_mark),
            limit=None if query.high_mark is None else query.high_mark - query.low_mark,
            identity=identity.key,
            fixed=identity.own,
            exact=[at for at, field in select.fields().items() if self._has_exact_texts(field)],
        )

    def _has_exact_texts(self, field: ModelField) -> bool:
        """MySQL may pad even a binary text, and sorts by its start."""
        layouts = [each.layout for each in self._mirrors if each.layout.dialect.vendor != "mysql"]
        codecs = [each.by_field[field].codec for each in layouts if field in each.by_field]
        return any(each.kind == "text" and each.equal for each in codecs)


class OfEarlierAnswer(_OfStatement):
    """For rows that SQL itself gave before. It may have changed its mind about anything that is open."""

    def __init__(self, statement: Statement, alias: str, cacheable: CacheableQuery) -> None:
        super().__init__(statement, alias, cacheable.mirrors)
        self._cacheable = cacheable

    def leeway(self) -> Leeway:
        left_open = self._cacheable.parsed.leaves_open
        if self._select is None:  # we know neither its order nor what its groups may select
            return Leeway(hides_keys=True, is_boundless=bool(left_open))
        chooses = "choice" in left_open or ("merging" in left_open and self._select.uses_an_extreme_text())
        return self._by_its_select(self._select)._replace(
            rounded=self._select.computed() if "adding" in left_open else (),
            merges=bool(left_open & {"merging", "adding"}),
            is_boundless=chooses or ("adding" in left_open and self._has_floats()),
        )

    def _has_floats(self) -> bool:
        """A sum of those may come out as anything, and may then be rounded, cast or compared."""
        parsed, layouts = self._cacheable.parsed, [each.layout for each in self._mirrors]
        kinds = ("float", "decimal") if layouts[0].dialect.vendor == "sqlite" else ("float",)
        fields = (field for each in layouts for field in each.declaration.model._meta.concrete_fields)
        names = {plain_name(each.column) for each in fields if kind_of(each) in (*kinds, "json", None)}
        return (
            not parsed.compared.isdisjoint(["*", *names])
            or any(each.startswith(("::float", "::double", "::real")) for each in parsed.calls)
            or any(isinstance(each, float) for each in self._params or ())
        )

    def is_current(self) -> bool:
        database = database_of(connections[self._alias])
        return all(database.view(name) == view for name, view in self._cacheable.views.items())


class _Alignment(NamedTuple):
    places: list[int]  # of our columns, among SQL's
    converted: list[int]


_alignments: dict[Hashable, _Alignment] = owned({})


class OfPlan(_OfStatement):
    """For the rows of the indexes.

    A `redis_filter()` gives its `query`, with the ties broken. It may leave columns out. A plain queryset's
    slice must hold the very rows that SQL's does.
    """

    def __init__(self, statement: Statement, alias: str, plan: Plan, query: Query | None) -> None:
        super().__init__(statement, alias, plan.mirrors, query)
        assert self._select
        self._plan, self._is_plain, self._columns = plan, query is None, self._select
        key = plan.root, self._is_plain, self._columns.size
        if (found := _alignments.get(key)) is None:
            if len(_alignments) >= MAX_PLANS:
                _alignments.clear()
            found = _alignments[key] = self._alignment()
        self._places, self._converted = found

    def _alignment(self) -> _Alignment:
        plan, places = self._plan, list(range(self._columns.size))
        if plan.selection.klass_info:
            own = self._columns.places_of(*plan.selection)  # type: ignore[arg-type]
            places = own + sorted({*places} - {*own}) * self._is_plain
        return _Alignment(places, self._columns.converted(by_fields=plan.loader is None))

    def like_ours(self, rows: Sequence[Row]) -> Sequence[Row]:
        if isinstance(self._plan.root, Count) and self._plan.root.any:
            return [(1,)] * len(rows)  # `exists()` selects whole rows if they must be distinct
        loaded = self._columns.loaded(rows, self._converted, by_fields=self._plan.loader is None)
        return [[row[at] for at in self._places] for row in loaded]

    def names(self) -> Sequence[str]:
        return list(map(self._columns.names().__getitem__, self._places))

    def leeway(self) -> Leeway:
        def ours(columns: Iterable[int]) -> list[int]:
            return [self._places.index(at) for at in columns if at in self._places]

        found = self._by_its_select(self._columns)
        found = found._replace(
            keys=ours(found.keys),
            identity=ours(found.identity),
            fixed=ours(found.fixed),
            exact=ours(found.exact),
            rounded=ours(self._columns.computed()),
        )
        return found._replace(skips=False, limit=None) if self._is_plain else found
