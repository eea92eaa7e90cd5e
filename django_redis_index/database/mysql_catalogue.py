"""What the catalogue of MySQL or MariaDB says of the declarations' tables."""

import re
from collections.abc import Container, Iterable, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from django.conf import settings

from django_redis_index.columns.dialect import ColumnFacts, Dialect, TextRules, plain_name
from django_redis_index.columns.folding import Folding
from django_redis_index.database import origin, virtual_columns
from django_redis_index.database.connection import Catalogue, Database, literal
from django_redis_index.database.mysql_collations import folding_of
from django_redis_index.database.site import (
    ABOUT_VIEWS,
    FEED,
    REPLICA,
    Site,
    all_tables,
    by_column_type,
    grouped,
    key_refusal,
    unique_keys,
    wanted_tables,
)
from django_redis_index.exceptions import DatabaseUnfit
from django_redis_index.schema.declaration import Declaration

_COMPUTED = re.compile(r"\bGENERATED|\bon update", re.IGNORECASE)
BYTEWISE = ("utf8mb4_0900_bin", "utf8mb4_nopad_bin")  # the other _bin collations ignore trailing spaces
_KINDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("tinyint", "smallint", "mediumint", "int", "bigint"), ("integer", "boolean", "duration")
    ),
    **dict.fromkeys(("char", "varchar", "tinytext", "text", "mediumtext", "longtext"), ("text", "address")),
    **dict.fromkeys(("varbinary", "tinyblob", "blob", "mediumblob", "longblob"), ("binary",)),
    **{name: (name,) for name in ("decimal", "date", "time", "datetime")},
    "double": ("float",),
}
_RETURNS = by_column_type(
    {
        int: "tinyint smallint mediumint int bigint year",
        float: "float double",
        Decimal: "decimal",
        str: "char varchar tinytext text mediumtext longtext enum set json uuid",
        bytes: "binary varbinary tinyblob blob mediumblob longblob bit",
        date: "date",
        time: "time",
        datetime: "datetime timestamp",
    }
)
_TABLES = "SELECT table_name, engine, @@read_only FROM information_schema.tables"
_COLUMNS = """
SELECT table_name, column_name, data_type, is_nullable, collation_name, extra, generation_expression
FROM information_schema.columns
"""
_INDEXES = "SELECT table_name, index_name, column_name, non_unique FROM information_schema.statistics"


def where_named(tables: Iterable[str], schema: str = "table_schema") -> str:
    return f"WHERE {schema} = DATABASE() AND table_name IN ({', '.join(map(literal, tables))})"


def cascades_into(tables: Iterable[str]) -> str:
    within = where_named(tables, "constraint_schema")
    acting = " OR ".join(f"{event}_rule IN ('CASCADE', 'SET NULL')" for event in ("delete", "update"))
    return f"FROM information_schema.referential_constraints {within} AND ({acting})"


def _among(declarations: Iterable[Declaration], tables: Container[str]) -> set[Declaration]:
    return {each for each in declarations if all(table.lower() in tables for table in wanted_tables(each))}


class MySQLCatalogue(Catalogue):
    def __init__(self, database: Database, declarations: Sequence[Declaration], *, waits: bool) -> None:
        if reason := database.why_other_tables():
            raise DatabaseUnfit(reason)
        # MariaDB opens each table to describe it, and leaves out one whose lock it does not get.
        skips = database.connection.mysql_is_mariadb and not waits
        start = "SET STATEMENT lock_wait_timeout = 0 FOR " * skips

        def by_table(sql: str) -> dict[str, list[Sequence[Any]]]:
            """In lower case, since a server may keep the names so."""
            return grouped((table.lower(), *rest) for table, *rest in database.execute(start + sql))

        listed = by_table(f"{_TABLES} {where_named(all_tables(declarations))}")
        self._found = _among(declarations, listed)
        if not (tables := all_tables(self._found)):
            return
        self._not_innodb = [
            table for table, rows in listed.items() if any(row[0] != "InnoDB" for row in rows)
        ]
        self._read_only = str(listed[FEED][0][1]) not in ("0", "OFF")
        self._columns = by_table(f"{_COLUMNS} {where_named(tables)}")
        self._indexes = by_table(f"{_INDEXES} {where_named(tables)}")
        self._cascaded = by_table(f"SELECT table_name {cascades_into(tables)}")
        self._foldings: dict[str, Folding | None] = {}
        if skips:
            self._found = _among(self._found, self._columns.keys() & self._indexes.keys())

    def site_of(self, database: Database, declaration: Declaration) -> Site | None:
        if declaration not in self._found:
            return None
        wanted = wanted_tables(declaration)
        dialect = self._dialect(database, {table.lower(): table for table in wanted})
        return Site(
            dialect,
            "",
            {table: database.quote(table) for table in wanted},
            origin.among((index for index, _, _ in self._indexes.get(FEED, ())), ""),
            self._refusal(database, declaration) or key_refusal(declaration, dialect),
            timeline_sql="@@server_id" if database.connection.mysql_is_mariadb else "@@server_uuid",
        )

    def _dialect(self, database: Database, spelled: dict[str, str]) -> Dialect:
        connection, columns = database.connection, {}
        native_uuid = connection.features.has_native_uuid_field
        described = [
            (table, *row) for lower, table in spelled.items() for row in self._columns.get(lower, ())
        ]
        virtual = {(row[0], row[1]): row[6] for row in described if "VIRTUAL" in row[5].upper()}
        # MySQL allows only deterministic expressions.
        changing = virtual_columns.unrepeatable(virtual) if connection.mysql_is_mariadb else set()
        for table, column, type, nullable, collation, extra, _ in described:
            kinds, bytewise = _KINDS.get(type, ()), collation in BYTEWISE
            kinds += ("uuid",) * (type in (("uuid",) if native_uuid else ("char", "varchar")))
            columns[table, plain_name(column)] = ColumnFacts(
                kinds,
                nullable == "YES",
                TextRules(bytewise, bytewise, str(collation).startswith("utf8mb4")),
                bool(_COMPUTED.search(extra)),
                returns=_RETURNS.get(type),
                repeatable=(table, column) not in changing,
                folding=self._folding(database, collation) if "text" in kinds else None,
            )
        unique = unique_keys(
            (table, index, column)
            for lower, table in spelled.items()
            for index, column, non_unique in self._indexes.get(lower, ())
            if not non_unique
        )
        zone = connection.timezone if settings.USE_TZ else None
        return Dialect("mysql", zone, native_uuid, False, columns, unique)

    def _folding(self, database: Database, collation: str) -> Folding | None:
        if collation not in self._foldings:
            self._foldings[collation] = folding_of(database, str(collation))
        return self._foldings[collation]

    def _refusal(self, database: Database, declaration: Declaration) -> str:
        wanted = {table.lower() for table in wanted_tables(declaration)}
        if odd := [table for table in self._not_innodb if table in wanted]:
            why = "is not an InnoDB table, so its changes and the log would not commit together"
            return f"{odd[0]} {why}. {ABOUT_VIEWS}"
        if any(source.table.lower() in self._cascaded for source in declaration.sources):
            return (
                "MySQL fires no trigger for a foreign key that cascades or sets NULL, such as one with "
                "DB_CASCADE or DB_SET_NULL. Use Django's CASCADE or SET_NULL."
            )
        if database.connection.isolation_level == "read uncommitted":
            return 'The connection sees uncommitted rows. Set OPTIONS["isolation_level"] to a higher level.'
        return REPLICA if self._read_only else ""
