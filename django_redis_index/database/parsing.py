"""What a SELECT reads and calls, as sqlglot parses it. `functions.py` knows what those calls do."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from django_redis_index._logging import FAULTS
from django_redis_index._process import owned
from django_redis_index.database import key_filters, openings
from django_redis_index.database.key_filters import TableRead
from django_redis_index.database.openings import Opening

#: "writes" ends with its transaction, as a row's lock does. "unknown" may not, as a session's lock does not.
Effect = Literal["", "writes", "unknown"]

MAX_LENGTH = 32_000
SHORT = 16_000  # characters of a text that may be a key of a cache
#: PostgreSQL and SQLite read these texts as the current time.
CLOCK = re.compile(r"\b(now|today|tomorrow|yesterday|localtime|subsec|subsecond)\b", re.IGNORECASE)
_SQLITE_CLOCK = re.compile(r"\b(date|time|datetime|julianday|unixepoch)\W? \( \)")
_PLAIN = re.compile(
    r"""SELECT\b(?:[(), .]|(?:"[^"\\]*+"|`[^`]*+`|%s\b|[A-Z]?\d++\b)(?! *\()|(?<= )(?:[<>]?=|[<>]) """
    r"|COUNT\(\*\)|(?:AND|AS|ASC|BY|CASE|DESC|DISTINCT|ELSE|END|EXISTS|FROM|IN|INNER|IS|JOIN|LEFT|LIMIT|NOT"
    r"|NULL|OFFSET|ON|OR|ORDER|OUTER|SELECT|THEN|WHEN|WHERE)\b)*+"
)
_QUOTED, _VALUE = r"""("[^"]*+"|`[^`]*+`|'[^']*+')""", r"(?:\d++|%s)(?![\w.])"
#: Outside quotes: a whole number or a parameter, with any that follow it in a list; and a list of such rows.
_VALUES = re.compile(rf"{_QUOTED}|(?<![\w.$%])(?=(%s)?){_VALUE}(?:, ?{_VALUE})*+")
_ROWS = re.compile(rf"{_QUOTED}|(\((?:1|%s)\))(?:, ?\2)++")
_SHARED_LOCKS = frozenset([("for", "share"), ("key", "share"), ("in", "share")])
_PLACEHOLDER = re.compile(r"%%|%(?:\(\w+\))?s\b")
#: Without quotes, these are functions that need no brackets.
_KEYWORDS = re.compile(r"current_\w+|utc_\w+|(session_|system_)?user|localtime(stamp)?|sysdate|rownum")
_MARK = " '' "  # in place of a parameter
_SIGNS = "-+*/<>=~!@#%^&|?"
#: As PostgreSQL splits a run of signs: only an operator with one of the rarer ones may end in + or -.
_OPERATOR = re.compile(r".*[~!@#%^&|?].*|.*[*/<>=]|[-+]")
#: SQL's names for types, and those of PostgreSQL's catalogue.
_TYPE_NAMES = (
    {"smallint": "int2", "int": "int4", "integer": "int4", "bigint": "int8", "decimal": "numeric"}
    | {"real": "float4", "float": "float8", "double precision": "float8", "boolean": "bool"}
    | {"char": "bpchar", "character": "bpchar", "character varying": "varchar", "char varying": "varchar"}
    | {"dec": "numeric"}
)
#: The classes of node that read only what their children read.
_UNDERSTOOD = frozenset(
    """
    Select SetOperation Subquery From Join Table TableAlias Where Group Having Order Ordered Limit Offset
    Distinct Alias Column Identifier Star Literal Null Boolean Var Tuple Bracket Slice Interval Introducer
    DataType DataTypeParam CharacterSet AtTimeZone Window WindowSpec Filter WithinGroup JSONKeyValue
    With CTE Values ByteString HexString Func Binary Unary Predicate SubqueryPredicate
    """.split()  # noqa: SIM905
)


class ParsedSelect(NamedTuple):
    """Only `effect` and `calls` are known where there is an `uncacheable_reason`."""

    effect: Effect = ""  # of its clauses, whatever it calls
    calls: frozenset[str] = frozenset()  # as in "lower", "<<=" and "::text"; also keywords before a bracket
    tables: frozenset[str] = frozenset()
    columns: frozenset[str] = frozenset()  # every name that may be a column's, in lower case; "*" for any
    uncacheable_reason: str = ""
    #: Those `columns` that follow a table's name. PostgreSQL calls a function if there is no such column.
    attributes: frozenset[str] = frozenset()
    #: Those `columns` that it does more with than to return them or to group by them.
    compared: frozenset[str] = frozenset()
    #: Those `columns` that have no quotes, and that the SQL does not define. They may be the database's own.
    unquoted: frozenset[str] = frozenset()
    reads: tuple[TableRead, ...] = ()
    #: How many lists of parameters it has.
    lists: int = 0
    #: The names of its results, in lower case.
    results: frozenset[str] = frozenset()
    #: What lets the database give more than one answer, apart from the order of ties.
    leaves_open: frozenset[Opening] = frozenset()

    def with_view(self, view: "ParsedSelect", columns: Sequence[str]) -> "ParsedSelect":
        """With all that a view reads and calls. Any of its columns may be compared under another name."""
        own = view.results.union(columns)
        return self._replace(
            calls=self.calls | view.calls,
            tables=self.tables | view.tables,
            columns=self.columns | view.columns,
            compared=self.compared | view.columns,
            attributes=self.attributes - own | view.attributes,
            unquoted=self.unquoted - own | view.unquoted,
            # Nobody has seen to it that a view selects only what it groups by.
            leaves_open=self.leaves_open.union(["choice"] if view.leaves_open else []),
        )


def is_plain(sql: str) -> bool:
    """Whether it only compares columns and counts rows, as most of Django's do. That needs no parser."""
    return (_is_plain if len(sql) < SHORT else _is_plain.__wrapped__)(sql)


@owned
@lru_cache(maxsize=1024)
def _is_plain(sql: str) -> bool:
    return bool(_PLAIN.fullmatch(sql))


def parse(vendor: str, sql: str) -> ParsedSelect:
    return (_parse_alike if len(sql) < SHORT else _parse_alike.__wrapped__)(vendor, sql)


@owned
@lru_cache(maxsize=256)
def _parse_alike(vendor: str, sql: str) -> ParsedSelect:
    """Texts that differ only in their numbers, or in the length of a list of values, are parsed once."""
    if len(sql := alike(sql)) > MAX_LENGTH:
        return ParsedSelect("unknown", uncacheable_reason=f"more than {MAX_LENGTH:,} characters")
    return _parse(vendor, sql)


def alike(sql: str) -> str:
    """With 1 for each whole number, and one value for each list of them."""
    sql = _VALUES.sub(lambda found: found[1] or found[2] or "1", sql)
    return _ROWS.sub(lambda found: found[1] or found[2], sql)


def tokens_of(vendor: str, sql: str) -> tuple[str, list[Any]]:
    """The text with an empty string for each parameter, and sqlglot's tokens of that."""
    sql = _without_parameters(sql)[0]
    return sql, _dialect(vendor).tokenize(sql)


def _dialect(vendor: str) -> Any:
    import sqlglot  # that takes up to half a second, and many processes can do without

    return sqlglot.Dialect.get_or_raise("postgres" if vendor == "postgresql" else vendor)


def parameter_lists(sql: str, params: object, count: int) -> list[Sequence[object] | None] | None:
    """The `count` lists that `parse()` has found, or None if in doubt. One that also has numbers is None."""
    if not isinstance(params, list | tuple):
        return None
    found: list[Sequence[object] | None] = []
    used = 0
    for match in _VALUES.finditer(sql):
        own = 0 if match[1] else match[0].count("%s")
        if match[2]:
            found.append(params[used : used + own] if own == match[0].count(",") + 1 else None)
        used += own
    return found if (len(found), used) == (count, len(params)) else None


def _without_parameters(sql: str) -> tuple[str, dict[int, int]]:
    """The text, and each parameter's number by the offset of the empty text that stands for it."""
    marks: dict[int, int] = {}
    shift = 0
    for found in _PLACEHOLDER.finditer(sql):
        if found[0] != "%%":
            marks[found.start() + shift + 1] = len(marks)
        shift += len("%" if found[0] == "%%" else _MARK) - len(found[0])
    return _PLACEHOLDER.sub(lambda found: "%" if found[0] == "%%" else _MARK, sql).rstrip("; \r\n"), marks


@owned
@lru_cache(maxsize=1024)
def _parse(vendor: str, sql: str) -> ParsedSelect:
    import sqlglot

    dialect = _dialect(vendor)
    sql, marks = _without_parameters(sql)
    try:
        tokens = dialect.tokenize(sql)
    except sqlglot.errors.TokenError:
        tokens = []
    words = [sql[each.start : each.end + 1].lower() for each in tokens]  # names and texts keep their quotes
    first = next((each for each in words if each != "("), "")
    if first not in ("select", "with") or ";" in words or re.search(r"/\*M?!", sql):  # MySQL runs /*! */
        return ParsedSelect("unknown", uncacheable_reason="something other than one SELECT")
    pairs = set(pairwise(words))
    effect: Effect = "writes" if {"update", "delete"} & {*words} or pairs & _SHARED_LOCKS else ""
    if "into" in words or ("value", "for") in pairs:  # a table, a variable or a sequence changes
        effect = "unknown"
    # The tree has neither the functions' own names nor all of PostgreSQL's operators, so the tokens tell.
    calls = dict(_calls(tokens, words))
    simpler, operators = _simplified(tokens, words, dialect.parser_class)
    try:
        # Without a bound, the parser takes exponential time over nested calls such as DATE(DATE(...)).
        (tree,) = dialect.parser(max_nodes=100 + 4 * len(tokens)).parse(simpler, sql)
        assert tree
    except (sqlglot.errors.SqlglotError, RecursionError, *FAULTS):
        reason = "a part that the parser rejects"
        return ParsedSelect(effect, frozenset([*calls.values(), *operators]), uncacheable_reason=reason)
    for alias in tree.find_all(sqlglot.exp.TableAlias):  # one that names its columns looks like a call
        calls.pop(alias.this.meta.get("start") if alias.this else None, None)
    called = frozenset([*calls.values(), *operators])
    reasons = [_odd_token(vendor, tokens, words, tree), *map(_odd_node, tree.walk())]
    if reason := next(filter(None, reasons), ""):
        return ParsedSelect(effect, called, uncacheable_reason=reason)
    tables = {
        id(each): _folded(vendor, each.this)
        for each in tree.find_all(sqlglot.exp.Table)
        if not _is_cte(vendor, each)
    }
    named, own = list(_columns(tree, sqlglot.exp)), list(_of_tables(tree, sqlglot.exp, tables))
    return ParsedSelect(
        effect,
        called,
        frozenset(tables.values()),
        frozenset(name for name, _ in named),
        attributes=frozenset(each.name.lower() for each in own if each.table),
        compared=frozenset(name for name, node in named if not _is_only_returned(node, tree)),
        unquoted=frozenset(each.name.lower() for each in own if not each.this.quoted),
        # MySQL's || and XOR bind less tightly than AND, which the parser does not know.
        reads=key_filters.find(
            tree, tables, {} if vendor == "mysql" and {"||", "xor"} & {*called, *words} else marks
        ),
        lists=len(marks),
        results=frozenset(map(str.lower, getattr(tree, "named_selects", ()))),
        leaves_open=openings.find(vendor, tree, called),
    )


def _folded(vendor: str, identifier: Any) -> str:
    """The name as the catalogue has it."""
    return str(
        identifier.name.lower() if vendor == "postgresql" and not identifier.quoted else identifier.name
    )


def _is_cte(vendor: str, table: Any) -> bool:
    """Whether a WITH around it surely defines its name. Otherwise it counts as a real table."""
    name, node = _folded(vendor, table.this), table
    while parent := node.parent:
        if parent.key == "with":  # a part sees the earlier ones, and if it is recursive itself
            visible = parent.expressions[: node.index + bool(parent.args.get("recursive"))]
        else:
            clauses = [each for each in parent.iter_expressions() if each.key == "with" and each is not node]
            visible = clauses[0].expressions if clauses else []
        if any(_folded(vendor, each.args["alias"].this) == name for each in visible):
            return True
        node = parent
    return False


def _calls(tokens: list[Any], words: list[str]) -> Iterator[tuple[object, str]]:
    """Each function and each cast, with its place."""
    enclosing = [""]  # the word before each open bracket
    is_type = False
    for token, before, word, after in zip(tokens, ["", *words], words, [*words[1:], ""], strict=False):
        kind = token.token_type.name
        name = token.text if kind == "IDENTIFIER" else word
        follows_schema = is_type and "." in (before, word)
        is_type = follows_schema or before == "::" or (before, enclosing[-1]) == ("as", "cast")
        if word in "()":
            enclosing = [*enclosing, before] if word == "(" else enclosing[:-1] or [""]
        elif is_type and "." in (word, after):
            continue
        elif is_type or kind == "OBJECT_IDENTIFIER":
            yield token.start, "::" + _TYPE_NAMES.get(name, name)
        elif after == "(" and word.strip(_SIGNS + ",[]:") and word[0] != "'":
            yield token.start, name


def _simplified(tokens: list[Any], words: list[str], parser: Any) -> tuple[list[Any], set[str]]:
    """The tokens, changed so that the parser need not know any function or operator, and those operators."""
    from sqlglot import Token, TokenType

    special = {*parser.FUNCTION_PARSERS, *parser.NO_PAREN_FUNCTION_PARSERS, "TIMESTAMPDIFF"}
    kept: list[Any] = []
    runs: list[str] = []
    end = -2  # of the last sign
    for token, word, after in zip(tokens, words, [*words[1:], ""], strict=False):
        if not word.strip(_SIGNS):
            if token.start == end + 1:
                word, _ = runs.pop() + word, kept.pop()
            runs.append(word)
            end = token.end
            if word not in ("*", "=", "-"):
                token = Token(TokenType.DASH, "-")  # it may stand before one operand, or between two
        elif after == "(" and token.token_type == TokenType.VAR and word.upper() not in special:
            token.text += " " * (word.upper() in parser.FUNCTIONS)  # it would reinterpret the arguments
        kept.append(token)
    return kept, {each for run in runs for each in _OPERATOR.findall(run)}


def _odd_token(vendor: str, tokens: list[Any], words: list[str], tree: Any) -> str:
    if _SQLITE_CLOCK.search(" ".join(words)):
        return "the current time"
    names = {each.name for each in tree.walk() if each.key == "identifier"}
    for token, word, after in zip(tokens, words, [*words[1:], ""], strict=False):
        kind = token.token_type.name
        if token.comments:
            return "a comment"
        # In some of its modes, MySQL takes a text in double quotes for a name.
        if token.text not in names if kind == "IDENTIFIER" else word[0] == '"':
            return "a name that is not understood"
        if kind.endswith("STRING") and after == ".":
            return "a name in single quotes"
        if kind.endswith("STRING") and vendor != "mysql" and CLOCK.search(token.text):
            return "the current time"
    return ""


def _odd_node(node: Any) -> str:
    """Why the answer might depend on more than the tables that the tree names, and the calls."""
    kinds = {each.__name__ for each in type(node).__mro__}
    renames = node.key == "tablealias" and node.columns and node.parent.key == "table"
    if not kinds & _UNDERSTOOD or node.key == "dot" or renames or node.args.get("operation_modifiers"):
        return f"a part that is not understood ({type(node).__name__})"
    if node.key in ("table", "column") and not node.is_star:
        if getattr(node.this, "key", "") != "identifier":
            return "a function in the place of a table"
        if not (node.this.quoted or node.args.get("table")) and _KEYWORDS.fullmatch(node.name.lower()):
            return str(node.name.upper())
    if node.key == "table" and node.db:
        return "another schema"
    if node.key == "in" and node.args.get("field"):
        return "a table after IN"
    if node.key == "column" and not node.table and CLOCK.search(node.name):
        return "the current time"  # SQLite takes a name for a text if there is no such column
    if "Func" in kinds and node.key not in ("anonymous", "jsonobject") and not any(node.iter_expressions()):
        # One such as CURRENT_DATE has no bracket, and so is not among the calls.
        return str(node.sql_name())
    return ""


def _columns(tree: Any, exp: Any) -> Iterator[tuple[str, Any]]:
    """It errs towards too many. A table or its alias, where a column could stand, means the whole row."""
    rows = {each.name.lower() for each in tree.find_all(exp.Table, exp.TableAlias)}
    for node in tree.walk():
        if (node.key, node.arg_key) == ("identifier", "this") or node.arg_key == "using":
            if node.parent.key not in ("table", "tablealias"):
                whole = node.name.lower() in rows and not node.parent.args.get("table")
                yield "*" if whole else node.name.lower(), node.parent
        elif (node.key == "star" and node.parent.name.lower() != "count ") or node.args.get("method"):
            yield "*", node  # a NATURAL JOIN compares columns without naming them


def _is_only_returned(column: Any, tree: Any) -> bool:
    place = column.parent if column.parent and column.parent.key == "alias" else column
    return place.parent is not None and (
        place.parent.key == "group" or (place.parent is tree and place.arg_key == "expressions")
    )


def _of_tables(tree: Any, exp: Any, tables: Collection[int]) -> Iterator[Any]:
    """The columns that a real table must have. A subquery's own names for its columns are left out."""
    listed = (each.name for alias in tree.find_all(exp.TableAlias) for each in alias.columns)
    defined = {name.lower() for name in (*listed, *(each.alias for each in tree.find_all(exp.Alias)))}
    owners = {each.alias_or_name.lower() for each in tree.find_all(exp.Table) if id(each) in tables}
    for column in tree.find_all(exp.Column):
        if not column.is_star and (column.table.lower() in owners or column.name.lower() not in defined):
            yield column
