"""PostgreSQL."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

from django.conf import settings

from django_redis_index._orm import connections as orm
from django_redis_index.database.base import (
    CHANGE,
    REPLICA,
    Database,
    Enclosure,
    Site,
    literal,
    wanted_tables,
)
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.dialect import Dialect, TextRules

_MOVES_PATH = re.compile(
    r"search_path|\bSET\s+(?:\w+\s+)?(?:SCHEMA|ROLE|SESSION\s+AUTH)"
    r"|set_config\s*\(\s*(?:[^'\s]|'role|'session_a)",
    re.IGNORECASE,
)
_RESETS = re.compile(r"\s*(RESET|DISCARD)\b", re.IGNORECASE)
_IDLE = 0
_KEPT_CURSORS = 64

# One row per table, and one more per text column. `bytewise` is read through JSON because the
# catalogue's columns for locales differ by version.
_TABLES = """
SELECT wanted.at, n.nspname, format('%%I.%%I', n.nspname, c.relname), c.relrowsecurity,
       has_table_privilege(c.oid, 'SELECT'),
       c.relkind = 'p' OR (c.relkind = 'r' AND NOT c.relhassubclass),
       a.attname, l.collisdeterministic,
       CASE WHEN l.collprovider = 'd' THEN
                 CASE coalesce(to_jsonb(d) ->> 'datlocprovider', 'c')
                     WHEN 'b' THEN 'C' WHEN 'c' THEN d.datcollate
                 END
            WHEN l.collprovider = 'b' THEN 'C' WHEN l.collprovider = 'c' THEN l.collcollate
       END IN ('C', 'POSIX') AS bytewise
FROM unnest(%s::text[]) WITH ORDINALITY AS wanted (name, at)
JOIN pg_class c ON c.oid = to_regclass(wanted.name)
JOIN pg_namespace n ON n.oid = c.relnamespace
JOIN pg_database d ON d.datname = current_database()
LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0
                         AND a.atttypid IN ('text'::regtype, 'varchar'::regtype)
LEFT JOIN pg_collation l ON l.oid = a.attcollation
"""
_SERVER = """
SELECT current_setting('default_transaction_isolation') IN ('repeatable read', 'serializable'),
       current_setting('server_encoding') = 'UTF8', upper('i') = 'I', pg_is_in_recovery(),
       to_regproc('aurora_version') IS NULL AND has_function_privilege('pg_current_wal_lsn()', 'EXECUTE')
"""


class PostgreSQL(Database):
    now_sql = "extract(epoch FROM now())::bigint"
    binary_collation = "C"
    triggers_per_table = 2
    has_arrays = True

    #: Aliases on which this process has seen the search path change. Only they pay to ask for it.
    _roaming: set[str] = set()
    _path: str | None = None

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._cursors: dict[Hashable, Any] = {}

    def lookup(self, sql: str, params: Sequence[Any]) -> list[Any]:
        # A psycopg cursor that is given the same string object again keeps its adapters, the time zone's too.
        key = (sql, self.connection.timezone)
        cursor = self._cursors.get(key)
        if cursor is None or cursor.connection is not self.connection.connection:
            if len(self._cursors) >= _KEPT_CURSORS:
                self._cursors.clear()
            cursor = self._cursors[key] = orm.driver_cursor(self.connection)
        return self._execute_on(cursor, sql, params)

    def _finish_statement(self) -> None:
        # psycopg 3 waits in Python, and may leave a result unread. A cancel could hit the next statement.
        if pgconn := getattr(self.connection.connection, "pgconn", None):
            while pgconn.get_result() is not None:
                pass

    def own_transaction(self, patience: float | None) -> Enclosure:
        limit = [] if patience is None else [f"SET LOCAL lock_timeout = {max(1, int(patience * 1000))}"]
        return Enclosure(["BEGIN ISOLATION LEVEL READ COMMITTED", *limit])

    def held_up(self, error: Exception) -> bool:
        # VACUUM locks the log for a moment, to shorten its file. psycopg2 calls the state `pgcode`.
        return "55P03" in (getattr(error.__cause__, name, None) for name in ("sqlstate", "pgcode"))

    def _driver_busy(self) -> bool:
        driver = self.connection.connection
        # psycopg 3's `info` is made anew on each use.
        return bool((getattr(driver, "pgconn", None) or driver.info).transaction_status != _IDLE)

    def keeps_snapshot(self, site: Site | None) -> bool:
        chosen = getattr(self.connection.connection, "isolation_level", None)
        if chosen is None:
            return super().keeps_snapshot(site)
        level = type(self.connection.isolation_level)(chosen)  # psycopg2 has bare numbers
        return self._asked_for_snapshots or level.name in ("REPEATABLE_READ", "SERIALIZABLE")

    def observe(self, sql: str) -> None:
        super().observe(sql)
        if _MOVES_PATH.search(sql):
            self._roaming.add(self.connection.alias)
            self._path = None
        elif _RESETS.match(sql):
            self._path = None

    def connected(self) -> None:
        super().connected()
        self._cursors.clear()
        self._path = None

    def scope_is_per_thread(self) -> bool:
        return self.connection.alias in self._roaming or hasattr(self.connection, "schema_name")

    def scope(self) -> Hashable:
        connection = self.connection
        given = connection.settings_dict
        tenant = getattr(connection, "schema_name", None)  # django-tenants and its kin
        if tenant is None and connection.alias in self._roaming:
            tenant = self._path if connection.connection is not None else None
            if tenant is None:
                ((tenant,),) = self.execute("SELECT concat(current_schemas(false), current_user)")
                # The end of a transaction can undo SET without a statement that we see.
                self._path = None if self.in_transaction() else tenant
        return given["NAME"], given["USER"], given["OPTIONS"].get("options"), tenant

    def identity(self) -> str:
        given = self.connection.settings_dict
        return str(given["NAME"] or given["OPTIONS"].get("service"))

    def schema_of(self, table: str) -> str:
        found = self.execute(
            "SELECT nspname FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid "
            "WHERE c.oid = to_regclass(%s)",
            [self.quote(table)],
        )
        return str(found[0][0]) if found else ""

    def inspect(self, declaration: Declaration) -> Site | None:
        wanted = wanted_tables(declaration)
        found = self.execute(_TABLES, [[self.quote(table) for table in wanted]])
        tables = {wanted[row[0] - 1]: row[2] for row in found}
        if len(tables) < len(set(wanted)):
            return None
        ((snapshots, utf8, plain_upper, replica, has_wal),) = self.execute(_SERVER)
        refusal = REPLICA if replica else ""
        text, schema = {}, ""
        for at, namespace, name, secured, readable, plain, column, exact, bytewise in found:
            schema = namespace if at == 1 else schema
            if secured:
                refusal = f"{name} has row-level security, which a shared mirror would bypass."
            elif not readable and at <= len(declaration.sources):
                refusal = f"This database role may not read {name}."
            elif not plain:
                refusal = (
                    f"{name} is a view, a foreign table or inherited from, so triggers miss its changes."
                )
            if exact:
                text[wanted[at - 1], column] = TextRules(True, bool(bytewise and utf8), True, plain_upper)
        self._drop_strange_uppers(declaration, text)
        zone = self.connection.timezone if settings.USE_TZ else None
        dialect = Dialect("postgresql", zone, True, self.connection.Database.__name__ == "psycopg2", text)
        # A promoted replica starts a new timeline, and may lack commits that Redis has.
        timeline = (
            "left(pg_walfile_name(pg_current_wal_lsn()), 8)"
            if has_wal
            else "extract(epoch FROM pg_postmaster_start_time())"
        )
        return Site(dialect, schema, tables, refusal, snapshots, timeline)

    def _drop_strange_uppers(self, declaration: Declaration, text: dict[Any, TextRules]) -> None:
        # Under a Turkish collation of its own, a column's UPPER('i') is not the 'I' of the lookup's value.
        for field in declaration.stored_fields:
            at = (field.model._meta.db_table, field.column)
            if at in text and str(getattr(field, "db_collation", "")).startswith(("tr", "az")):
                text[at] = text[at]._replace(upper=False)

    def signature_sql(self, site: Site, declaration: Declaration, triggers: list[str]) -> tuple[str, str]:
        tables = ", ".join(f"to_regclass({literal(site.tables[each.table])})" for each in declaration.sources)
        names = ", ".join(f"'{name}_{suffix}'" for name in triggers for suffix in "rt") or "''"
        ours = f"FROM pg_trigger WHERE tgrelid IN ({tables}) AND tgname IN ({names})"
        columns = ", ".join(literal(field.column) for field in declaration.stored_fields)
        # xmin moves whenever a catalogue row is rewritten: a trigger that was off for a moment, or a
        # column converted by ALTER TYPE. A partition can be emptied, attached or detached unseen too.
        return (
            f"(SELECT count(*) {ours} AND tgenabled = 'A')",
            f"""concat_ws(' ', {site.timeline_sql},
                (SELECT string_agg(concat(oid, ':', xmin), ',' ORDER BY oid) {ours}),
                (SELECT string_agg(xmin::text, ',' ORDER BY attrelid, attnum) FROM pg_attribute
                 WHERE attrelid IN ({tables}) AND attname IN ({columns})),
                (SELECT string_agg(concat(c.oid, c.relrowsecurity, (
                     SELECT string_agg(pg_relation_filenode(relid)::text, ',' ORDER BY relid)
                     FROM pg_partition_tree(c.oid) WHERE level > 0)), ',' ORDER BY c.oid)
                 FROM pg_class c WHERE c.oid IN ({tables})))""",
        )

    def create_triggers(self, site: Site, feed: str, source: Source) -> None:
        name, table = site.trigger(feed, source), site.tables[source.table]
        function = '"{}".{}()'.format(site.schema.replace('"', '""'), name)
        new, old = (
            f"jsonb_build_array({', '.join(f'{row}.{self.quote(column)}' for column in source.key)})::text"
            for row in ("NEW", "OLD")
        )
        log = f"INSERT INTO {site.tables[CHANGE]} (feed, row_key) VALUES ({literal(feed)}"
        body = f"""BEGIN
            IF TG_OP = 'UPDATE' THEN
                {log}, {new});
                IF {old} <> {new} THEN {log}, {old}); END IF;
            ELSIF TG_OP = 'INSERT' THEN {log}, {new});
            ELSIF TG_OP = 'DELETE' THEN {log}, {old});
            ELSE {log}, NULL);
            END IF;
            RETURN NULL;
        END"""
        # SECURITY DEFINER lets roles write that have no rights on the log. ALWAYS covers logical replication.
        for statement in (
            f"CREATE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
            f"SET search_path = pg_catalog, pg_temp AS {literal(body)}",
            f"CREATE TRIGGER {name}_r AFTER INSERT OR UPDATE OR DELETE ON {table} "
            f"FOR EACH ROW EXECUTE FUNCTION {function}",
            f"CREATE TRIGGER {name}_t AFTER TRUNCATE ON {table} EXECUTE FUNCTION {function}",
            f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}_r, ENABLE ALWAYS TRIGGER {name}_t",
            f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
        ):
            self.execute(statement)

    def drop_triggers(self, prefix: str) -> None:
        functions = self.execute(
            "SELECT oid::regprocedure::text FROM pg_proc WHERE starts_with(proname, %s)", [prefix]
        )
        for (function,) in functions:
            self.execute(f"DROP FUNCTION {function} CASCADE")
