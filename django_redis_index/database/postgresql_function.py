"""The function that PostgreSQL's triggers run. It appends the keys of the changed rows to the log."""

from collections.abc import Iterable, Sequence
from functools import partial

from django_redis_index.columns.dialect import ColumnFacts, plain_name
from django_redis_index.database.connection import Database, literal
from django_redis_index.database.site import CHANGE, Site
from django_redis_index.schema.declaration import Source

#: Keys per row of the log. Format 1 joins 100 rows to a batch, and its scripts take 7,999 keys.
_CHUNK = 75
_FEW = _CHUNK // 2
#: So many numbers are cut into chunks as one array, which must fit into memory.
_ARRAY_KEYS = 2_000_000

# Whatever has become of the log, the write goes through. What this cannot log, `watch()` notices.
#
# Each transaction pays anew for every expression that it reaches. So the first block takes the usual write,
# of one row that keeps its key, in as few as it can. Any other, and any that meets an obstacle, goes on to
# the second. A subscriber needs no test in the first, since it fires only the trigger for each row.
_BODY = """
#variable_conflict use_column
BEGIN
DECLARE
    dri_key text;
BEGIN
    IF TG_LEVEL = 'STATEMENT' AND TG_OP <> 'TRUNCATE' THEN
        IF TG_OP = 'UPDATE' THEN {only_updated} INTO dri_key;
        ELSIF TG_OP = 'INSERT' THEN {only_new} INTO dri_key;
        ELSE {only_old} INTO dri_key;
        END IF;
        IF (CASE WHEN dri_key IS NOT NULL AND has_schema_privilege(to_regnamespace({log_schema}), 'USAGE')
            THEN has_table_privilege(to_regclass({log_name}), 'INSERT') END)
        THEN
            INSERT INTO {log} (feed, row_key) VALUES ({feed}, dri_key) ON CONFLICT DO NOTHING;
            IF FOUND THEN
                RETURN NULL;
            END IF;
        ELSIF NOT FOUND THEN -- no row has changed
            RETURN NULL;
        END IF;
    END IF;
END;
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
END;
END"""


def _key(columns: Iterable[str], row: str = "") -> str:
    return f"json_build_array({', '.join(row + each for each in columns)})::text"


def _only(columns: Sequence[str], rows: str, *conditions: str) -> str:
    """A query for the key of the statement's only row. It gives NULL if there are several.

    It needs no handler for a column that was renamed: the name then means the outer query's NULL.
    """
    missing = ", ".join(f"NULL AS {each}" for each in columns)
    present = [f"{each} IS NOT NULL" for each in columns]
    tests = " AND ".join([f"NOT EXISTS (SELECT FROM {rows} OFFSET 1)", *present, *conditions])
    # The plan is kept. Without the LIMIT, one that was made for many rows would be JIT-compiled at each use.
    return (
        f"SELECT written.key FROM (SELECT {missing}) AS missing, "
        f"LATERAL (SELECT CASE WHEN {tests} THEN {_key(columns)} END AS key FROM {rows}) AS written LIMIT 1"
    )


def _chunks(columns: Sequence[str], is_number: bool, *tables: str) -> str:
    """A query for the keys of all the statement's rows. Neighbours stay together, to be read as a range."""
    value = f"t.{columns[0]}" if is_number else _key(columns, "t.")
    keys = " UNION ".join(f"SELECT {value} AS key FROM {table} t" for table in tables)
    keys += " ORDER BY key" * (is_number and len(tables) > 1)
    numbered = (
        f"(SELECT key, (row_number() OVER () - 1) / {_CHUNK} AS chunk FROM ({keys}) AS keys) AS numbered"
    )
    if not is_number:
        return f"SELECT string_agg(key, ',') FROM {numbered} GROUP BY chunk"
    return (
        f"WITH first AS (SELECT ARRAY({keys} LIMIT {_ARRAY_KEYS + 1}) AS keys) "
        f"SELECT concat('[', array_to_string(keys[start : start + {_CHUNK - 1}], '],['), ']') "
        f"FROM first, generate_series(1, cardinality(keys), {_CHUNK}) AS start "
        f"WHERE cardinality(keys) <= {_ARRAY_KEYS} "
        f"UNION ALL SELECT concat('[', string_agg(key::text, '],['), ']') FROM {numbered} "
        f"WHERE (SELECT cardinality(keys) FROM first) > {_ARRAY_KEYS} GROUP BY chunk"
    )


def _spellings(database: Database, site: Site, source: Source) -> dict[str, str]:
    """The SQL for a trigger's row, and for a statement's only row, its first rows and all of them."""
    columns = list(map(database.quote, source.key))
    facts = site.dialect.columns.get((source.table, plain_name(source.key[0])), ColumnFacts())
    is_number = len(columns) == 1 and facts.kinds == ("integer",) and not facts.nullable
    chunks = partial(_chunks, columns, is_number)
    kept = f"{_key(columns)} = (SELECT {_key(columns)} FROM old_rows LIMIT 1)"
    found = {"only_updated": _only(columns, "new_rows", kept), "all_updated": chunks("old_rows", "new_rows")}
    for side in ("old", "new"):
        rows = f"{side}_rows"
        found[side] = _key(columns, f"{side.upper()}.")
        found[f"only_{side}"], found[f"all_{side}"] = _only(columns, rows), chunks(rows)
        found[f"first_{side}"] = f"ARRAY(SELECT {_key(columns, 't.')} FROM {rows} t LIMIT {_FEW + 1})"
    return found


def body(database: Database, site: Site, feed: str, source: Source, log_oid: int) -> str:
    log = site.tables[CHANGE]
    names = {
        "log_name": literal(log),
        "log_schema": literal(log.rpartition(".")[0]),
        "bare_log_name": literal(CHANGE),
        "feed": f"{literal(feed)}::text",
        **_spellings(database, site, source),
    }
    return _BODY.format(log=log, log_oid=log_oid, few=_FEW, **names)
