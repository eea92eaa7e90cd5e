"""What a statement of DDL takes away from a table, as far as its text tells."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from django_redis_index.columns.dialect import plain_name
from django_redis_index.database.connection import Database

_NAME = r"""(?:"[^"]+"|`[^`]+`|[\w$]+)"""
_TABLE = rf"{_NAME}(?:\.{_NAME})?"
_IF = r"(?:IF\s+(?:NOT\s+)?EXISTS\s+)?"
_COLUMN = rf"(?:COLUMN\s+)?{_IF}(?!(?:CONSTRAINT|INDEX|KEY|PRIMARY|FOREIGN|CHECK|PARTITION|TO|AS)\b)({_NAME})"


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE | re.DOTALL)


_DEFINES = _compile(r"\b(?:TABLES?|INDEX)\b")
_NAME_OR_TEXT = _compile(r"""("[^"]*"|`[^`]*`)|'[^']*'|--[^\n]*|/\*.*?\*/""")
_REMOVES = _compile(rf"\b(?:DROP|RENAME)\s+TABLES?\s+{_IF}({_TABLE}(?:(?:\s*,\s*|\s+TO\s+){_TABLE})*)")
_ALTERS = _compile(rf"\bALTER\s+(?:ONLINE\s+|IGNORE\s+)*TABLE\s+{_IF}(?:ONLY\s+)?({_TABLE})([^;]*)")
_MOVES = _compile(rf"(?:^|,)\s*(?:SET\s+SCHEMA\b|RENAME\s+(?:(?:TO|AS)\s+)?{_TABLE}\s*(?:,|$))")
_TAKES = _compile(rf"(?:^|,)\s*(?:DROP|CHANGE|RENAME)\s+{_COLUMN}")
_CONVERTS = _compile(rf"(?:^|,)\s*ALTER\s+{_COLUMN}\s+(?:SET\s+DATA\s+)?TYPE\b")
_ADDS_KEY = _compile(rf"\bCREATE\s+UNIQUE\s+INDEX\s+{_IF}{_TABLE}\s+ON\s+({_NAME})")
_DROPS_INDEX = _compile(rf"\bDROP\s+INDEX\s+{_IF}({_TABLE})")


class Loss(NamedTuple):
    """A table that is dropped or renamed, or columns that are dropped, renamed or converted."""

    spelled: str  # the table, as the statement names it
    columns: frozenset[str] | None = None  # None: all of it

    @property
    def table(self) -> str:
        return _unqualified(self.spelled)


def _unqualified(spelled: str) -> str:
    name: str = re.findall(_NAME, spelled)[-1]
    return name.strip('"`')


def losses(database: Database, sql: str) -> Iterator[Loss]:
    """Nothing for a statement that only adds, or that changes defaults, constraints, comments or rows."""
    if not _DEFINES.search(sql):
        return
    words = _NAME_OR_TEXT.sub(lambda match: match[1] or " ", sql)
    for listed in _REMOVES.findall(words):
        yield from (Loss(each) for each in re.findall(_TABLE, listed) if each.upper() != "TO")
    for table, actions in _ALTERS.findall(words):
        if _MOVES.search(actions):
            yield Loss(table)
        elif columns := _TAKES.findall(actions) + _CONVERTS.findall(actions):
            yield Loss(table, frozenset(map(plain_name, columns)))
    if database.connection.vendor == "sqlite":  # its triggers spell out the table's unique indexes
        yield from map(Loss, _ADDS_KEY.findall(words))
        owner = "SELECT tbl_name FROM sqlite_master WHERE lower(name) = %s AND sql LIKE 'CREATE UNIQUE%%'"
        for index in _DROPS_INDEX.findall(words):
            for (table,) in database.execute(owner, [_unqualified(index).lower()]):
                yield Loss(database.quote(table))
