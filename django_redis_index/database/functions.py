"""What a function, an operator or a cast may do. The database is asked, as far as it can tell."""

from collections.abc import Callable, Collection, Iterator
from enum import IntEnum
from time import monotonic

from django.db import Error

from django_redis_index._boundary import contain
from django_redis_index._orm.sqlite_functions import stock_functions
from django_redis_index.database import parsing
from django_redis_index.database.connection import Database
from django_redis_index.database.parsing import Effect
from django_redis_index.database.side_effects import KEPT_SECONDS


class Risk(IntEnum):
    NONE = 0  # the result follows from the arguments, and from the settings in an answer's key
    VARIES = 1  # it changes nothing, but may answer differently next time
    SETS = 2  # nor does it write, but a project's own code may change the session
    WRITES = 3  # it may write, or take a lock


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: These come before a bracket, or between operands, and no catalogue lists them.
_GRAMMAR = _names(
    """
    all and any array as between both by case cast coalesce cube distinct else escape except exists filter for
    from greatest group grouping having ilike in intersect interval is join json_array lateral leading least
    like limit materialized not nullif offset on operator or over rollup row select sets some then to trailing
    trim union using value values varying when where zone != =>
    first next only placing repeatable second symmetric xmlelement xmlserialize
    """
) | {"order by", "group by", "partition by", "similar to", "grouping sets"}
_CLOCKS = _names("current_time current_timestamp localtime localtimestamp")

#: PostgreSQL calls these STABLE only because they follow the session's settings. It does not tell them from
#: the STABLE functions that read the clock or a table.
_POSTGRESQL_BY_SETTINGS = _names(
    """
    array_to_json array_to_string concat concat_ws date date_part date_trunc extract format generate_series
    json_agg json_build_array json_build_object jsonb_agg jsonb_build_array jsonb_build_object
    jsonb_object_agg length make_timestamptz numeric phraseto_tsquery plainto_tsquery row_to_json time
    timestamp timestamptz timezone to_char to_date to_json to_jsonb to_number to_timestamp to_tsquery
    to_tsvector ts_headline websearch_to_tsquery
    """
)
# Every overload in every schema counts, so the answer holds for each tenant's search path. An aggregate
# is always called IMMUTABLE, whatever its steps are.
_POSTGRESQL = """
SELECT DISTINCT name, proname, provolatile, proparallel = 's', CASE WHEN p.oid < 16384 THEN '' ELSE (
    SELECT extname::text FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
    WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e'
) END FROM unnest(%s::text[]) name, LATERAL (
    SELECT unnest(ARRAY[f.oid, aggtransfn, aggfinalfn]) FROM pg_proc f
    LEFT JOIN pg_aggregate ON aggfnoid = f.oid AND f.oid >= 16384 WHERE proname = name::name
    UNION ALL SELECT oprcode FROM pg_operator WHERE oprname = name::name
    UNION ALL SELECT unnest(ARRAY[typinput, castfunc]) FROM pg_type t LEFT JOIN pg_cast ON casttarget = t.oid
    WHERE starts_with(name, '::') AND typname IN (substr(name, 3)::name, (substr(name, 3) || 'tz')::name)
) used (oid) JOIN pg_proc p ON p.oid = used.oid
"""

#: MySQL says nothing about its own functions. These are what Django emits, and a few of their kin.
_MYSQL_PURE = _GRAMMAR | _names(
    """
    abs acos any_value ascii asin atan atan2 avg binary bit_and bit_or bit_xor ceil ceiling char char_length
    concat concat_ws convert cos cot count crc32 cume_dist date day dayofmonth dayofweek degrees dense_rank
    div exp extract first_value floor hex hour if ifnull instr isnull json_contains json_contains_path
    json_extract json_length json_object json_type json_unquote json_valid json_value lag last_value lcase
    lead left length ln locate log lower lpad ltrim makedate max md5 microsecond min minute mod month
    nth_value ntile octet_length ord percent_rank pi pow power quarter radians rank regexp regexp_like
    regexp_replace regexp_substr repeat replace reverse right round row_number rpad rtrim second sha sha1
    sha2 sign sin sqrt stddev_pop stddev_samp substr substring substring_index sum tan time time_to_sec
    timestampdiff to_days truncate ucase unhex upper var_pop var_samp weekday xor year
    """
)
_MYSQL_BY_SETTINGS = _names("convert_tz date_add date_format date_sub group_concat week yearweek")
_MYSQL_OPERATORS = _names("= < > <= >= <> + - * / %")
#: A statement of ours would change what the last two answer. Any name with "lock" in it counts too.
_MYSQL_WRITES = _names("nextval setval last_insert_id found_rows row_count")
#: Characters of SQL that may wait to be parsed, which takes up to 10 µs for each.
_MAX_UNEXAMINED = 8000
_DETERMINISTIC, _DIRECT_ONLY = 0x800, 0x80000  # SQLite's flags


def effect_of(database: Database, query: str) -> tuple[Effect, bool]:
    """What a query does besides reading, and whether it may change the session."""
    text = "SELECT" + query[7:] if query[:7].upper() == "EXPLAIN" else query
    try:
        select = parsing.parse(database.connection.vendor, text)
        risk = Risk.WRITES if select.effect == "unknown" else riskiest(database, select.calls)[0]
    except Exception as error:
        contain(error, "A query is taken to have written.")
        return "unknown", True
    return "unknown" if risk == Risk.WRITES else select.effect, risk >= Risk.SETS


def defer(unexamined: set[str], query: str) -> bool:
    """Keep a query until somebody needs its effect. False if there is no room, so assume the worst."""
    if query not in unexamined and len(query) + sum(map(len, unexamined)) <= _MAX_UNEXAMINED:
        unexamined.add(query)
    return query in unexamined


def riskiest(database: Database, calls: Collection[str]) -> tuple[Risk, str]:
    """The one of a SELECT's `calls` that may do most. Another process's DDL is known within a minute."""
    vendor, key = database.connection.vendor, (database.connection.alias, database.configured())
    if vendor == "mysql" and (writers := [each for each in calls if each in _MYSQL_WRITES or "lock" in each]):
        return Risk.WRITES, min(writers)
    expires, risks = database.function_risks.get(key, (0.0, {}))
    if expired := monotonic() > expires:
        expires = monotonic() + KEPT_SECONDS
    if wanted := {*calls, *risks} if expired else {*calls} - risks.keys():
        try:
            found = dict(sorted(_ASK[vendor](database, wanted)))  # of a name's overloads, the last is kept
        except Error:  # the application's own statement will say what is wrong with the connection
            return Risk.WRITES, min(calls, default="")
        risks = risks | found | {name: found.get(name, _unlisted(name)) for name in wanted}
        database.function_risks[key] = expires, risks
    return max(((risks[name], name) for name in calls), default=(Risk.NONE, ""))


def is_function(call: str) -> bool:
    """Otherwise it is an operator or a cast."""
    return call[:1] not in "-+*/<>=~!@#%^&|?:"


def is_pure_on_mysql(call: str) -> bool:
    return call in _MYSQL_PURE if is_function(call) else "@" not in call


def _unlisted(name: str) -> Risk:
    return Risk.NONE if name in _GRAMMAR else Risk.VARIES if name in _CLOCKS else Risk.WRITES


def _postgresql(database: Database, names: set[str]) -> Iterator[tuple[str, Risk]]:
    def ask() -> list[tuple[str, str, str, bool, str | None]]:
        return database.execute(_POSTGRESQL, [list(names)])

    rows = database.briefly(ask) if database.in_transaction() else ask()
    for name, function, volatility, parallel, extension in rows:
        if extension is None:  # it can be replaced at any time, so not even an IMMUTABLE one is repeatable
            yield name, Risk.WRITES if volatility == "v" else Risk.SETS
        elif volatility == "v":  # what may run in parallel can neither write nor lock
            harmless = parallel or name in ("random", "random_normal", "set_config", "currval", "lastval")
            yield name, Risk.VARIES if harmless else Risk.WRITES
        elif volatility == "i" or extension == "unaccent" or name == "::regconfig":
            yield name, Risk.NONE
        else:
            of_catalogue = function.startswith(("reg", "aclitem", "domain_", "enum_", "record_"))
            by_settings = name in _POSTGRESQL_BY_SETTINGS if is_function(name) else not of_catalogue
            yield name, Risk.NONE if by_settings and not extension else Risk.VARIES


def _mysql(database: Database, names: set[str]) -> Iterator[tuple[str, Risk]]:
    # The server does not hold a stored function to what it declares, such as NO SQL.
    listing = "SELECT lower(routine_name) FROM information_schema.routines WHERE routine_type = 'FUNCTION'"
    stored = {name for (name,) in database.execute(listing)}
    # The usual names are judged along with these, so that later queries need no statement of their own.
    for name in names | _MYSQL_PURE | _MYSQL_BY_SETTINGS | _MYSQL_OPERATORS:
        pure = is_pure_on_mysql(name) or name in _MYSQL_BY_SETTINGS
        yield name, Risk.WRITES if name.lower() in stored else Risk.NONE if pure else Risk.VARIES


def _sqlite(database: Database, names: set[str]) -> Iterator[tuple[str, Risk]]:
    yield from ((name, Risk.NONE) for name in names if not is_function(name))
    yield from ((name, Risk.VARIES) for name in ("strftime", "json_each", "json_tree"))
    listing = "SELECT name, builtin, type, narg, flags FROM pragma_function_list"
    stock = stock_functions(listing)
    for row in database.execute(listing):
        name, _, kind, _, flags = row
        if flags & _DIRECT_ONLY or row not in stock:  # the project's own can change with its code
            yield name, Risk.VARIES if flags & _DETERMINISTIC else Risk.WRITES
        else:
            yield name, Risk.NONE if flags & _DETERMINISTIC or kind != "s" else Risk.VARIES


_ASK: dict[str, Callable[[Database, set[str]], Iterator[tuple[str, Risk]]]] = {
    "postgresql": _postgresql,
    "mysql": _mysql,
    "sqlite": _sqlite,
}
