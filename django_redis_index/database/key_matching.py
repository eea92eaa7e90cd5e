"""The SQL that finds the rows which have given values in a key, in the form that costs the database least."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from django_redis_index.database.connection import Database

#: Up to so many values are simply listed. More consecutive numbers than this are worth a range.
FEW = 100
_ARRAY_TYPES = {"integer": "bigint[]", "text": "text[]", "uuid": "uuid[]"}


class Match(NamedTuple):
    sql: str
    params: list[Any]


def listed(columns: str, width: int, values: Sequence[object]) -> Match:
    """`values` has those of one row after those of another."""
    mark = f"({', '.join(['%s'] * width)})" if width > 1 else "%s"
    return Match(f"({columns}) IN ({', '.join([mark] * (len(values) // width))})", list(values))


def any_of(matches: Sequence[Match]) -> Match:
    sql = " OR ".join([each.sql for each in matches])
    return Match(f"({sql})", [value for each in matches for value in each.params])


def in_unique_column(
    database: Database, column: str, kind: str, values: Sequence[Any], *, by_index: bool = True
) -> Match:
    """For a column that has a unique index of its own, and whose real type is of this kind.

    Turn `by_index` off where the values name much of the table, so that a scan of it is no mistake.
    """
    if len(values) <= FEW or not database.has_arrays or kind not in _ARRAY_TYPES:
        return listed(column, 1, values)
    runs, rest = _runs(values) if kind == "integer" else ([], list(values))
    matches = [Match(f"{column} BETWEEN %s AND %s", [run[0], run[-1]]) for run in runs]
    if rest:
        array = f"%s::{_ARRAY_TYPES[kind]}"
        if by_index:  # a planner that sees the values weighs each, and often scans the whole table
            array = f"(SELECT {array})::{_ARRAY_TYPES[kind]}"
        matches.append(Match(f"{column} = ANY ({array})", [rest]))
    return any_of(matches)


def _runs(numbers: Sequence[int]) -> tuple[list[list[int]], list[int]]:
    """The long runs that lack no number, and the other numbers."""
    runs, rest = [], []
    for _, pairs in groupby(enumerate(sorted(set(numbers))), lambda pair: pair[1] - pair[0]):
        if len(run := [number for _, number in pairs]) > FEW:
            runs.append(run)
        else:
            rest += run
    return runs, rest
