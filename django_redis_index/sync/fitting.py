"""Which of a wildcard's tables `reindex` leaves out, so that the other mirrors fit below `maxmemory`."""

from collections.abc import Collection, Sequence
from math import inf
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K")


class Size(NamedTuple, Generic[K]):
    key: K
    wanted: int  # the bytes of the new copy
    held: int  # those of the copy that it replaces
    optional: bool  # only a wildcard asks for it


class Fit(NamedTuple, Generic[K]):
    order: list[K]
    watched: set[K]
    #: The most that the run adds to Redis at any moment, were all that is optional left out.
    least: int


def fit(sizes: Sequence[Size[K]], spare: float, budget: float = inf) -> Fit[K]:
    """Gives up the largest optional copies until the rest add at most `spare` bytes, and fit the `budget`."""
    optional = sorted((each for each in sizes if each.optional and each.wanted), key=lambda each: each.wanted)
    # Should an estimate be too low, it is the largest of a wildcard's that finds no room.
    ordered = [*(each for each in sizes if not (each.optional and each.wanted)), *optional]
    least, watched = _peak(ordered, {each.key for each in optional}), set[K]()
    total = sum(each.wanted for each in sizes)
    while optional and (_peak(ordered, watched) > max(spare, least) or total > budget):
        total -= optional[-1].wanted
        watched.add(optional.pop().key)
    return Fit(sorted((each.key for each in ordered), key=lambda key: key not in watched), watched, least)


def _peak(ordered: Sequence[Size[K]], watched: Collection[K]) -> int:
    """A new copy is filled beside the old one. An optional one can do without: the old one goes first."""
    peak, added = 0, -sum(each.held for each in ordered if each.key in watched)
    for each in ordered:
        if each.key not in watched:
            peak = max(peak, added + each.wanted - each.held * each.optional)
            added += each.wanted - each.held
    return peak
