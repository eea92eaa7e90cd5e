"""Leaderboard pages and ranks, merged exactly over partitions and shards."""

from __future__ import annotations  # or those of inner functions are evaluated on each read

from collections.abc import Sequence
from functools import partial
from typing import Any

from django_redis_index.exceptions import NotServed, PastLimit
from django_redis_index.query.execution import leased_reads
from django_redis_index.query.execution.steps import Steps, together
from django_redis_index.query.planning.plan import Binding, Share
from django_redis_index.store.ranking import BoardReply, GroupTotal, board_call, read_board
from django_redis_index.store.searching import MAX_ROWS

_MAX_OFFSET = 2**40  # past the end of any sorted set, and still exact in Lua


def _read_one(share: Share, binding: Binding, **wanted: Any) -> Steps[list[BoardReply]]:
    """One standing per partition. `wanted` is what `board_call` takes."""
    build = partial(board_call, board=share.board, scope=share.scope, **wanted)
    replies = yield from leased_reads.run_scripts(share.mirror, share.partitions, build, binding)
    return [read_board(reply, share.scope) for reply in replies]


def _read(shares: Sequence[Share], binding: Binding, **wanted: Any) -> Steps[list[BoardReply]]:
    """One standing per part: per partition of each share."""
    if len(shares) == 1:
        return (yield from _read_one(shares[0], binding, **wanted))
    parts = yield from together([_read_one(each, binding, **wanted) for each in shares])
    return [reply for part in parts for reply in part]


def _is_whole(shares: Sequence[Share]) -> bool:
    return len(shares) == 1 and len(shares[0].partitions) == 1


def _is_disjoint(shares: Sequence[Share]) -> bool:
    """Whether all rows of a group are in one part."""
    first = shares[0]
    return _is_whole(shares) or (len(shares) == 1 and first.mirror.layout.partition_by is first.board.column)


def _place(entry: GroupTotal) -> tuple[int, bytes]:
    return -entry[1], entry[0]


def _too_deep() -> NotServed:
    return PastLimit(
        f"Merging the leaderboard's partitions or databases takes more than {MAX_ROWS:,} entries of one.",
        "No index lifts this limit. The first places need the fewest entries.",
    )


def _totals(shares: Sequence[Share], binding: Binding, groups: Sequence[bytes]) -> Steps[list[GroupTotal]]:
    entries = []
    for at in range(0, len(groups), MAX_ROWS // 2):
        chunk = groups[at : at + MAX_ROWS // 2]
        standings = yield from _read(shares, binding, groups=chunk)
        for group, *totals in zip(chunk, *(each.totals for each in standings), strict=True):
            if present := [total for total in totals if total is not None]:
                entries.append((group, sum(present)))
    return entries


def _certain(shares: Sequence[Share], binding: Binding, depth: int) -> Steps[tuple[list[GroupTotal], bool]]:
    """The leaders that the first `depth` entries of each part prove, and whether that is every group."""
    standings = yield from _read(shares, binding, limit=depth)
    cut = [each.page[-1] for each in standings if each.size > depth]
    sums: dict[bytes, int] = {}
    for group, total in (entry for each in standings for entry in each.page):
        sums[group] = sums.get(group, 0) + total
    if not cut:
        return sorted(sums.items(), key=_place), True
    disjoint = _is_disjoint(shares)
    entries = list(sums.items()) if disjoint else (yield from _totals(shares, binding, list(sums)))
    bound = _bound(cut, disjoint)
    return sorted((entry for entry in entries if _place(entry) <= bound), key=_place), False


def _bound(cut: Sequence[GroupTotal], disjoint: bool) -> tuple[int, bytes]:
    """A place ahead of every group that is on no page. `cut` has the last entry of each partial page.

    Such a group has at most the sum of the last totals that are positive. If it has just that much, it
    ties with each of those entries, and so sorts after them all. Where it cannot gain by being in several
    parts, it sorts after the best of the last entries.
    """
    gains = [] if disjoint else [entry for entry in cut if entry[1] > 0]
    if gains:
        return -sum(total for _, total in gains), max(group for group, _ in gains)
    return min(map(_place, cut))


def _depths(first: int) -> list[int]:
    return [*(depth for step in range(5) if (depth := first * 4**step) < MAX_ROWS), MAX_ROWS]


def top(shares: Sequence[Share], binding: Binding, start: int, stop: int | None) -> Steps[list[GroupTotal]]:
    if _is_whole(shares):
        limit = MAX_ROWS + 1 if stop is None else min(stop - start, MAX_ROWS + 1)
        (reply,) = yield from _read_one(shares[0], binding, offset=min(start, _MAX_OFFSET), limit=limit)
        page = reply.page
    else:
        first = MAX_ROWS if stop is None else max(1, stop) if _is_disjoint(shares) else 2 * stop + 10
        for depth in _depths(first):
            leaders, complete = yield from _certain(shares, binding, depth)
            if complete or (stop is not None and len(leaders) >= stop):
                break
        else:
            raise _too_deep()
        page = leaders[start:stop]
    if len(page) > MAX_ROWS:
        raise PastLimit(
            f"The answer takes more than {MAX_ROWS:,} of the leaderboard's entries.",
            f"Ask for at most {MAX_ROWS:,} groups, in the order of their totals with the highest first.",
        )
    return page


def rank(shares: Sequence[Share], binding: Binding, group: bytes) -> Steps[int | None]:
    standings = yield from _read(shares, binding, groups=[group])
    totals = [each.totals[0] for each in standings if each.totals[0] is not None]
    if not totals:
        return None
    if _is_whole(shares):
        return standings[0].ahead + 1
    if _is_disjoint(shares):
        # The partition that has the group counts from its total of that moment, so it never passes itself.
        mark = (group, totals[0])
        again = yield from _read(shares, binding, mark=mark)
        pairs = zip(standings, again, strict=True)
        return 1 + sum((second if first.totals[0] is None else first).ahead for first, second in pairs)
    for depth in _depths(32):
        leaders, complete = yield from _certain(shares, binding, depth)
        places = {name: place for place, (name, _) in enumerate(leaders, 1)}
        if complete or group in places:
            return places.get(group)
    raise _too_deep()


def size(share: Share, binding: Binding) -> Steps[int]:
    """The number of groups."""
    if _is_disjoint([share]):
        return sum(each.size for each in (yield from _read([share], binding)))
    return len((yield from top([share], binding, 0, None)))
