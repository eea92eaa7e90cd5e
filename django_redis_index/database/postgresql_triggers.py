"""PostgreSQL's triggers, and how a reader tells that they have missed nothing."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import starmap

from django_redis_index.database import postgresql_function
from django_redis_index.database.connection import Database, Triggers, TriggerState, Watch, literal
from django_redis_index.database.postgresql_catalogue import TREE
from django_redis_index.database.site import CHANGE, Site, trigger_prefix
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import inputs_of

_ROWS = {"INSERT": "NEW TABLE new_rows", "DELETE": "OLD TABLE old_rows"}
_ROWS["UPDATE"] = " ".join(_ROWS.values())
# The body of a function that the table's owner may attach.
_BODY = """(SELECT prosrc FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
    WHERE proname = {} AND nspname = schema AND pronargs = 0
    AND has_function_privilege(c.relowner, p.oid, 'EXECUTE'))"""
_OWN = "FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid"
_STATES = f"""
SELECT name, c.oid, to_regclass(log)::oid, EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid),
       ARRAY(SELECT concat(tgname, ' ', tgenabled) {_OWN}
             AND has_table_privilege(proowner, to_regclass(log), 'INSERT')),
       EXISTS (SELECT {_OWN} AND starts_with(proname, prefix) AND strpos(prosrc, to_log) = 0),
       {_BODY.format("name")},
       (SELECT true FROM pg_proc WHERE proname = earlier LIMIT 1), {_BODY.format("earlier")}
FROM unnest(%s::name[], %s::name[], %s::name[], %s::text[], %s::text[], %s::text[], %s::text[])
     AS wanted (name, earlier, schema, relation, log, prefix, to_log)
JOIN pg_class c ON c.oid = to_regclass(relation)
"""
# The triggers that are enabled otherwise on some partition.
_UNEVEN = f"""{TREE}
SELECT tgname FROM tree JOIN pg_trigger ON tgrelid = relation
GROUP BY root, tgname HAVING count(DISTINCT tgenabled::text) > 1
"""


def _define(database: Database, site: Site, feed: str, source: Source, name: str) -> str:
    """Create or replace the triggers' function, and return its name."""
    function = '"{}".{}()'.format(site.schema.replace('"', '""'), name)
    ((log_oid, owner),) = database.execute(
        "SELECT to_regclass(%s)::oid, relowner::regrole::text FROM pg_class WHERE oid = to_regclass(%s)",
        [site.tables[CHANGE], site.tables[source.table]],
    )
    body = postgresql_function.body(database, site, feed, source, log_oid)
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


def _earlier_name(site: Site, feed: str, source: Source) -> str:
    """Format 1 goes on using its own triggers during a deploy. Their function can make writes fail."""
    return replace(site, shapes={}).trigger(feed, source)


def _to_log(site: Site) -> str:
    """What the body of a function contains if it writes this site's log."""
    return f"INTO {site.tables[CHANGE]} "


def states(database: Database, wanted: Mapping[str, Triggers]) -> dict[str, TriggerState]:
    asked = [
        (
            name,
            _earlier_name(site, feed, source),
            site.schema,
            site.tables[source.table],
            site.tables[CHANGE],
            trigger_prefix(feed),
            _to_log(site),
        )
        for name, (site, feed, source) in wanted.items()
    ]
    rows = database.execute(_STATES, list(map(list, zip(*asked, strict=True))))
    shapes = {name: site.shapes[source.table] for name, (site, _, source) in wanted.items()}
    roots = [oid for name, oid, *_ in rows if shapes[name] == "partitioned"]
    uneven = {name[:-2] for (name,) in database.execute(_UNEVEN, [roots])} if roots else set()
    found = dict.fromkeys(wanted, TriggerState())
    for name, _, log_oid, inherits, enabled, to_other_logs, body, has_earlier, earlier_body in rows:
        site, feed, source = wanted[name]
        needed = {f"{name}_{suffix} {mode[:1] or 'O'}" for suffix, mode in _modes(site, source).items()}
        reached = inherits and shapes[name] == "alone"
        right = postgresql_function.body(database, site, feed, source, log_oid)
        found[name] = TriggerState(
            working=needed <= set(enabled) and not reached and name not in uneven,
            current=body == right and (not has_earlier or earlier_body == right) and not to_other_logs,
        )
    return found


def update(database: Database, site: Site, feed: str, source: Source) -> None:
    """The triggers themselves stay, so no change is missed and the mirror needs no rebuild."""
    _define(database, site, feed, source, site.trigger(feed, source))
    earlier = _earlier_name(site, feed, source)
    if database.execute("SELECT 1 FROM pg_proc WHERE proname = %s", [earlier]):
        _define(database, site, feed, source, earlier)
    to_other_logs = database.execute(
        "SELECT DISTINCT proname FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid "
        "WHERE tgrelid = to_regclass(%s) AND starts_with(proname, %s) AND strpos(prosrc, %s) = 0",
        [site.tables[source.table], trigger_prefix(feed), _to_log(site)],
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
