"""Reads a mirror's rows from the database, in their stored form."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import timedelta
from math import inf
from typing import Any, NamedTuple

from django.db.models import F, Func, QuerySet
from django.db.models.functions import Upper

from django_redis_index._orm import sql_queries
from django_redis_index.columns.codecs import value_field
from django_redis_index.columns.column import Column, Row
from django_redis_index.columns.folding import WEIGHED_SQL
from django_redis_index.database.connection import Database
from django_redis_index.database.key_matching import Match, any_of, in_unique_column, listed
from django_redis_index.database.site import Site
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.layout import Key, Layout


class UniqueValue(NamedTuple):
    """A unique key, and a row's stored values in it."""

    key: tuple[Column, ...]
    values: Key


def param(database: Database, column: Column, value: Any) -> Any:
    """A stored value as the driver takes it."""
    connection = database.connection
    if column.codec.kind == "duration" and not connection.features.has_native_duration_field:
        return value // timedelta(microseconds=1)
    if column.codec.kind == "time":
        return connection.ops.adapt_timefield_value(value)
    return column.codec.param(value)


class Table:
    def __init__(self, layout: Layout, site: Site, database: Database) -> None:
        self.layout, self.site = layout, site
        declaration = layout.declaration
        rows: QuerySet[Any] = QuerySet(declaration.model).order_by()
        if declaration.condition:
            rows = rows.filter(declaration.condition)
        self.columns = [each for each in layout.columns if not each.many]
        selected = list(map(self._selected, self.columns))
        self.select = self._compile(database, rows.values_list(*selected))
        self.select_keys = self._compile(database, rows.values_list(*(column.name for column in layout.pk)))
        self.glue = " AND " if " WHERE " in self.select_keys[0] else " WHERE "
        table = self._name(declaration.model._meta.db_table)
        self.key = ", ".join(f"{table}.{database.quote(column.field.column)}" for column in layout.pk)
        self.marks = ", ".join(["%s"] * len(layout.pk))
        # As arrays, many-to-many links come with their row and save a round trip.
        kinds = {column.codec.kind for column in layout.many.values()}
        self._inline = database.has_arrays and kinds <= {"integer", "uuid"}
        arrays = [
            f", ARRAY({self._links(database, keys, keys[1:])} = {self.key})"
            for keys in (layout.many if self._inline else ())
        ]
        self._checked = [
            each for each in layout.own if each.codec.kind in database.well_formed and not declaration.group
        ]
        arrays += [f", {self._first_malformed(database)}"] * bool(self._checked)
        self._whole = self.select[0].replace(f" FROM {table}", f"{''.join(arrays)} FROM {table}", 1)
        models = [declaration.model, *declaration.model._meta.get_parent_list()]
        #: As in a partitioned table, whose real key has a further column.
        self._may_repeat = not all(layout.dialect.is_unique(*each._meta.pk_fields) for each in models)
        self._one = f"{self._whole}{self.glue}({self.key}) = ({self.marks})"

    def _selected(self, column: Column) -> Func | str:
        if column.upper:
            return Upper(column.field.attname)
        if column.folded:
            return Func(F(column.field.attname), template=WEIGHED_SQL)
        if column.codec.stand_in is None or self.layout.declaration.group:
            return column.name
        stand_in = f"interval '{column.codec.stand_in.days} days'"
        template = (
            f"CASE WHEN date_part('year', %(expressions)s) <> 0 THEN {stand_in} ELSE %(expressions)s END"
        )
        return Func(F(column.name), template=template)

    def _first_malformed(self, database: Database) -> str:
        """SQL for that column's place among those that are checked."""
        cases = []
        for at, column in enumerate(self._checked):
            name = f"{self._name(column.field.model._meta.db_table)}.{database.quote(column.field.column)}"
            test = database.well_formed[column.codec.kind].format(name)
            cases.append(f"WHEN {name} IS NOT NULL AND NOT ({test}) THEN {at}")
        return f"CASE {' '.join(cases)} END"

    def _well_formed(self, found: list[Row]) -> list[Row]:
        """The rows without the outcome of that check."""
        for row in found:
            if row[-1] is not None:
                pk = ", ".join(repr(row[each.position]) for each in self.layout.pk)
                raise self.layout.misfit(
                    self._checked[row[-1]], f"(it is not in Django's format), in the row {pk}"
                )
        return [row[:-1] for row in found]

    def _links(self, database: Database, keys: tuple[Any, Any], wanted: Sequence[Any]) -> str:
        """A SELECT on a through table, up to the comparison of its column for our pk."""
        ours, theirs = (f"link.{database.quote(key.column)}" for key in keys)
        columns = ", ".join(f"link.{database.quote(key.column)}" for key in wanted)
        through = self._name(keys[0].model._meta.db_table)
        return f"SELECT {columns} FROM {through} link WHERE {theirs} IS NOT NULL AND {ours}"

    def _name(self, table: str) -> str:
        return self.site.tables[table].replace("%", "%%")

    def _compile(self, database: Database, rows: QuerySet[Any, Any]) -> tuple[str, tuple[Any, ...]]:
        # Qualified, because the search path may have moved to another tenant by the time we sync.
        sql, params = sql_queries.select_sql(rows, database.connection)
        names = {
            database.quote(each.table): self._name(each.table) for each in self.layout.declaration.sources
        }
        pattern = f"(?<= FROM | JOIN )({'|'.join(map(re.escape, names))})(?= |$)"
        return re.sub(pattern, lambda match: names[match[0]], sql), params

    def _params(self, pks: Sequence[Key]) -> list[Any]:
        return [
            column.codec.param(value) for pk in pks for column, value in zip(self.layout.pk, pk, strict=True)
        ]

    def _has_pk(self, database: Database, pks: Sequence[Key]) -> Match:
        return self._match(database, self.key, self.layout.pk, self._params(pks))

    def _match(self, database: Database, names: str, key: Sequence[Column], params: list[Any]) -> Match:
        dialect, first = self.layout.dialect, key[0]
        kind = first.codec.kind
        if len(key) == 1 and dialect.is_unique(first.field) and kind in dialect.facts(first.field).kinds:
            return in_unique_column(database, names, kind, params)
        return listed(names, len(key), params)

    def fetch(self, database: Database, pks: Sequence[Key]) -> list[Row]:
        """The rows that exist and meet the condition."""
        if len(pks) == 1:
            return self._stored(database, database.lookup(self._one, [*self.select[1], *self._params(pks)]))
        return self.holding(database, (), pks) if pks else []

    def holding(
        self, database: Database, values: Collection[UniqueValue], pks: Sequence[Key] = ()
    ) -> list[Row]:
        """The rows that have one of these unique values or pks, in one snapshot."""
        by_key = defaultdict(list)
        for key, value in values:
            by_key[key].append(value)
        matches = [self._has_pk(database, pks)] if pks else []
        for key, wanted in by_key.items():
            names = (
                self._searched(database, *pair) for pair in zip(key, zip(*wanted, strict=True), strict=True)
            )
            params = [param(database, *pair) for value in wanted for pair in zip(key, value, strict=True)]
            matches.append(self._match(database, ", ".join(names), key, params))
        match = any_of(matches)
        return self._read(database, self.glue + match.sql, match.params)

    def _searched(self, database: Database, column: Column, values: Sequence[Any]) -> str:
        name = f"{self._name(column.field.model._meta.db_table)}.{database.quote(column.field.column)}"
        # Folding can lengthen a text, as "ß" to "ss", and MySQL's index finds none that is past its width.
        if column.folded and max(map(len, values)) > (value_field(column.field).max_length or inf):
            return f"CONCAT({name})"
        return name

    def page(self, database: Database, after: Key | None, size: int) -> list[Row]:
        where = f"{self.glue}({self.key}) > ({self.marks})" if after else ""
        limit = size + self._may_repeat  # or the next page would begin after a repeated pk
        params = self._params([after] if after else [])
        return self._read(database, f"{where} ORDER BY {self.key} LIMIT {limit}", params)[:size]

    def existing(self, database: Database, pks: Sequence[Key]) -> list[Row]:
        """Those of the pks that `fetch` would find."""
        (sql, params), match = self.select_keys, self._has_pk(database, pks)
        found = database.execute(sql + self.glue + match.sql, [*params, *match.params]) if pks else []
        return self.layout.from_driver(self.layout.pk, found)

    def count(self, database: Database, limit: int | None = None) -> int:
        sql, params = self.select_keys
        bound = "" if limit is None else f" LIMIT {limit}"
        return int(database.execute(f"SELECT count(*), %s FROM ({sql}{bound}) counted", [0, *params])[0][0])

    def _read(self, database: Database, rest: str, params: Sequence[object]) -> list[Row]:
        found = database.execute(self._whole + rest, [*self.select[1], *params])
        return self._stored(database, found)

    def _stored(self, database: Database, found: list[Row]) -> list[Row]:
        rows = self._with_links(database, self._well_formed(found) if self._checked else found)
        if self._may_repeat:
            for pk, times in Counter(map(self.layout.pk_of, rows)).most_common(1):
                if times > 1:
                    raise RedisIndexError(
                        f"{times} rows of {self.layout.declaration.label} have the primary key {list(pk)}. "
                        "Give the model a primary key that is unique, such as a CompositePrimaryKey."
                    )
        return rows if self.layout.declaration.group else self.layout.rows.fitted(rows)

    def _with_links(self, database: Database, found: list[Row]) -> list[Row]:
        if not (found and self.layout.many):
            return self.layout.from_driver(self.columns, found)
        width = len(self.columns)
        rows = self.layout.from_driver(self.columns, [row[:width] for row in found])
        if self._inline:
            return [
                (*row, *(sorted(set(links)) for links in whole[width:]))
                for row, whole in zip(rows, found, strict=True)
            ]
        owners = [self.layout.pk_of(row) for row in rows]
        for keys, column in self.layout.many.items():
            marks = ", ".join(["%s"] * len(owners))
            links = database.execute(
                f"{self._links(database, keys, keys)} IN ({marks})", self._params(owners)
            )
            linked = defaultdict(set)
            for owner, value in self.layout.from_driver((*self.layout.pk, column), links):
                linked[owner].add(value)
            rows = [(*row, sorted(linked[owner])) for row, (owner,) in zip(rows, owners, strict=True)]
        return rows
