"""What a SQL statement writes, as far as its text tells.

The plain statements that the ORM makes are taken apart. Anything else counts as writing every table
that it mentions, in rows unknown.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

_NAME = r"""["`]([^"`]+)["`]"""
_PLAIN = re.compile(
    rf"(UPDATE|DELETE FROM|INSERT(?: OR IGNORE| IGNORE)? INTO) {_NAME}(?= SET | WHERE | \(|$)"
)
_TRICKY = re.compile(r";|--|/\*|\$")
_TOKENS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[()]| WHERE | RETURNING """)
_BY_COLUMN = re.compile(rf"{_NAME}\.{_NAME} (?:= %s|IN \(%s(?:, %s)*\))")
_VALUES = re.compile(r" \(([^()]*)\) VALUES ((?:\(%s(?:, %s)*\)(?:, )?)+)(?: ON CONFLICT DO NOTHING)?")
_UPSERT = re.compile(r"\bDO\s+UPDATE\b|\bON\s+DUPLICATE\s+KEY\b", re.IGNORECASE)
_NEVER_WRITES = re.compile(
    r"\s*(CREATE|SAVEPOINT|RELEASE|ROLLBACK|SET|SHOW|PRAGMA|COMMENT)\b[^;]*;?\s*$", re.I
)
_WRITES = re.compile(
    r"\b(INSERT|(?<!FOR )(?<!KEY )UPDATE|DELETE|REPLACE(?!\()|MERGE|TRUNCATE|COPY|LOAD|ALTER|DROP|RENAME)\b",
    re.I,
)
_ANYWHERE = re.compile(
    r"(?:^|;)\s*(?:CALL|DO|EXECUTE)\b|\bTRUNCATE\b.*\bCASCADE\b", re.IGNORECASE | re.DOTALL
)


class Statement(NamedTuple):
    verb: str  # "insert", "update", "delete", "other", or "any" if it may write tables that it does not name
    table: str = ""
    body: str = ""  # between the table and WHERE or RETURNING
    where: str = ""
    upsert: bool = False
    returning: bool = False
    #: Where parameters give the written rows: the columns, and how many rows the last parameters hold.
    columns: tuple[str, ...] = ()
    rows: int = 0

    def assigns(self, key: Sequence[str]) -> bool:
        return self.verb == "update" and _assigns(self.body, tuple(key))

    def keys(self, key: Sequence[str], params: Any) -> list[Sequence[Any]] | None:
        """The values of the `key` columns in the rows that it writes. None if the text does not tell."""
        width = len(self.columns)
        if not set(key) <= set(self.columns) or not isinstance(params, list | tuple) or self.assigns(key):
            return None
        given = params[len(params) - self.rows * width :]
        return list(zip(*(given[self.columns.index(column) :: width] for column in key), strict=True))


def _assigns(body: str, key: tuple[str, ...]) -> bool:
    columns = "|".join(map(re.escape, key))
    return bool(re.search(rf"""(?:^ SET|,)\s*\(?["`]?(?:{columns})["`]?\s*[=,)]""", body, re.IGNORECASE))


def parse(sql: str) -> Statement | None:
    """None if the statement writes nothing."""
    return _parse_short(sql) if len(sql) < 4000 else _parse(sql)


def _parse(sql: str) -> Statement | None:
    plain = _PLAIN.match(sql)
    if not plain or _TRICKY.search(sql):
        if _ANYWHERE.search(sql):
            return Statement("any")
        return Statement("other") if _WRITES.search(sql) and not _NEVER_WRITES.match(sql) else None
    verb, table = plain[1][:6].lower(), plain[2]
    body, where, returning = _clauses(sql[plain.end() :], verb == "insert")
    statement = Statement(verb, table, body, where, verb == "insert" and bool(_UPSERT.search(sql)), returning)
    if verb == "insert" and (values := _VALUES.fullmatch(body.rstrip())):
        columns = tuple(re.findall(_NAME, values[1]))
        if len(columns) * values[2].count("(") == sql.count("%s"):
            return statement._replace(columns=columns, rows=values[2].count("("))
    elif (by := _BY_COLUMN.fullmatch(where)) and by[1] == table and not sql.rpartition(where)[2].count("%s"):
        return statement._replace(columns=(by[2],), rows=where.count("%s"))
    return statement


_parse_short = lru_cache(maxsize=1024)(_parse)


def _clauses(rest: str, inserts: bool) -> tuple[str, str, bool]:
    if inserts:
        body, returning, _ = rest.partition(" RETURNING ")
        return body, "", bool(returning)
    depth, where, end = 0, None, len(rest)
    for token in _TOKENS.finditer(rest):
        depth += (token[0] == "(") - (token[0] == ")")
        if depth == 0 and token[0] == " WHERE ":
            where = token
        elif depth == 0 and token[0] == " RETURNING ":
            end = token.start()
            break
    if where is None:
        return rest[:end], "", end < len(rest)
    return rest[: where.start()], rest[where.end() : end], end < len(rest)


def mentions(sql: str, table: str) -> bool:
    name = table.strip('"`').rpartition('"."')[2]
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", sql, re.IGNORECASE))
