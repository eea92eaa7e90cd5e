"""What the database user may not do, and a mirror needs. It only asks, and tries nothing."""

import re

from django_redis_index.database.connection import Database
from django_redis_index.database.site import BATCH, CHANGE, FEED, Site
from django_redis_index.schema.declaration import Declaration

_ON_LOG = ("SELECT", "INSERT", "UPDATE", "DELETE")
_GRANT = re.compile(r"GRANT (.+?) ON (\*|`(?:[^`]|``)+`)\.(\*|`(?:[^`]|``)+`) TO ")


def lacking_for_log(database: Database, site: Site) -> list[str]:
    """Catch-up seals the log, so every process that reads from Redis writes these tables."""
    grants = _grants(database)
    return [
        f"{', '.join(lacking)} on {site.tables[table]}"
        for table in (FEED, CHANGE, BATCH)
        if (lacking := [each for each in _ON_LOG if not _may(database, grants, each, site, table)])
    ]


def lacking_for_triggers(database: Database, site: Site, declaration: Declaration) -> list[str]:
    tables, grants = [source.table for source in declaration.sources], _grants(database)
    if database.connection.vendor == "postgresql":
        owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass(%s)"
        names = [site.tables[table] for table in tables]
        lacking = [f"ownership of {name}" for name in names if not database.execute(owns, [name])[0][0]]
        ((creates,),) = database.execute("SELECT has_schema_privilege(%s, 'CREATE')", [site.schema])
        return lacking + [f"CREATE on the schema {site.schema}"] * (not creates)
    lacking = [
        f"TRIGGER on {site.tables[t]}" for t in tables if not _may(database, grants, "TRIGGER", site, t)
    ]
    if database.connection.vendor == "mysql":
        ((guarded,),) = database.execute("SELECT @@log_bin AND NOT @@log_bin_trust_function_creators")
        if guarded and not any(schema == "*" and _gives(given, "SUPER") for given, schema, _ in grants):
            lacking.append("SUPER, or else the server's log_bin_trust_function_creators=1")
    return lacking


def _grants(database: Database) -> list[tuple[str, str, str]]:
    """MySQL's grants on this database, as privileges, database and table. They include active roles'."""
    if database.connection.vendor != "mysql":
        return []
    ((current,),) = database.execute("SELECT DATABASE()")
    found = []
    for match in filter(None, (_GRANT.match(line) for (line,) in database.execute("SHOW GRANTS"))):
        schema, table = (each.strip("`").replace("``", "`") for each in (match[2], match[3]))
        if schema in ("*", current) or database.execute("SELECT %s LIKE %s", [current, schema])[0][0]:
            found.append((match[1], schema, table))
    return found


def _gives(given: str, privilege: str) -> bool:
    return bool({privilege, "ALL PRIVILEGES"} & set(given.split(", ")))


def _may(database: Database, grants: list[tuple[str, str, str]], what: str, site: Site, table: str) -> bool:
    if database.connection.vendor == "postgresql":
        return bool(database.execute("SELECT has_table_privilege(%s, %s)", [site.tables[table], what])[0][0])
    return database.connection.vendor != "mysql" or any(
        on.lower() in ("*", table.lower()) and _gives(given, what) for given, _, on in grants
    )
