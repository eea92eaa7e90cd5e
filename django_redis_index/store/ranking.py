"""Reading a leaderboard."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django_redis_index.schema import ordering
from django_redis_index.schema.columns import Board
from django_redis_index.store import scripts
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call
from django_redis_index.store.writing import BILLION

_TOTAL_DIGITS = 25


class Standing(NamedTuple):
    size: int  # groups in the scope
    page: list[tuple[bytes, int]]  # group and total, best first
    totals: list[int | None]  # of the groups that were asked for
    place: int  # of the group that was asked for, if it was the only one; else 0


def board_call(
    generation: Generation,
    lag: int,
    board: Board,
    scope: bytes,
    offset: int,
    limit: int,
    groups: Sequence[bytes],
) -> Call:
    keys = (generation.head, generation.index[board], generation.totals[board])
    return Call(
        scripts.BOARD, keys, (*generation.args, lag, scope, ordering.after(scope), offset, limit, *groups)
    )


def _total(digits: bytes) -> int:
    return (4 * 10**15 + 1) * BILLION - 1 - int(digits)


def read_standing(reply: list[Any], scope: bytes) -> Standing:
    _, _, size, members, places = reply
    start, end = len(scope), len(scope) + _TOTAL_DIGITS
    page = [(member[end:], _total(member[start:end])) for member in members]
    return Standing(
        size, page, [_total(each) if each else None for each in places[::2]], places[1] if places else 0
    )


def group_value(board: Board, group: bytes) -> Any:
    return board.column.from_json(group.rpartition(b"\0")[2])
