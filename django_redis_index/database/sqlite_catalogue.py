"""What SQLite's catalogue says of the declarations' tables."""

import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from django.conf import settings

from django_redis_index._orm import connections as orm
from django_redis_index.columns.dialect import ColumnFacts, Dialect, TextRules, plain_name
from django_redis_index.database import origin
from django_redis_index.database.connection import Catalogue, Database, literal
from django_redis_index.database.site import (
    ABOUT_VIEWS,
    FEED,
    Site,
    all_tables,
    grouped,
    key_refusal,
    unique_keys,
    wanted_tables,
)
from django_redis_index.schema.declaration import Declaration

_DEFINITIONS = "SELECT lower(name), upper(sql) FROM sqlite_master WHERE type <> 'trigger'"
# The ICU extension and a pragma each change what LIKE does.
_PLAIN_LIKE = "SELECT 'a' LIKE 'A' AND NOT 'é' LIKE 'É' AND upper('é') = 'é'"
_COLUMNS = 'SELECT column1, name, type, "notnull", pk, hidden FROM ({}), pragma_table_xinfo(column1)'
_UNIQUE = """
SELECT column1, list.name, info.name, coll
FROM ({}), pragma_index_list(column1) list, pragma_index_xinfo(list.name) info
WHERE "unique" AND NOT partial AND key ORDER BY seqno
"""
_DATES = ("date", "time", "datetime")  # text that looks like no number, so no affinity converts it


def _kinds(declared: str) -> tuple[str, ...]:
    """By the column's affinity, which converts what it is compared with."""
    if "INT" not in (declared := declared.upper()):
        if re.search("CHAR|CLOB|TEXT", declared):
            return ("text", "address", "uuid", "binary", *_DATES)
        if "BLOB" in declared or not declared:
            return ("text", "address", "uuid", "binary", "integer", "boolean", "float", "duration", *_DATES)
        if re.search("REAL|FLOA|DOUB", declared):
            return ("float", "decimal", *_DATES)
    return ("integer", "boolean", "duration", "decimal", "float", *_DATES)


def _values(tables: Iterable[str]) -> str:
    return "VALUES " + ", ".join(f"({literal(table)})" for table in tables)


class SQLiteCatalogue(Catalogue):
    def __init__(self, database: Database, declarations: Sequence[Declaration]) -> None:
        listed = dict(database.execute(_DEFINITIONS))
        self._definitions = {t: listed[t.lower()] for t in all_tables(declarations) if t.lower() in listed}
        self._columns: dict[str, list[Sequence[Any]]] = {}
        self._indexes: dict[str, list[Sequence[Any]]] = {}
        if tables := all_tables(filter(self._has_tables, declarations)):
            ((self._plain_like,),) = database.execute(_PLAIN_LIKE)
            self._origin = origin.read(database, FEED)
            # Describing a view fails if its table is gone, and a virtual table if its module is.
            self._describe(database, list(filter(self._is_plain, tables)))

    def _has_tables(self, declaration: Declaration) -> bool:
        return all(table in self._definitions for table in wanted_tables(declaration))

    def _is_plain(self, table: str) -> bool:
        return bool(self._definitions[table].startswith("CREATE TABLE"))

    def _describe(self, database: Database, tables: Sequence[str]) -> None:
        if tables:
            self._indexes |= grouped(database.execute(_UNIQUE.format(_values(tables))))
            self._columns |= grouped(database.execute(_COLUMNS.format(_values(tables))))

    def site_of(self, database: Database, declaration: Declaration) -> Site | None:
        if not self._has_tables(declaration):
            return None
        tables, own = wanted_tables(declaration), [source.table for source in declaration.sources]
        self._describe(database, list({table for table in own if table not in self._columns}))
        columns = {(table, name): facts for table in own for name, facts in self._facts(database, table)}
        unique = unique_keys((table, *row) for table in own for row in self._unique(table))
        zone = database.connection.timezone if settings.USE_TZ else None
        dialect = Dialect("sqlite", zone, False, False, columns, unique)
        views = [table for table in tables if not self._is_plain(table)]
        refusal = (
            f"{views[0]} is not a plain table, so triggers cannot see its changes. {ABOUT_VIEWS}"
            if views
            else ""
        )
        return Site(
            dialect,
            "",
            {table: database.quote(table) for table in tables},
            self._origin,
            refusal or key_refusal(declaration, dialect),
            shapes={table: self._shape(database, table) for table in own},
        )

    def _facts(self, database: Database, table: str) -> Iterable[tuple[str, ColumnFacts]]:
        described = self._columns.get(table, ())
        alone = sum(bool(row[3]) for row in described) == 1
        collations = _collations(database, table, self._definitions[table])
        for name, type, required, in_key, hidden in described:
            binary = collations is not None and collations.get(name, "BINARY").upper() == "BINARY"
            row_id = alone and in_key and type.upper() == "INTEGER"
            rules = TextRules(binary, binary, upper=bool(self._plain_like))
            yield plain_name(name), ColumnFacts(_kinds(type), not (required or row_id), rules, bool(hidden))

    def _unique(self, table: str) -> list[tuple[str, str | None]]:
        """Rows of index and column. A primary key that is the row id has no index."""
        key = [("", name) for name, _, _, in_key, _ in self._columns.get(table, ()) if in_key]
        return [(index, column) for index, column, _ in self._indexes.get(table, ())] + key

    def _shape(self, database: Database, table: str) -> list[list[tuple[str, str]]]:
        """The unique indexes, each as its columns and their collations."""
        return sorted(
            [(database.quote(column), database.quote(collation)) for column, collation in columns]
            for columns in grouped(self._indexes.get(table, ())).values()
            if all(column for column, _ in columns)
        )


def _collations(database: Database, table: str, definition: str) -> dict[str, str] | None:
    """By column. None unless Django understands them all, as it does in a table that it has made."""
    if not (named := definition.count("COLLATE")):
        return {}
    if re.search(",(?! )", definition):
        return None
    with closing(orm.driver_cursor(database.connection)) as cursor:
        columns = database.connection.introspection.get_table_description(cursor, table)
    found = {each.name: each.collation for each in columns if each.collation}
    return found if len(found) == named else None
