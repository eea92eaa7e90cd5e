"""What the database user may not do, and a mirror needs. It only asks, and tries nothing."""

import re
from itertools import product

from django_redis_index.database.connection import Database
from django_redis_index.database.site import BATCH, CHANGE, FEED, Site, grouped
from django_redis_index.schema.declaration import Declaration

_ON_LOG = ("SELECT", "INSERT", "UPDATE", "DELETE")
_GRANT = re.compile(r"GRANT (.+?) ON (\*|`(?:[^`]|``)+`)\.(\*|`(?:[^`]|``)+`) TO ")


def lacking_for_log(database: Database, site: Site) -> list[str]:
    """Catch-up seals the log, so every process that reads from Redis writes these tables."""
    needed = list(product((FEED, CHANGE, BATCH), _ON_LOG))
    if database.connection.vendor == "postgresql":
        asking = "SELECT " + ", ".join(["has_table_privilege(%s, %s)"] * len(needed))
        (given,) = database.execute(asking, [each for t, what in needed for each in (site.tables[t], what)])
    else:
        grants = _grants(database)
        given = [_may(database, grants, what, table) for table, what in needed]
    lacking = grouped(each for each, has in zip(needed, given, strict=True) if not has)
    return [f"{', '.join(what for (what,) in lacking[table])} on {site.tables[table]}" for table in lacking]


def lacking_for_triggers(database: Database, site: Site, declaration: Declaration) -> list[str]:
    tables, grants = [source.table for source in declaration.sources], _grants(database)
    if database.connection.vendor == "postgresql":
        owns = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = to_regclass(%s)"
        names = [site.tables[table] for table in tables]
        lacking = [f"ownership of {name}" for name in names if not database.execute(owns, [name])[0][0]]
        ((creates,),) = database.execute("SELECT has_schema_privilege(%s, 'CREATE')", [site.schema])
        return lacking + [f"CREATE on the schema {site.schema}"] * (not creates)
    lacking = [f"TRIGGER on {site.tables[t]}" for t in tables if not _may(database, grants, "TRIGGER", t)]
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


def _may(database: Database, grants: list[tuple[str, str, str]], what: str, table: str) -> bool:
    return database.connection.vendor != "mysql" or any(
        on.lower() in ("*", table.lower()) and _gives(given, what) for given, _, on in grants
    )
