"""The kinds of index, behind the interface in `kind.py`, and the conditions that they match. No I/O."""

from django_redis_index.indexes.kind import Index
from django_redis_index.indexes.leaderboards import Leaderboard
from django_redis_index.indexes.sets import SetIndex
from django_redis_index.indexes.sorted import SortedIndex, UniqueIndex

__all__ = ["KINDS", "Index", "Leaderboard", "SetIndex", "SortedIndex", "UniqueIndex"]

#: Asked for advice in this order.
KINDS: tuple[type[Index], ...] = (Leaderboard, SetIndex, SortedIndex)
