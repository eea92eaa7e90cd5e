"""Leaderboard pages and ranks, merged exactly over partitions and shards."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from django_redis_index.exceptions import NotServed
from django_redis_index.query import leases
from django_redis_index.query.driving import Steps, together
from django_redis_index.schema.columns import MAX_AMOUNT, Board
from django_redis_index.store.ranking import Standing, board_call, read_standing
from django_redis_index.store.searching import MAX_ROWS
from django_redis_index.sync.mirror import Mirror

Entry = tuple[bytes, int]  # a group and its total


class Share(NamedTuple):
    """The part of a ranking that one database holds."""

    mirror: Mirror
    board: Board
    scope: bytes
    partitions: Sequence[int]


def _read(
    shares: Sequence[Share], insist: bool, offset: int, limit: int, groups: Sequence[bytes] = ()
) -> Steps[list[Standing]]:
    def one(share: Share) -> Steps[list[Standing]]:
        build = partial(
            board_call, board=share.board, scope=share.scope, offset=offset, limit=limit, groups=groups
        )
        replies = yield from leases.ask(share.mirror, share.partitions, build, insist)
        return [read_standing(reply, share.scope) for reply in replies]

    if len(shares) == 1:
        return (yield from one(shares[0]))
    return [standing for part in (yield from together([one(each) for each in shares])) for standing in part]


def _is_whole(shares: Sequence[Share]) -> bool:
    return len(shares) == 1 and len(shares[0].partitions) == 1


def _place(entry: Entry) -> tuple[int, bytes]:
    return -entry[1], entry[0]


def _too_deep() -> NotServed:
    return NotServed("limit", f"The answer takes more than {MAX_ROWS} of the leaderboard's entries.")


def _totals(shares: Sequence[Share], insist: bool, groups: Sequence[bytes]) -> Steps[list[Entry]]:
    entries = []
    for at in range(0, len(groups), MAX_ROWS // 2):
        chunk = groups[at : at + MAX_ROWS // 2]
        standings = yield from _read(shares, insist, 0, 0, chunk)
        for group, *totals in zip(chunk, *(each.totals for each in standings), strict=True):
            if present := [total for total in totals if total is not None]:
                entries.append((group, sum(present)))
    return entries


def _certain(shares: Sequence[Share], insist: bool, depth: int) -> Steps[tuple[list[Entry], bool]]:
    """The leaders that the first `depth` entries of each part prove, and whether that is every group.

    A group on none of those pages has at most the sum of their last totals. If it has just that much,
    it ties with the last entry of every part, and so sorts after each of those.
    """
    standings = yield from _read(shares, insist, 0, depth)
    cut = [each.page[-1] for each in standings if each.size > depth]
    sums: dict[bytes, int] = {}
    for group, total in (entry for each in standings for entry in each.page):
        sums[group] = sums.get(group, 0) + total
    if not cut:
        return sorted(sums.items(), key=_place), True
    entries = sorted((yield from _totals(shares, insist, list(sums))), key=_place)
    bound = (
        -sum(max(0, total) for _, total in cut),
        max((group for group, total in cut if total > 0), default=b""),
    )
    return [entry for entry in entries if _place(entry) <= bound], False


def _depths(first: int) -> list[int]:
    return [*(depth for step in range(5) if (depth := first * 4**step) < MAX_ROWS), MAX_ROWS]


def top(shares: Sequence[Share], insist: bool, start: int, stop: int | None) -> Steps[list[Entry]]:
    if _is_whole(shares) and start < 2**31:
        limit = MAX_ROWS + 1 if stop is None else min(stop - start, MAX_ROWS + 1)
        (standing,) = yield from _read(shares, insist, start, limit)
        page = standing.page
    else:
        for depth in _depths(MAX_ROWS if stop is None else 2 * stop + 10):
            leaders, complete = yield from _certain(shares, insist, depth)
            if complete or (stop is not None and len(leaders) >= stop):
                break
        else:
            raise _too_deep()
        page = leaders[start:stop]
    if len(page) > MAX_ROWS:
        raise _too_deep()
    if any(abs(total) >= MAX_AMOUNT for _, total in page):
        raise NotServed("limit", "A total is beyond 64 bits, where databases differ.")
    return page


def rank(shares: Sequence[Share], insist: bool, group: bytes) -> Steps[int | None]:
    standings = yield from _read(shares, insist, 0, 0, [group])
    if _is_whole(shares) or not any(each.place for each in standings):
        return standings[0].place or None
    for depth in _depths(32):
        leaders, complete = yield from _certain(shares, insist, depth)
        places = {name: place for place, (name, _) in enumerate(leaders, 1)}
        if complete or group in places:
            return places.get(group)
    raise _too_deep()
