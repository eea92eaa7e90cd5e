"""The function that PostgreSQL's triggers run. It appends the keys of the changed rows to the log."""

from django_redis_index.columns.dialect import plain_name
from django_redis_index.database.connection import Database, literal
from django_redis_index.database.site import CHANGE, Site
from django_redis_index.schema.declaration import Source

#: Keys per row of the log. Format 1 joins 100 rows to a batch, and its scripts take 7,999 keys.
_CHUNK = 75
_FEW = _CHUNK // 2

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


def body(database: Database, site: Site, feed: str, source: Source, log_oid: int) -> str:
    names = {
        "log_name": literal(site.tables[CHANGE]),
        "bare_log_name": literal(CHANGE),
        "feed": f"{literal(feed)}::text",
        **_spellings(database, site, source),
    }
    return _BODY.format(log=site.tables[CHANGE], log_oid=log_oid, few=_FEW, **names)
