"""A leaderboard's totals by one SQL statement, and so from one snapshot."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from django_redis_index.columns.column import Column
from django_redis_index.database.connection import Database
from django_redis_index.database.table import Table, param
from django_redis_index.indexes.leaderboards import Board

_SPLIT = 10**9


def totals(
    database: Database, table: Table, board: Board, values: Sequence[object]
) -> Iterator[tuple[bytes, Any, int, int | None]]:
    """Scope, value, rows and total of the groups with these values. No total if it is not a number."""
    grouped = [board.column, *filter(None, [board.within])]
    names = [f"c{column.position}" for column in grouped]
    exact = [
        _bytewise(database, each) for each in grouped if each.codec.kind == "text" and not each.codec.equal
    ]
    known = [param(database, board.column, value) for value in values if value is not None]
    tests = [f"{names[0]} IN ({', '.join(['%s'] * len(known))})"] * bool(known)
    tests += [f"{names[0]} IS NULL"] * (len(known) < len(values))
    select, params = table.select
    found = database.execute(
        f"WITH mirrored ({', '.join(f'c{column.position}' for column in table.columns)}) AS ({select}) "
        f"SELECT {', '.join(names)}, count(*), {_sums(database, board)} FROM mirrored "
        f"WHERE ({' OR '.join(tests)}) AND 1 = %s GROUP BY {', '.join(names + exact)}",
        [*params, *known, 1],
    )
    stored = table.layout.from_driver(grouped, [row[:-3] for row in found])
    for (value, *within), (*_, rows, high, low) in zip(stored, found, strict=True):
        scope = board.within.key(within[0]) if board.within else b""
        yield scope, value, rows, _whole(high or 0, low or 0) if board.summed else rows


def _whole(high: Any, low: Any) -> int | None:
    return int(high) * _SPLIT + int(low) if Decimal(low).is_finite() else None


def _sums(database: Database, board: Board) -> str:
    if board.summed is None:
        return "0, 0"
    amount = f"c{board.summed.position}" + (f" * {10**board.places}" if board.places else "")
    if database.connection.vendor != "sqlite":
        return f"0, sum({amount})"
    # SQLite keeps decimals as floats, and its sum() of integers overflows.
    if board.summed.codec.kind == "decimal":
        amount = f"CAST(round({amount}) AS INTEGER)"
    return f"sum({amount} / {_SPLIT}), sum({amount} %% {_SPLIT})"


def _bytewise(database: Database, column: Column) -> str:
    if database.connection.vendor == "mysql":
        return f"CAST(c{column.position} AS BINARY)"
    return f"c{column.position} COLLATE {database.quote(database.binary_collation)}"
