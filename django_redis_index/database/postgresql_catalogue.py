"""What PostgreSQL's catalogue says of a declaration's tables."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from uuid import UUID

from django.conf import settings

from django_redis_index.columns.dialect import ColumnFacts, Dialect, TextRules, Uppers, plain_name
from django_redis_index.database import origin
from django_redis_index.database.connection import Database
from django_redis_index.database.side_effects import Link
from django_redis_index.database.site import (
    FEED,
    REPLICA,
    Site,
    by_column_type,
    key_refusal,
    unique_keys,
    wanted_tables,
)
from django_redis_index.schema.declaration import Declaration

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

#: The oid of each name. A log beside the first table comes before the one on the search path, or each
#: tenant would follow a shared table in a log of its own.
FIND_TABLES = """
SELECT coalesce(
    (SELECT log.oid FROM pg_class log JOIN pg_class first USING (relnamespace)
     WHERE at > %s AND first.oid = to_regclass(%s) AND log.relname = btrim(name, '"')::name),
    to_regclass(name)::oid)
FROM unnest(%s::text[]) WITH ORDINALITY AS wanted (name, at) ORDER BY at
"""
_TABLES = """
SELECT n.nspname, format('%%I.%%I', n.nspname, c.relname), c.relrowsecurity,
       has_table_privilege(c.oid, 'SELECT'),
       (c.relkind = 'p' OR (c.relkind = 'r' AND NOT c.relhassubclass)) AND 'f' <> ALL (parts.kinds),
       c.relpersistence = 'p' AND 'p' = ALL (parts.persistence),
       EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid),
       CASE WHEN c.relkind = 'p' THEN 'partitioned'
            WHEN EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) THEN 'part' ELSE 'alone' END
FROM unnest(%s::oid[]) WITH ORDINALITY AS wanted (oid, at)
JOIN pg_class c ON c.oid = wanted.oid
JOIN pg_namespace n ON n.oid = c.relnamespace,
LATERAL (SELECT coalesce(array_agg(relkind), '{}') AS kinds,
                coalesce(array_agg(relpersistence), '{}') AS persistence
         FROM pg_partition_tree(c.oid) JOIN pg_class ON oid = relid) AS parts
ORDER BY at
"""
# `locale` is read through JSON because the catalogue's columns for locales differ by version.
# An array of a type that did not come with the server arrives as text, as an enum does.
_COLUMNS = """
SELECT a.attrelid, a.attname, coalesce(base.typname, t.typname), NOT a.attnotnull,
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
_UNIQUE = """
SELECT indrelid, indexrelid, attname
FROM pg_index CROSS JOIN unnest(indkey[:indnkeyatts - 1]) AS key (number)
LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
WHERE indrelid = ANY (%s::oid[]) AND indisunique AND indisvalid AND indpred IS NULL
"""
_SERVER = """
SELECT current_setting('default_transaction_isolation') IN ('repeatable read', 'serializable'),
       current_setting('server_encoding') = 'UTF8', upper('i') = 'I', pg_is_in_recovery(),
       to_regproc('aurora_version') IS NULL AND has_function_privilege('pg_current_wal_lsn()', 'EXECUTE')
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


def site_of(database: Database, declaration: Declaration, oids: list[int]) -> Site | None:
    """`oids` are those of `wanted_tables()`."""
    wanted, found = wanted_tables(declaration), database.execute(_TABLES, [oids])
    if len(found) < len(wanted):
        return None
    ((snapshots, utf8, plain_upper, replica, has_wal),) = database.execute(_SERVER)
    tables = {table: row[1] for table, row in zip(wanted, found, strict=True)}
    cased = any(index._upper_names for index in declaration.indexes)
    dialect = _dialect(database, dict(zip(oids, wanted, strict=True)), utf8, plain_upper, cased)
    refusals = [REPLICA if replica else ""]
    refusals += [_refusal(row, at >= len(declaration.sources)) for at, row in enumerate(found)]
    # A promoted replica starts a new timeline, and may lack commits that Redis has.
    timeline = (
        "left(pg_walfile_name(pg_current_wal_lsn()), 8)"
        if has_wal
        else "extract(epoch FROM pg_postmaster_start_time())"
    )
    refusal = next(filter(None, refusals), "") or key_refusal(declaration, dialect)
    mark = origin.read(database, tables[FEED])
    shapes = {table: row[-1] for table, row in zip(wanted, found, strict=True)}
    return Site(dialect, found[0][0], tables, mark, refusal, snapshots, timeline, shapes, database.server())


def _refusal(row: Sequence[object], is_log: bool) -> str:
    _, name, secured, readable, plain, durable, subscribed, _ = row
    if secured:
        return f"{name} has row-level security, which a shared mirror would bypass."
    if not readable and not is_log:
        return f"This database role may not read {name}."
    if not plain:
        return f"{name} is a view, a foreign table or inherited from, so triggers miss its changes."
    if not durable:
        return f"{name} is unlogged or temporary, so it can lose its rows without a trigger's firing."
    return REPLICA if subscribed and is_log else ""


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


def _dialect(
    database: Database, tables: dict[int, str], utf8: bool, plain_upper: bool, cased: bool
) -> Dialect:
    uppers = cache(partial(_uppers, database)) if cased and utf8 else lambda collation: None
    columns, connection = {}, database.connection
    kinds = _KINDS if settings.USE_TZ else _KINDS | {"timestamp": "datetime"}
    by_bytes = cache(partial(_sorts_by_bytes, database))
    found = database.execute(_COLUMNS, [list(tables)])
    for oid, column, type, nullable, exact, locale, collation, turkish, computed, category in found:
        # Under a Turkish collation of its own, a column's UPPER('i') is not the 'I' of the lookup's value.
        text = TextRules(
            True, bool(exact and utf8 and by_bytes(locale, collation)), True, plain_upper and not turkish
        )
        facts = ColumnFacts((kinds.get(type, ""),), nullable, text if exact else TextRules(), computed)
        columns[tables[oid], plain_name(column)] = facts._replace(
            uppers=uppers(collation) if exact else None,
            returns=_RETURNS.get(type) or _CATEGORIES.get(category),
        )
    unique = unique_keys((tables[oid], *rest) for oid, *rest in database.execute(_UNIQUE, [list(tables)]))
    zone = connection.timezone if settings.USE_TZ else None
    return Dialect(
        "postgresql",
        zone,
        True,
        connection.Database.__name__ == "psycopg2",
        columns,
        unique,
        uppers('"default"'),
        narrow=not utf8,
    )
