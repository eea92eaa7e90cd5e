"""What a SELECT reads, whether it does more than read, and whether it would give the same answer again.

It goes by the text, and by lists of what is known. So it holds for any expression that made that text.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple, TypeVar

T = TypeVar("T")
#: "writes" ends with its transaction, as a row's lock does. "unknown" may not, as a session's lock does not.
Effect = Literal["", "writes", "unknown"]

#: Their results follow from their arguments and from the rows.
_REPEATABLE = frozenset(
    """
    all and any array as asc at between binary both by case cast collate cross current day desc distinct e
    else end escape except exists false filter first following from group groups having hour ilike in inner
    intersect interval is join last leading left like limit microsecond minute month not null nulls offset
    on or order outer over partition preceding quarter range regexp right row rows second select then
    trailing true unbounded union week when where with without year zone xor div mod bigint bool boolean
    char character date datetime decimal double float inet int integer json jsonb numeric precision real
    regconfig signed smallint text time timestamp timestamptz unsigned uuid varchar varying dow doy epoch
    isodow isoyear avg count max min sum stddev_pop stddev_samp var_pop var_samp array_agg string_agg
    group_concat jsonb_agg bool_and bool_or bit_and bit_or any_value row_number rank dense_rank percent_rank
    cume_dist ntile lag lead first_value last_value nth_value coalesce nullif greatest least ifnull abs acos
    asin atan atan2 ceil ceiling cos cot degrees exp floor ln log pi power radians round sign sin sqrt tan
    ascii char_length chr concat concat_ws host instr length lower lpad ltrim md5 ord regexp_like repeat
    replace reverse rpad rtrim sha1 sha2 sha256 strpos substr substring trim unaccent upper convert_tz
    date_format date_trunc dayofweek extract makedate timestampdiff truncate weekday yearweek
    django_date_extract django_date_trunc django_datetime_cast_date django_datetime_cast_time
    django_datetime_extract django_datetime_trunc django_format_dtdelta django_time_diff django_time_extract
    django_time_trunc django_timestamp_diff array_length cardinality json_array json_contains
    json_contains_path json_extract json_object json_type json_unquote json_valid jsonb_build_array
    jsonb_build_object to_jsonb phraseto_tsquery plainto_tsquery setweight similarity to_tsquery to_tsvector
    ts_headline ts_rank ts_rank_cd websearch_to_tsquery word_similarity
    """.split()  # noqa: SIM905
)
#: Not repeatable, but they change nothing.
_HARMLESS = frozenset(
    """
    age clock_timestamp current_database current_schema current_setting current_timestamp database
    gen_random_uuid lateral now rand random set_config statement_timestamp strftime sysdate unnest using
    values version
    """.split()  # noqa: SIM905
)
_TOKEN = re.compile(
    r"""(?P<text>'[^']*')|["`](?P<name>[^"`]*)["`]"""
    r"|%[s%]|\d[\w.]*|(?P<word>\w+)|(?P<sign>\S)"
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
_CALL = re.compile(r"(\w+)\s*\(")
_LOCKS_ROWS = re.compile(r"\b(FOR\s+(KEY\s+)?SHARE|SHARE\s+MODE|INSERT|UPDATE|DELETE)\b", re.IGNORECASE)
_CLAUSES = ("select", "from", "where", "group", "having", "order", "limit")
#: Stands for a clause, in a bracket after FROM or JOIN. Only whole SELECTs are understood there.
_BRACKET, _BETWEEN_SELECTS = "(", ("(", ")", "union", "intersect", "except", "all")
_ALIAS = re.compile(r"[A-Z]+\d+|subquery|qualify|qualify_mask")
_CLOCK = re.compile(r"\b(now|today|tomorrow|yesterday|localtime)\b", re.IGNORECASE)
_ODD = re.compile(r"--|/\*|[;$]|@\w| %% |\b(date|time|datetime)\s*\(\s*\)", re.IGNORECASE)


class Select(NamedTuple):
    tables: frozenset[str] = frozenset()
    columns: frozenset[str] = frozenset()  # every name that may be a column's, in lower case; "*" for any
    doubt: str = ""  # what keeps it from being repeatable


def _cached(function: Callable[[str], T]) -> Callable[[str], T]:
    kept = lru_cache(maxsize=1024)(function)
    return lambda sql: kept(sql) if len(sql) < 16_000 else function(sql)


@_cached
def effect_of(sql: str) -> Effect:
    words = _QUOTED.sub(" quoted ", sql)
    first = words.lstrip("( \t\r\n")[:9].lower()
    if ";" in words.rstrip("; \r\n"):
        return "unknown"
    if first.startswith(("insert", "update", "delete")):
        return "writes"
    if not first.startswith(("select", "with", "explain")):
        return (
            ""
            if first.startswith(("savepoint", "release", "rollback", "begin", "set", "show"))
            else "unknown"
        )
    if not {each.lower() for each in _CALL.findall(words)} <= _REPEATABLE | _HARMLESS | {"explain"}:
        return "unknown"
    return "writes" if _LOCKS_ROWS.search(words) else ""


def names_the_clock(value: object) -> bool:
    """Databases read some texts as the current time."""
    return isinstance(value, str) and bool(_CLOCK.match(value.strip()))


@_cached
def read_by(sql: str) -> Select:
    words = _QUOTED.sub("q", sql)
    if odd := _ODD.search(words):
        return Select(doubt=repr(odd[0].strip() or odd[0]))
    tokens = [
        ("", ""),
        *((each.lastgroup or "", each[each.lastgroup or 0]) for each in _TOKEN.finditer(sql)),
        ("", ""),
    ]
    sources = set()  # the places of the tables among the tokens
    clauses = [""]  # per open bracket, which part of a SELECT this is. Empty in a function's arguments.
    for at, (kind, token) in enumerate(tokens[1:-1], 1):
        before, after = tokens[at - 1][1], tokens[at + 1][1]
        if kind == "sign" and token in "()":
            of_sources = clauses[-1] == _BRACKET or (
                clauses[-1] == "from" and before.lower() in ("from", "join")
            )
            clauses = [*clauses, _BRACKET * of_sources] if token == "(" else clauses[:-1] or [""]
        elif kind == "word" and token.lower() in _CLAUSES and (clauses[-1] or token.lower() == "select"):
            clauses[-1] = token.lower()
        source = clauses[-1] == "from" and before.lower() in ("from", "join") and token != "("
        if clauses[-1] == _BRACKET and token.lower() not in _BETWEEN_SELECTS:
            return Select(doubt="a join in brackets")
        if kind in ("name", "text") and before.lower() == "in":
            return Select(doubt="a table after IN")
        if kind == "text" and (source or "." in (before, after)):  # SQLite allows that
            return Select(doubt="a name in single quotes")
        # SQLite takes a name for a text if there is no such column.
        bare_name = kind == "name" and not source and before.lower() not in (".", "as") and after != "."
        if (kind == "text" or bare_name) and _CLOCK.search(token):
            return Select(doubt="the current time")
        if kind == "name" and after == "(":
            return Select(doubt=f"the function {token!r}")
        if source and after == ".":
            return Select(doubt="another schema")
        if (kind, token, clauses[-1]) == ("sign", ",", "from"):
            return Select(doubt="','")
        if kind == "name" and source:
            sources.add(at)
        elif kind == "word":
            known = token.lower() in _REPEATABLE or (after != "(" and _ALIAS.fullmatch(token))
            if not known or before == "." or source:
                return Select(doubt=f"{token}()" if after == "(" else repr(token))
    return Select(frozenset(tokens[at][1] for at in sources), frozenset(_columns(tokens, sources)))


def _columns(tokens: list[tuple[str, str]], sources: set[int]) -> Iterator[str]:
    """It errs towards too many. A table or its alias, where a column could stand, means the whole row."""
    texts = [token.lower() for _, token in tokens]
    places = [at for at in range(1, len(texts) - 1) if tokens[at][0] in ("name", "word")]
    aliases = {at + 1 + (texts[at + 1] == "as") for at in sources}
    aliases = {at for at in aliases if tokens[at][0] == "name" or _ALIAS.fullmatch(tokens[at][1])}
    rows = {texts[at] for at in sources | aliases}
    for at in places:
        if at not in sources and at not in aliases and texts[at + 1] != ".":
            yield "*" if texts[at] in rows and texts[at - 1] != "." else texts[at]
    # A product has an operand on its right, and COUNT(*) reads no column.
    if any(
        token == ("sign", "*") and (before == "." or after in (",", "from"))
        for before, token, after in zip(texts, tokens[1:], texts[2:], strict=False)
    ):
        yield "*"
