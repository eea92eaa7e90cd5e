"""Reading a leaderboard."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django_redis_index.columns import ordering
from django_redis_index.indexes.leaderboards import Board
from django_redis_index.store import scripts
from django_redis_index.store.keys import Generation
from django_redis_index.store.scripts import Call
from django_redis_index.store.searching import LeaseCheck
from django_redis_index.store.writing import BILLION

GroupTotal = tuple[bytes, int]  # a group and its total

_TOTAL_DIGITS = 25
_TOP = (4 * 10**15 + 1) * BILLION - 1  # a ranking holds this less the total, so that the best come first


class BoardReply(NamedTuple):
    size: int  # groups in the scope
    page: list[GroupTotal]  # best first
    totals: list[int | None]  # of the groups that were asked for
    ahead: int  # entries before the mark, or else before the one group that was asked for


def board_call(
    generation: Generation,
    lease_check: LeaseCheck,
    board: Board,
    scope: bytes,
    offset: int = 0,
    limit: int = 0,
    groups: Sequence[bytes] = (),
    mark: GroupTotal | None = None,
) -> Call:
    keys = (generation.head, generation.index[board], generation.totals[board])
    spelled = b"%0*d%b" % (_TOTAL_DIGITS, _TOP - mark[1], mark[0]) if mark else b""
    page = (scope, ordering.after(scope), b"%d" % offset, b"%d" % limit)
    return Call(scripts.BOARD, keys, (*generation.args, lease_check, *page, spelled, *groups))


def read_board(reply: list[Any], scope: bytes) -> BoardReply:
    _, _, size, members, totals, ahead = reply
    start, end = len(scope), len(scope) + _TOTAL_DIGITS
    page = [(member[end:], _TOP - int(member[start:end])) for member in members]
    return BoardReply(size, page, [_TOP - int(each) if each else None for each in totals], ahead)


def with_values(board: Board, entries: Sequence[GroupTotal]) -> list[tuple[Any, int]]:
    """Each group's stored value, and its total."""
    from_json = board.column.from_json
    return [(from_json(group.rpartition(b"\0")[2]), total) for group, total in entries]
