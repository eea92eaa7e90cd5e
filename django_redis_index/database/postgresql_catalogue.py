"""What PostgreSQL's catalogue says of the declarations' tables."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings

from django_redis_index.columns.dialect import ColumnFacts, Dialect, TextRules, Uppers, plain_name
from django_redis_index.database import origin
from django_redis_index.database.connection import Catalogue, Database
from django_redis_index.database.postgresql_session import PostgreSQLSession
from django_redis_index.database.side_effects import Link
from django_redis_index.database.site import (
    ABOUT_VIEWS,
    BATCH,
    CHANGE,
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
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.layout import digest

_KINDS = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("text", "varchar"), "text"),
    "bool": "boolean",
    "float8": "float",
    "numeric": "decimal",
    "date": "date",
    "time": "time",
    "timestamptz": "datetime",
    "interval": "duration",
    "uuid": "uuid",
    "bytea": "binary",
    "inet": "address",
}
_RETURNS = by_column_type(
    {
        int: "int2 int4 int8 oid",
        float: "float4 float8",
        Decimal: "numeric",
        bool: "bool",
        str: "text varchar bpchar name citext inet cidr jsonb",
        bytes: "bytea",
        date: "date",
        time: "time timetz",
        datetime: "timestamp timestamptz",
        timedelta: "interval",
        UUID: "uuid",
        list: "_citext",
        object: "json",  # the driver parses it
    }
)
#: Arrays, enums and ranges.
_CATEGORIES: dict[str, type] = {"A": list, "E": str, "R": object}
_POINTS = [
    0x20,
    0x42,
    0x61,
    0x7F,
    0xE9,
    0x378,
    0x7FF,
    0x800,
    0xD7FF,
    0xE000,
    0xFFFD,
    0x10000,
    0x1F600,
    0x3FFF0,
    0x10FFFD,
]

_SCHEMA = re.compile(r'("[^"]+")\."[^"]+"')
MAY_NAME_SERVER = "has_function_privilege('pg_control_system()', 'EXECUTE')"
#: The tables with these oids, and all their partitions. pg_partition_tree() would wait for their locks.
TREE = """
WITH RECURSIVE tree (root, relation) AS (
    SELECT root, root FROM unnest(%s::oid[]) root
    UNION ALL SELECT root, inhrelid FROM tree JOIN pg_inherits ON inhparent = relation
    WHERE NOT inhdetachpending)
"""
# The oid of each name, and of the log's tables beside it. to_regclass() fails on a schema that is closed.
_FIND = """
SELECT name, c.oid, ARRAY[{}]
FROM unnest(%s::text[], %s::text[]) AS wanted (name, schema)
JOIN pg_class c ON c.oid = CASE
    WHEN schema = '' OR has_schema_privilege(to_regnamespace(nullif(schema, '')), 'USAGE')
    THEN to_regclass(name) END
""".format(
    ", ".join(
        f"(SELECT oid FROM pg_class WHERE relname = '{table}' AND relnamespace = c.relnamespace)"
        for table in (FEED, CHANGE, BATCH)
    )
)
# Each row ends with what holds for the whole server.
_TABLES = f"""
SELECT c.oid, n.nspname, format('%%I.%%I', n.nspname, c.relname), c.relrowsecurity,
       has_table_privilege(c.oid, 'SELECT'),
       c.relkind = 'p' OR (c.relkind = 'r' AND NOT c.relhassubclass), c.relpersistence = 'p',
       EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid),
       CASE WHEN c.relkind = 'p' THEN 'partitioned'
            WHEN EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) THEN 'part' ELSE 'alone' END,
       ARRAY(SELECT array_to_string(indkey[:indnkeyatts - 1], ' ') FROM pg_index
             WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL),
       ARRAY(SELECT (SELECT relname::text FROM pg_class WHERE oid = indexrelid) FROM pg_index
             WHERE indrelid = c.oid AND c.relname = '{FEED}'),
       current_setting('default_transaction_isolation') IN ('repeatable read', 'serializable'),
       current_setting('server_encoding') = 'UTF8', upper('i') = 'I', pg_is_in_recovery(),
       to_regproc('aurora_version') IS NULL AND has_function_privilege('pg_current_wal_lsn()', 'EXECUTE'),
       {MAY_NAME_SERVER}
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY (%s::oid[])
"""
_PARTITIONS = f"""{TREE}
SELECT root, bool_and(relkind <> 'f'), bool_and(relpersistence = 'p')
FROM tree JOIN pg_class ON oid = relation GROUP BY root
"""
# `locale` is read through JSON because the catalogue's columns for locales differ by version.
# An array of a type that did not come with the server arrives as text, as an enum does.
_COLUMNS = """
SELECT a.attrelid, a.attnum, a.attname, coalesce(base.typname, t.typname), NOT a.attnotnull,
       a.atttypid IN ('text'::regtype, 'varchar'::regtype) AND l.collisdeterministic,
       CASE WHEN l.collprovider = 'd' THEN
                 CASE coalesce(to_jsonb(d) ->> 'datlocprovider', 'c')
                     WHEN 'b' THEN 'C' WHEN 'c' THEN d.datcollate
                 END
            WHEN l.collprovider = 'b' THEN 'C' WHEN l.collprovider = 'c' THEN l.collcollate
       END AS locale, a.attcollation::regcollation::text,
       l.collname ~ '^(tr|az)' AS turkish, a.attgenerated <> '',
       CASE WHEN t.typcategory = 'A' AND coalesce(base.oid, t.oid) >= 16384 THEN 'E' ELSE t.typcategory END
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_database d ON d.datname = current_database()
LEFT JOIN pg_type base ON base.oid = t.typbasetype
LEFT JOIN pg_collation l ON l.oid = a.attcollation
WHERE a.attrelid = ANY (%s::oid[]) AND a.attnum > 0
"""
# Objects that came with the server have oids below 16384. A partition's triggers count as its root's.
_LINKS = """
SELECT relname, NULL::name, proname::text, false FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
JOIN pg_class c ON c.oid IN (tgrelid, pg_partition_root(tgrelid))
WHERE NOT tgisinternal AND NOT starts_with(tgname, 'dri_')
UNION
SELECT proname, NULL, coalesce(pg_get_function_sqlbody(p.oid), prosrc), false
FROM pg_proc p JOIN pg_language l ON l.oid = prolang
WHERE p.oid >= 16384 AND provolatile = 'v' AND lanname NOT IN ('c', 'internal')
AND NOT starts_with(proname, 'dri_')
UNION
SELECT c.relname, used.relname, NULL, false FROM pg_rewrite r JOIN pg_class c ON c.oid = ev_class
JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid AND refclassid = 'pg_class'::regclass
JOIN pg_class used ON used.oid = refobjid WHERE c.oid >= 16384 AND used.oid <> c.oid
UNION
SELECT child.relname, parent.relname, NULL, false FROM pg_inherits
JOIN pg_class child ON child.oid = inhrelid JOIN pg_class parent ON parent.oid = inhparent
WHERE parent.relkind IN ('r', 'p')
UNION
SELECT parent.relname, child.relname, NULL, true FROM pg_constraint
JOIN pg_class child ON child.oid = conrelid JOIN pg_class parent ON parent.oid = confrelid
WHERE confdeltype IN ('c', 'n', 'd')
"""


def links(database: Database) -> list[Link]:
    return [Link(*row) for row in database.execute(_LINKS)]


def server_name(database: Database) -> str:
    """Only for a role that passes `MAY_NAME_SERVER`."""
    return digest(database.execute("SELECT system_identifier FROM pg_control_system()"))


class _Table(NamedTuple):
    schema: str
    name: str
    secured: bool
    readable: bool
    plain: bool
    durable: bool
    subscribed: bool
    shape: str
    unique_indexes: list[str]  # each as its columns' numbers, with spaces between
    index_names: list[str]  # only of the table of feeds


class _Server(NamedTuple):
    snapshots: bool = False
    utf8: bool = False
    plain_upper: bool = False
    replica: bool = False
    has_wal: bool = False
    may_be_named: bool = False


class PostgreSQLCatalogue(Catalogue):
    def __init__(self, session: PostgreSQLSession, declarations: Sequence[Declaration]) -> None:
        database = session.database
        self.server, self._server_name = _Server(), ""
        self._oids = _find(session, declarations)
        self._tables: dict[int, _Table] = {}
        self._columns: dict[int, list[Sequence[Any]]] = {}
        self._facts: dict[tuple[int, bool], dict[str, ColumnFacts]] = {}
        self._bytewise: dict[str, bool] = {}
        self._uppers: dict[str, Uppers | None] = {}
        if oids := list({oid for each in self._oids.values() for oid in each}):
            self._read_tables(database, oids)
            self._columns = grouped(database.execute(_COLUMNS, [oids]))
            self._server_name = server_name(database) if self.server.may_be_named else ""

    def _read_tables(self, database: Database, oids: list[int]) -> None:
        width = len(_Table._fields)
        for oid, *row in database.execute(_TABLES, [oids]):
            self._tables[oid], self.server = _Table(*row[:width]), _Server(*row[width:])
        roots = [oid for oid, table in self._tables.items() if table.shape == "partitioned"]
        for oid, plain, durable in database.execute(_PARTITIONS, [roots]) if roots else ():
            self._tables[oid] = self._tables[oid]._replace(plain=plain, durable=durable)

    def site_of(self, database: Database, declaration: Declaration) -> Site | None:
        oids, server = self._oids.get(declaration), self.server
        if not oids or not all(oid in self._tables and oid in self._columns for oid in oids):
            return None
        wanted, found = wanted_tables(declaration), [self._tables[oid] for oid in oids]
        tables = dict(zip(wanted, found, strict=True))
        cased = server.utf8 and any(index._upper_names for index in declaration.indexes)
        dialect = self._dialect(database, dict(zip(oids, wanted, strict=True)), cased)
        refusals = [REPLICA if server.replica else ""]
        refusals += [_refusal(table, at >= len(declaration.sources)) for at, table in enumerate(found)]
        # A promoted replica starts a new timeline, and may lack commits that Redis has.
        timeline = (
            "left(pg_walfile_name(pg_current_wal_lsn()), 8)"
            if server.has_wal
            else "extract(epoch FROM pg_postmaster_start_time())"
        )
        return Site(
            dialect,
            found[0].schema,
            {name: table.name for name, table in tables.items()},
            origin.among(tables[FEED].index_names, self._server_name),
            next(filter(None, refusals), "") or key_refusal(declaration, dialect),
            server.snapshots,
            timeline,
            {name: table.shape for name, table in tables.items()},
            self._server_name,
        )

    def _dialect(self, database: Database, tables: dict[int, str], cased: bool) -> Dialect:
        connection = database.connection
        columns = {
            (table, column): facts
            for oid, table in tables.items()
            for column, facts in self._facts_of(database, oid, cased).items()
        }
        unique = unique_keys((table, *row) for oid, table in tables.items() for row in self._unique(oid))
        return Dialect(
            "postgresql",
            connection.timezone if settings.USE_TZ else None,
            True,
            connection.Database.__name__ == "psycopg2",
            columns,
            unique,
            self._uppers_under(database, '"default"') if cased else None,
            narrow=not self.server.utf8,
        )

    def _unique(self, oid: int) -> list[tuple[str, str | None]]:
        """Rows of index and column. An expression has the number 0, and so no name."""
        names = {str(number): name for number, name, *_ in self._columns[oid]}
        indexes = self._tables[oid].unique_indexes
        return [(index, names.get(number)) for index in indexes for number in index.split()]

    def _facts_of(self, database: Database, oid: int, cased: bool) -> dict[str, ColumnFacts]:
        if (oid, cased) not in self._facts:
            self._facts[oid, cased] = {
                plain_name(name): self._column(database, row, cased) for _, name, *row in self._columns[oid]
            }
        return self._facts[oid, cased]

    def _column(self, database: Database, row: Sequence[Any], cased: bool) -> ColumnFacts:
        type, nullable, exact, locale, collation, turkish, computed, category = row
        kind = "datetime" if type == "timestamp" and not settings.USE_TZ else _KINDS.get(type, "")
        text = TextRules()
        if exact:
            if collation not in self._bytewise:
                self._bytewise[collation] = self.server.utf8 and _sorts_by_bytes(database, locale, collation)
            # Under a Turkish collation of its own, a column's UPPER('i') is not the lookup value's 'I'.
            text = TextRules(True, self._bytewise[collation], True, self.server.plain_upper and not turkish)
        uppers = self._uppers_under(database, collation) if exact and cased else None
        returns = _RETURNS.get(type) or _CATEGORIES.get(category)
        return ColumnFacts((kind,), nullable, text, computed, uppers, returns)

    def _uppers_under(self, database: Database, collation: str) -> Uppers | None:
        if collation not in self._uppers:
            self._uppers[collation] = _uppers(database, collation)
        return self._uppers[collation]


def _find(session: PostgreSQLSession, declarations: Sequence[Declaration]) -> dict[Declaration, list[int]]:
    """The oids of `wanted_tables()`, for the declarations that have them all."""
    names = {table: session.database.quote(table) for table in all_tables(declarations)}
    schemas = [match[1] if (match := _SCHEMA.fullmatch(name)) else "" for name in names.values()]
    rows = {name: rest for name, *rest in session.run(_FIND, [list(names.values()), schemas])}
    oids = {table: rows[name][0] for table, name in names.items() if name in rows}
    found = {}
    for declaration in declarations:
        own = [oids.get(source.table, 0) for source in declaration.sources]
        if all(own):
            # A log beside the first table comes before the one on the search path, or each tenant would
            # follow a shared table in a log of its own.
            beside = zip(rows[names[declaration.sources[0].table]][1], (FEED, CHANGE, BATCH), strict=True)
            if all(log := [oid or oids.get(table, 0) for oid, table in beside]):
                found[declaration] = own + log
    return found


def _refusal(table: _Table, is_log: bool) -> str:
    name = table.name
    if table.secured:
        return f"{name} has row-level security, which a shared mirror would bypass."
    if not table.readable and not is_log:
        return f"This database role may not read {name}."
    if not table.plain:
        why = "is a view, a foreign table or inherited from, so triggers miss its changes"
        return f"{name} {why}. {ABOUT_VIEWS}"
    if not table.durable:
        return f"{name} is unlogged or temporary, so it can lose its rows without a trigger's firing."
    return REPLICA if table.subscribed and is_log else ""


def _sorts_by_bytes(database: Database, locale: str | None, collation: str) -> bool:
    if str(locale).lower() not in ("c.utf-8", "c.utf8"):
        return locale in ("C", "POSIX")
    # Before glibc 2.35, some systems' C.UTF-8 put code points out of order.
    sql = "SELECT point FROM unnest(%s::int[]) point ORDER BY chr(point) COLLATE "
    sql += collation.replace("%", "%%")
    return [point for (point,) in database.execute(sql, [_POINTS[::-1]])] == _POINTS


@cache
def _letters() -> list[str]:
    return [each for each in map(chr, range(0x20000)) if each.upper() != each or each.lower() != each]


def _uppers(database: Database, collation: str) -> Uppers | None:
    sql = f"SELECT upper(%s::text COLLATE {collation.replace('%', '%%')})"
    ((found,),) = database.execute(sql, ["\n".join(_letters())])
    uppers = {ord(each): big for each, big in zip(_letters(), found.split("\n"), strict=True) if each != big}
    # Where Greek loses its accents, a letter's case depends on its neighbours.
    return None if uppers.get(0x3AC) == "\u0391" else uppers
