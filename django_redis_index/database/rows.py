"""Reads a mirror's rows from the database, in their stored form."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Upper

from django_redis_index._orm import queries
from django_redis_index.database.base import Database, Site
from django_redis_index.schema.columns import Row
from django_redis_index.schema.layout import Key, Layout


class Table:
    def __init__(self, layout: Layout, site: Site, database: Database) -> None:
        self.layout, self.site = layout, site
        declaration = layout.declaration
        rows: QuerySet[Any] = QuerySet(declaration.model).order_by()
        if declaration.condition:
            rows = rows.filter(declaration.condition)
        self.columns = [*layout.own, *layout.upper.values()]
        selected = [Upper(column.field.attname) if column.upper else column.name for column in self.columns]
        self.select = self._compile(database, rows.values_list(*selected))
        self.select_keys = self._compile(database, rows.values_list(*(column.name for column in layout.pk)))
        self.glue = " AND " if " WHERE " in self.select_keys[0] else " WHERE "
        table = self._name(declaration.model._meta.db_table)
        self.key = ", ".join(f"{table}.{database.quote(column.field.column)}" for column in layout.pk)
        self.marks = ", ".join(["%s"] * len(layout.pk))

    def _name(self, table: str) -> str:
        return self.site.tables[table].replace("%", "%%")

    def _compile(self, database: Database, rows: QuerySet[Any, Any]) -> tuple[str, tuple[Any, ...]]:
        # Qualified, because the search path may have moved to another tenant by the time we sync.
        sql, params = queries.select_sql(rows, database.connection)
        names = {
            database.quote(each.table): self._name(each.table) for each in self.layout.declaration.sources
        }
        pattern = f"(?<= FROM | JOIN )({'|'.join(map(re.escape, names))})(?= |$)"
        return re.sub(pattern, lambda match: names[match[0]], sql), params

    def _params(self, pks: Sequence[Key]) -> list[Any]:
        return [
            column.codec.param(value) for pk in pks for column, value in zip(self.layout.pk, pk, strict=True)
        ]

    def _among(self, count: int) -> str:
        mark = f"({self.marks})" if len(self.layout.pk) > 1 else self.marks
        return f"{self.glue}({self.key}) IN ({', '.join([mark] * count)})"

    def fetch(self, database: Database, pks: Sequence[Key]) -> list[Row]:
        """The rows that exist and meet the condition."""
        return self._read(database, self._among(len(pks)), pks) if pks else []

    def page(self, database: Database, after: Key | None, size: int) -> list[Row]:
        where = f"{self.glue}({self.key}) > ({self.marks})" if after else ""
        return self._read(database, f"{where} ORDER BY {self.key} LIMIT {size}", [after] if after else [])

    def existing(self, database: Database, pks: Sequence[Key]) -> list[Row]:
        """Those of the pks that `fetch` would find."""
        sql, params = self.select_keys
        found = database.execute(sql + self._among(len(pks)), [*params, *self._params(pks)]) if pks else []
        return self.layout.from_driver(self.layout.pk, found)

    def count(self, database: Database, limit: int | None = None) -> int:
        sql, params = self.select_keys
        bound = "" if limit is None else f" LIMIT {limit}"
        return int(database.execute(f"SELECT count(*), %s FROM ({sql}{bound}) counted", [0, *params])[0][0])

    def _read(self, database: Database, rest: str, pks: Sequence[Key]) -> list[Row]:
        sql, params = self.select
        rows = self.layout.from_driver(
            self.columns, database.execute(sql + rest, [*params, *self._params(pks)])
        )
        for (source, target), column in self.layout.many.items() if rows else ():
            owners = [self.layout.pk_of(row) for row in rows]
            ours, theirs = database.quote(source.column), database.quote(target.column)
            links = database.execute(
                f"SELECT {ours}, {theirs} FROM {self._name(source.model._meta.db_table)} "
                f"WHERE {ours} IN ({', '.join(['%s'] * len(owners))}) AND {theirs} IS NOT NULL",
                self._params(owners),
            )
            linked = defaultdict(set)
            for owner, value in self.layout.from_driver((*self.layout.pk, column), links):
                linked[owner].add(value)
            rows = [(*row, sorted(linked[owner])) for row, (owner,) in zip(rows, owners, strict=True)]
        return rows
