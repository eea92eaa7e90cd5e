"""PostgreSQL's triggers, and how a reader tells that they have missed nothing."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import starmap

from django_redis_index.columns.dialect import plain_name
from django_redis_index.database.connection import Database, Watch, literal
from django_redis_index.database.site import CHANGE, Site, trigger_prefix
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import inputs_of

#: Keys per row of the log. Format 1 joins 100 rows to a batch, and its scripts take 7,999 keys.
_CHUNK = 75
_FEW = _CHUNK // 2
_ROWS = {"INSERT": "NEW TABLE new_rows", "DELETE": "OLD TABLE old_rows"}
_ROWS["UPDATE"] = " ".join(_ROWS.values())

# Whatever has become of the log, the write goes through. What this cannot log, `watch()` notices.
_BODY = """
#variable_conflict use_column
DECLARE
    dri_old text[] := '{{}}';
    dri_new text[] := '{{}}';
    dri_keys text;
    dri_log regclass;
    dri_chunks refcursor;
    dri_renamed boolean;
BEGIN
    BEGIN
        IF TG_LEVEL = 'ROW' THEN
            IF TG_OP <> 'INSERT' THEN dri_old := ARRAY[{old}]; END IF;
            IF TG_OP <> 'DELETE' THEN dri_new := ARRAY[{new}]; END IF;
        ELSIF TG_OP = 'UPDATE' THEN SELECT {first_old}, {first_new} INTO dri_old, dri_new;
        ELSIF TG_OP = 'INSERT' THEN dri_new := {first_new};
        ELSIF TG_OP = 'DELETE' THEN dri_old := {first_old};
        END IF;
        IF TG_OP <> 'TRUNCATE' THEN
            dri_keys := array_to_string(
                CASE dri_old WHEN dri_new THEN dri_new ELSE dri_old || dri_new END, ',');
        END IF;
        dri_log := to_regclass({log_name});
    EXCEPTION WHEN undefined_column OR datatype_mismatch OR insufficient_privilege THEN
    END;
    dri_renamed := dri_log IS NULL;
    IF dri_keys = '' THEN
        RETURN NULL;
    ELSIF dri_renamed THEN -- its schema may have been renamed
        SELECT oid INTO dri_log FROM pg_class WHERE oid = {log_oid} AND relname = {bare_log_name}
            AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'INSERT');
        IF NOT FOUND THEN
            RETURN NULL;
        END IF;
    ELSIF NOT has_table_privilege(dri_log, 'INSERT') THEN
        RETURN NULL;
    ELSIF current_setting('session_replication_role') = 'replica' THEN
        IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = dri_log) THEN
            RETURN NULL; -- the publisher's log arrives too
        END IF;
    END IF;
    IF cardinality(dri_old) > {few} OR cardinality(dri_new) > {few} THEN
        IF TG_OP = 'UPDATE' THEN OPEN dri_chunks FOR {all_updated};
        ELSIF TG_OP = 'INSERT' THEN OPEN dri_chunks FOR {all_new};
        ELSE OPEN dri_chunks FOR {all_old};
        END IF;
        FETCH dri_chunks INTO dri_keys;
    END IF;
    LOOP
        IF dri_renamed THEN
            EXECUTE format('INSERT INTO %s (feed, row_key) VALUES ($1, $2)', dri_log) USING {feed}, dri_keys;
        ELSE
            INSERT INTO {log} (feed, row_key) VALUES ({feed}, dri_keys) ON CONFLICT DO NOTHING;
            CONTINUE WHEN NOT FOUND; -- after a restore or a switch to a subscriber, the sequence may lag
        END IF;
        EXIT WHEN dri_chunks IS NULL;
        FETCH dri_chunks INTO dri_keys;
        IF NOT FOUND THEN
            CLOSE dri_chunks;
            EXIT;
        END IF;
    END LOOP;
    RETURN NULL;
END"""


def _spellings(database: Database, site: Site, source: Source) -> dict[str, str]:
    """The SQL that gives the keys of a row, of a statement's first rows, and of all its rows in chunks."""

    def key(row: str) -> str:
        return f"jsonb_build_array({', '.join(f'{row}.{database.quote(each)}' for each in source.key)})::text"

    def chunks(*tables: str) -> str:
        facts = [site.dialect.columns.get((source.table, plain_name(each))) for each in source.key]
        number = len(facts) == 1 and facts[0] and facts[0].kinds == ("integer",) and not facts[0].nullable
        value = f"t.{database.quote(source.key[0])}" if number else key("t")
        joined = "concat('[', string_agg(key::text, '],['), ']')" if number else "string_agg(key, ',')"
        keys = " UNION ".join(f"SELECT {value} AS key FROM {table} t" for table in tables)
        numbered = f"SELECT key, (row_number() OVER () - 1) / {_CHUNK} AS chunk FROM ({keys}) AS keys"
        return f"SELECT {joined} FROM ({numbered}) AS numbered GROUP BY chunk"

    found = {"all_updated": chunks("old_rows", "new_rows")}
    for side in ("old", "new"):
        found[side], found[f"all_{side}"] = key(side.upper()), chunks(f"{side}_rows")
        found[f"first_{side}"] = f"ARRAY(SELECT {key('t')} FROM {side}_rows t LIMIT {_FEW + 1})"
    return found


def _define(database: Database, site: Site, feed: str, source: Source, name: str) -> str:
    """Create or replace the triggers' function, and return its name."""
    function = '"{}".{}()'.format(site.schema.replace('"', '""'), name)
    ((log_oid, owner),) = database.execute(
        "SELECT to_regclass(%s)::oid, relowner::regrole::text FROM pg_class WHERE oid = to_regclass(%s)",
        [site.tables[CHANGE], site.tables[source.table]],
    )
    names = {
        "log_name": literal(site.tables[CHANGE]),
        "bare_log_name": literal(CHANGE),
        "feed": f"{literal(feed)}::text",
        **_spellings(database, site, source),
    }
    body = _BODY.format(log=site.tables[CHANGE], log_oid=log_oid, few=_FEW, **names)
    current = "SELECT prosrc = %s AND has_function_privilege(%s::regrole, oid, 'EXECUTE') FROM pg_proc"
    if database.execute(f"{current} WHERE oid = to_regprocedure(%s)", [body, owner, function]) != [(True,)]:
        # SECURITY DEFINER lets roles write that have no rights on the log. So only the table's owner may
        # attach the function, which adding a partition does.
        for statement in (
            f"CREATE OR REPLACE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
            f"SET search_path = pg_catalog, pg_temp AS {literal(body)}",
            f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
            f"GRANT EXECUTE ON FUNCTION {function} TO {owner}",
        ):
            database.execute(statement)
    return function


def _modes(site: Site, source: Source) -> dict[str, str]:
    """Per trigger's suffix, when it is enabled.

    One trigger per statement is far cheaper for many rows. But logical replication fires none of those, and
    neither does a write through a partition or a parent.
    """
    if site.shapes[source.table] == "alone":
        return {"t": "ALWAYS", "r": "REPLICA", **{event[0].lower(): "" for event in _ROWS}}
    return {"t": "ALWAYS", "r": "ALWAYS"}


def create(database: Database, site: Site, feed: str, source: Source) -> None:
    name, table = site.trigger(feed, source), site.tables[source.table]
    function = _define(database, site, feed, source, name)
    events = {
        "t": f"TRUNCATE ON {table}",
        "r": f"INSERT OR UPDATE OR DELETE ON {table} FOR EACH ROW",
        **{event[0].lower(): f"{event} ON {table} REFERENCING {rows}" for event, rows in _ROWS.items()},
    }
    for suffix, mode in _modes(site, source).items():
        database.execute(f"CREATE TRIGGER {name}_{suffix} AFTER {events[suffix]} EXECUTE FUNCTION {function}")
        if mode:
            database.execute(f"ALTER TABLE {table} ENABLE {mode} TRIGGER {name}_{suffix}")


def update(database: Database, site: Site, feed: str, source: Source) -> None:
    """The triggers themselves stay, so no change is missed and the mirror needs no rebuild."""
    _define(database, site, feed, source, site.trigger(feed, source))
    # Format 1 goes on using its own triggers during a deploy. Their function can make writes fail.
    earlier = replace(site, shapes={}).trigger(feed, source)
    if database.execute("SELECT 1 FROM pg_proc WHERE proname = %s", [earlier]):
        _define(database, site, feed, source, earlier)
    to_other_logs = database.execute(
        "SELECT DISTINCT proname FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid "
        "WHERE tgrelid = to_regclass(%s) AND starts_with(proname, %s) AND strpos(prosrc, %s) = 0",
        [site.tables[source.table], trigger_prefix(feed), f"INTO {site.tables[CHANGE]} "],
    )
    for (name,) in to_other_logs:
        drop(database, name)


def drop(database: Database, prefix: str) -> None:
    listing = "SELECT oid::regprocedure::text FROM pg_proc WHERE starts_with(proname, %s)"
    for (function,) in database.execute(listing, [prefix]):
        database.execute(f"DROP FUNCTION {function} CASCADE")


def watch(site: Site, declaration: Declaration, triggers: Mapping[str, Source]) -> Watch:
    def oid(table: str) -> str:
        return f"to_regclass({literal(site.tables[table])})"

    def whole(name: str, source: Source) -> str:
        modes = _modes(site, source)
        wanted = ", ".join(f"('{name}_{suffix}', '{mode[:1] or 'O'}')" for suffix, mode in modes.items())
        reached = "EXISTS (SELECT FROM pg_inherits WHERE inhrelid = tgrelid)" if len(modes) > 2 else "false"
        return f"""(SELECT (count(*) = {len(modes)})::int FROM pg_trigger
            WHERE tgrelid = {oid(source.table)} AND (tgname, tgenabled) IN ({wanted}) AND NOT {reached}
            AND has_table_privilege({definer}, {log}, 'INSERT')
            AND NOT EXISTS (SELECT {copies} AND copy.tgenabled <> pg_trigger.tgenabled))"""

    tables, log = ", ".join(oid(each.table) for each in declaration.sources), oid(CHANGE)
    names = ", ".join(f"'{name}_{end}'" for name, each in triggers.items() for end in _modes(site, each))
    ours = f"FROM pg_trigger WHERE tgrelid IN ({tables}) AND tgname IN ({names or 'NULL'})"
    definer = "(SELECT proowner FROM pg_proc WHERE oid = tgfoid)"
    copies = "FROM pg_partition_tree(pg_trigger.tgrelid) JOIN pg_trigger copy ON copy.tgrelid = relid"
    copies += " AND copy.tgname = pg_trigger.tgname"
    columns = ", ".join(literal(field.column) for field in inputs_of(declaration))
    # xmin moves whenever a catalogue row is rewritten: a trigger that was off for a moment, a column
    # converted by ALTER TYPE, a log that was renamed. A partition can be emptied or detached unseen too.
    return Watch(
        " + ".join(starmap(whole, triggers.items())) or "0",
        f"""concat_ws(' ', {site.timeline_sql},
            (SELECT string_agg(concat(oid, ':', xmin,
                 (SELECT string_agg(copy.xmin::text, ',' ORDER BY relid) {copies}),
                 (SELECT xmin FROM pg_class WHERE oid = {log} AND relowner <> {definer})), ',' ORDER BY oid)
             {ours}),
            (SELECT string_agg(xmin::text, ',' ORDER BY attrelid, attnum) FROM pg_attribute
             WHERE attrelid IN ({tables}) AND attname IN ({columns})),
            (SELECT string_agg(concat(c.oid, c.relrowsecurity, c.relpersistence, c.relhassubclass, (
                 SELECT string_agg(pg_relation_filenode(relid)::text, ',' ORDER BY relid)
                 FROM pg_partition_tree(c.oid) WHERE level > 0)), ',' ORDER BY c.oid)
             FROM pg_class c WHERE c.oid IN ({tables})),
            (SELECT t.xmin FROM pg_type t JOIN pg_class c ON c.reltype = t.oid WHERE c.oid = {log}),
            (SELECT string_agg(DISTINCT indkey::text, ',' ORDER BY indkey::text) FROM pg_index
             WHERE indrelid IN ({tables}) AND indisunique AND indisvalid AND indpred IS NULL))""",
    )
