"""The kinds of index, behind the interface in `kind.py`, and the conditions that they match. No I/O."""

from django_redis_index.indexes.geo import GeoIndex
from django_redis_index.indexes.kind import Index
from django_redis_index.indexes.leaderboards import Leaderboard
from django_redis_index.indexes.sets import SetIndex
from django_redis_index.indexes.sorted import SortedIndex, UniqueIndex
from django_redis_index.indexes.text import TextIndex

__all__ = ["KINDS", "GeoIndex", "Index", "Leaderboard", "SetIndex", "SortedIndex", "TextIndex", "UniqueIndex"]

#: Asked for advice in this order.
KINDS: tuple[type[Index], ...] = (Leaderboard, SetIndex, TextIndex, GeoIndex, SortedIndex)
