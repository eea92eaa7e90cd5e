"""`redis_top()` of a whole table in one partition: the ranking that must be quickest."""

from functools import lru_cache
from typing import Any

from django_redis_index._orm.queries import Grouping
from django_redis_index.exceptions import NotServed
from django_redis_index.query import grouping, leases, results
from django_redis_index.query.driving import Steps
from django_redis_index.query.predicates import TRUE
from django_redis_index.query.rows import Read
from django_redis_index.store.ranking import read_top, top_call
from django_redis_index.store.searching import MAX_ROWS
from django_redis_index.sync.mirror import Mirror

_MAX_STOP = 2**62


class PlainTop:
    """What such a read needs that does not depend on its page."""

    def __init__(self, mirror: Mirror, field: Any, summed: Any) -> None:
        planning, wanted = Read(mirror.alias), grouping.board_for(mirror, Grouping(field, (), summed))
        share = grouping.share_of(planning, mirror, wanted, TRUE)
        if share is None:
            raise grouping.no_board(mirror, wanted, TRUE)
        self.mirror, self.board, self.steps = mirror, share.board, planning.steps
        self.loader = results.loader(mirror.layout, (share.board.column,), mirror.alias)

    def page(self, read: Read, queryset: Any, start: int, stop: int) -> Steps[list[tuple[Any, Any]]]:
        mirror, board, loader = self.mirror, self.board, self.loader
        read.steps += self.steps
        (reply,) = yield from leases.ask(
            mirror, (0,), lambda generation, lag: top_call(generation, lag, board, start, stop), read.insist
        )
        found = read_top(reply, board)
        if not (board.summed or loader.loads or loader.converters):
            return found
        values = loader.convert([[value] for value, _ in grouping.exact(mirror, board, found)], queryset.db)
        return [(value, board.total(total)) for (value,), (_, total) in zip(values, found, strict=True)]


@lru_cache(maxsize=1024)
def _prepared(mirror: Mirror, field: Any, summed: Any) -> PlainTop | None:
    try:
        return PlainTop(mirror, field, summed) if mirror.layout.partitions == 1 else None
    except NotServed:  # the general path finds another way, or says why not
        return None


def find(mirror: Mirror, field: Any, summed: Any, start: int, stop: int) -> PlainTop | None:
    return _prepared(mirror, field, summed) if stop - start <= MAX_ROWS and stop < _MAX_STOP else None
