"""PostgreSQL's triggers, and how a reader tells that they have missed nothing."""

from django_redis_index.database.connection import Database, Watch, literal
from django_redis_index.database.site import CHANGE, Site, trigger_prefix
from django_redis_index.schema.declaration import Declaration, Source

# Whatever has become of the log, the write goes through. What this cannot log, `watch()` notices.
_BODY = """
DECLARE
    keys text[] := '{{NULL}}';
    key text;
    log regclass;
BEGIN
    BEGIN
        IF TG_OP = 'INSERT' THEN keys[1] := {new};
        ELSIF TG_OP = 'DELETE' THEN keys[1] := {old};
        ELSIF TG_OP = 'UPDATE' THEN keys := array_append(array_remove(ARRAY[{old}], {new}), {new});
        END IF;
        log := to_regclass({log_name});
    EXCEPTION WHEN undefined_column OR datatype_mismatch OR insufficient_privilege THEN
    END;
    IF log IS NULL THEN -- its schema may have been renamed
        SELECT oid INTO log FROM pg_class WHERE oid = {log_oid} AND relname = {bare_log_name}
            AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'INSERT');
        IF FOUND THEN
            EXECUTE format('INSERT INTO %s (feed, row_key) SELECT $1, unnest($2)', log)
                USING {feed}::text, keys;
        END IF;
        RETURN NULL;
    ELSIF NOT has_table_privilege(log, 'INSERT') THEN
        RETURN NULL;
    ELSIF current_setting('session_replication_role') = 'replica' THEN
        IF EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = log) THEN
            RETURN NULL; -- the publisher's log arrives too
        END IF;
    END IF;
    FOREACH key IN ARRAY keys LOOP
        LOOP -- after a restore or a switch to a subscriber, the sequence may lag
            INSERT INTO {log} (feed, row_key) VALUES ({feed}, key) ON CONFLICT DO NOTHING;
            EXIT WHEN FOUND;
        END LOOP;
    END LOOP;
    RETURN NULL;
END"""


def _define(database: Database, site: Site, feed: str, source: Source) -> str:
    """Create or replace the triggers' function, and return its name."""
    function = '"{}".{}()'.format(site.schema.replace('"', '""'), site.trigger(feed, source))
    ((log_oid, owner),) = database.execute(
        "SELECT to_regclass(%s)::oid, relowner::regrole::text FROM pg_class WHERE oid = to_regclass(%s)",
        [site.tables[CHANGE], site.tables[source.table]],
    )
    new, old = (
        f"jsonb_build_array({', '.join(f'{row}.{database.quote(column)}' for column in source.key)})::text"
        for row in ("NEW", "OLD")
    )
    names = {
        "log_name": literal(site.tables[CHANGE]),
        "bare_log_name": literal(CHANGE),
        "feed": literal(feed),
    }
    body = _BODY.format(new=new, old=old, log=site.tables[CHANGE], log_oid=log_oid, **names)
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


def create(database: Database, site: Site, feed: str, source: Source) -> None:
    name, table = site.trigger(feed, source), site.tables[source.table]
    function = _define(database, site, feed, source)
    # ALWAYS covers logical replication.
    for statement in (
        f"CREATE TRIGGER {name}_r AFTER INSERT OR UPDATE OR DELETE ON {table} "
        f"FOR EACH ROW EXECUTE FUNCTION {function}",
        f"CREATE TRIGGER {name}_t AFTER TRUNCATE ON {table} EXECUTE FUNCTION {function}",
        f"ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name}_r, ENABLE ALWAYS TRIGGER {name}_t",
    ):
        database.execute(statement)


def update(database: Database, site: Site, feed: str, source: Source) -> None:
    """The triggers themselves stay, so no change is missed and the mirror needs no rebuild."""
    _define(database, site, feed, source)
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


def watch(site: Site, declaration: Declaration, triggers: list[str]) -> Watch:
    tables = ", ".join(f"to_regclass({literal(site.tables[each.table])})" for each in declaration.sources)
    log = f"to_regclass({literal(site.tables[CHANGE])})"
    names = ", ".join(f"'{name}_{suffix}'" for name in triggers for suffix in "rt") or "''"
    ours = f"FROM pg_trigger WHERE tgrelid IN ({tables}) AND tgname IN ({names})"
    definer = "(SELECT proowner FROM pg_proc WHERE oid = tgfoid)"
    copies = "FROM pg_partition_tree(pg_trigger.tgrelid) JOIN pg_trigger copy ON copy.tgrelid = relid"
    copies += " AND copy.tgname = pg_trigger.tgname"
    columns = ", ".join(literal(field.column) for field in declaration.stored_fields)
    # xmin moves whenever a catalogue row is rewritten: a trigger that was off for a moment, a column
    # converted by ALTER TYPE, a log that was renamed. A partition can be emptied or detached unseen too.
    return Watch(
        f"""(SELECT count(*) {ours} AND tgenabled = 'A' AND has_table_privilege({definer}, {log}, 'INSERT')
             AND NOT EXISTS (SELECT {copies} AND copy.tgenabled <> 'A'))""",
        f"""concat_ws(' ', {site.timeline_sql},
            (SELECT string_agg(concat(oid, ':', xmin), ',' ORDER BY oid) {ours}),
            (SELECT string_agg(xmin::text, ',' ORDER BY attrelid, attnum) FROM pg_attribute
             WHERE attrelid IN ({tables}) AND attname IN ({columns})),
            (SELECT string_agg(concat(c.oid, c.relrowsecurity, (
                 SELECT string_agg(pg_relation_filenode(relid)::text, ',' ORDER BY relid)
                 FROM pg_partition_tree(c.oid) WHERE level > 0)), ',' ORDER BY c.oid)
             FROM pg_class c WHERE c.oid IN ({tables})))""",
        f"""concat_ws(' ',
            (SELECT string_agg(concat(
                 (SELECT string_agg(copy.xmin::text, ',' ORDER BY relid) {copies}),
                 (SELECT xmin FROM pg_class WHERE oid = {log} AND relowner <> {definer})), ',' ORDER BY oid)
             {ours}),
            (SELECT t.xmin FROM pg_type t JOIN pg_class c ON c.reltype = t.oid WHERE c.oid = {log}),
            (SELECT string_agg(concat(relpersistence, relhassubclass), ',' ORDER BY oid) FROM pg_class
             WHERE oid IN ({tables})),
            (SELECT string_agg(DISTINCT indkey::text, ',' ORDER BY indkey::text) FROM pg_index
             WHERE indrelid IN ({tables}) AND indisunique AND indisvalid AND indpred IS NULL))""",
    )
