"""What a SQL statement writes, as far as its text tells.

The plain statements that the ORM makes are taken apart. Anything else counts as writing every table
that it mentions, in rows unknown.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from django_redis_index.capture import parameters
from django_redis_index.capture.parameters import NAME, Places
from django_redis_index.columns.dialect import plain_name

Keys = list[Sequence[object]] | None

_PLAIN = re.compile(rf"(UPDATE|DELETE FROM|INSERT(?: OR IGNORE| IGNORE)? INTO) {NAME}(?= SET | WHERE | \(|$)")
_TRICKY = re.compile(r";|--|/\*|\$|(?<!ESCAPE ')\\'")
_UPSERT = re.compile(r"\bDO\s+UPDATE\b|\bON\s+DUPLICATE\s+KEY\b", re.IGNORECASE)
_INERT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|--\s[^\n]*|/\*.*?\*/""", re.DOTALL)
_ODD_QUOTING = re.compile(r"[\\$#\[]|/\*M?!|--\S")
_NEVER_WRITES = re.compile(
    r"\s*(CREATE(?!\s+OR\s+REPLACE\s+TABLE)|SAVEPOINT|RELEASE|ROLLBACK|SET(?!\s+STATEMENT)|SHOW|PRAGMA|COMMENT"
    r"|GRANT|REVOKE)\b[^;]*;?\s*$",
    re.IGNORECASE,
)
_WRITES = re.compile(
    r"\b(INSERT|(?<!FOR )(?<!KEY )UPDATE|DELETE|(?:REPLACE|TRUNCATE)(?!\()"
    r"|SET\s+STATEMENT|MERGE|COPY|LOAD|ALTER|DROP|RENAME)\b",
    re.IGNORECASE,
)
_RETURNS = re.compile(r"\bRETURNING\b", re.IGNORECASE)
_STANDALONE = re.compile(r"\b(BEGIN|START|COMMIT|CONCURRENTLY)\b", re.IGNORECASE)
_ANYWHERE = re.compile(
    r"(?:^|;)\s*(?:CALL|DO|EXECUTE)\b|\bTRUNCATE\b.*\bCASCADE\b", re.IGNORECASE | re.DOTALL
)


class ParsedWrite(NamedTuple):
    verb: str  # "insert", "update", "delete", "other", or "any" if it may write tables that it does not name
    table: str = ""
    body: str = ""  # between the table and WHERE or RETURNING
    where: str | None = None  # None if it is no condition on this table alone
    upsert: bool = False
    returning: bool = False
    places: Places = {}
    arrays: bool = False
    inserts: bool = False
    standalone: bool = False  # it may begin or commit, so no transaction of ours may enclose it
    columns: tuple[str, ...] = ()  # all that an UPDATE sets, where that is known

    def assigns(self, key: tuple[str, ...]) -> bool:
        if self.columns:
            return _overlap(key, self.columns)
        return self.verb == "update" and bool(_assignment(key).search(self.body))

    def keys(self, key: tuple[str, ...], params: object) -> Keys:
        """The values of the `key` columns in the rows that it may write. None if the text does not tell."""
        if not isinstance(params, list | tuple) or self.assigns(key):
            return None
        try:
            columns = [[params[at] for at in self.places[column]] for column in key]
            keys: Keys = list(zip(*(each[0] if self.arrays else each for each in columns), strict=True))
        except (LookupError, TypeError, ValueError):
            return None
        if self.verb != "insert":
            return keys if len(key) == 1 or len(columns[0]) == 1 else None
        # Given NULL, or on MySQL 0, the database chooses the pk.
        return None if any(value is None or value == 0 for row in keys or () for value in row) else keys


@lru_cache(maxsize=1024)
def _overlap(key: tuple[str, ...], columns: tuple[str, ...]) -> bool:
    return not set(map(plain_name, key)).isdisjoint(map(plain_name, columns))


@lru_cache(maxsize=1024)
def _assignment(key: tuple[str, ...]) -> re.Pattern[str]:
    columns = "|".join(map(re.escape, key))
    return re.compile(rf"""(?:^ SET|,)\s*\(?(?:[\w"`]+\.)?["`]?(?:{columns})["`]?\s*[=,)]""", re.IGNORECASE)


@lru_cache(maxsize=1024)
def plain_table(start: str) -> str:
    """The one table, in lower case, that a statement which starts so writes. Empty if that is not plain."""
    return plain[2].lower() if (plain := _PLAIN.match(start)) else ""


def parse(sql: str) -> ParsedWrite | None:
    """None if the statement writes nothing."""
    return _parse_short(sql) if len(sql) < 4000 else _parse(sql)


def _parse(sql: str) -> ParsedWrite | None:
    plain = _PLAIN.match(sql)
    if not plain or _TRICKY.search(sql):
        words = sql if _ODD_QUOTING.search(sql) else _INERT.sub(" ", sql)
        if _ANYWHERE.search(words):
            return ParsedWrite("any", standalone=True)
        if not (write := _WRITES.search(words)) or _NEVER_WRITES.match(words):
            return None
        return ParsedWrite(
            "other",
            returning=bool(_RETURNS.search(words)),
            inserts=write[1].upper() in ("INSERT", "REPLACE"),
            standalone=bool(_STANDALONE.search(words)),
        )
    verb, table, rest = plain[1][:6].lower(), plain[2], sql[plain.end() :]
    if verb == "insert":
        body, returning, _ = rest.partition(" RETURNING ")
        upsert = bool(_UPSERT.search(sql))
        places, arrays = ({}, False) if upsert else parameters.of_insert(body)
        return ParsedWrite(verb, table, body, None, upsert, bool(returning), places, arrays, inserts=True)
    clauses = {token[1].upper(): token for token in parameters.outermost(parameters.CLAUSES, rest)}
    end = clauses["RETURNING"].start() if "RETURNING" in clauses else len(rest)
    body, where = rest[:end], ""
    if "WHERE" in clauses:
        body, where = rest[: clauses["WHERE"].start()], rest[clauses["WHERE"].end() : end].strip()
    if "FROM" in clauses:
        return ParsedWrite(verb, table, body, returning=end < len(rest))
    places = parameters.of_where(table, where, parameters.count(body))
    columns = parameters.assigned(body) if verb == "update" else ()
    return ParsedWrite(verb, table, body, where, returning=end < len(rest), places=places, columns=columns)


_parse_short = lru_cache(maxsize=1024)(_parse)


def without_comments(sql: str) -> str:
    return _INERT.sub(lambda part: " " if part[0][0] in "-/" else part[0], sql)


def bare(table: str) -> str:
    """A `db_table` without its quotes, schema and case, all of which a statement may spell otherwise."""
    return table.strip('"`').rpartition('"."')[2].lower()


def mentions(sql: str, table: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(bare(table))}(?!\w)", sql, re.IGNORECASE))
