"""Which mirrors and indexes were declared on each day of the last weeks, and how often each was used.

The names of these counts are part of the stored format.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.columns.codecs import ModelField
from django_redis_index.schema import registry
from django_redis_index.store import tallies

#: The day for which this process has told what its code declares.
_told: set[int] = owned(set())


class Observation(NamedTuple):
    """Of one mirror or index."""

    #: The days on which it was declared and the site had reads, and the site's reads on those days.
    days: int
    site_reads: int
    uses: int
    writes: int


def of_index(label: str, index: str) -> str:
    return f"{label} {index}"


def of_field(field: ModelField) -> str:
    return f"{field.model._meta.label} .{field.name}"


def add(reads: int, used: Mapping[str, int], writes: Mapping[str, int]) -> None:
    """`used` goes by a model's label, or by `of_index()` or `of_field()`. `writes` are the tally's."""
    counts = {f"used {name}": count for name, count in used.items()}
    if not conf.settings().shadow:  # which may see only a share of the reads
        counts |= {**writes, "reads": reads}
        if reads and tallies.today() not in _told:
            counts |= {f"declared {name}": 1 for name in _declared()}
    if any(counts.values()):
        tallies.add_to_today(counts)
    if counts.get("reads"):
        _told.add(tallies.today())


def _declared() -> Iterator[str]:
    for each in registry.everything():
        if not (each.group or each.faults):
            yield each.label
            yield from (of_index(each.label, repr(index)) for index in each.options.get("indexes", ()))


def observation(days: Sequence[Counter[str]], name: str) -> Observation:
    """A use counts on whichever day it was."""
    own = [each for each in days if each[f"declared {name}"]]
    reads, writes = (sum(each[count] for each in own) for count in ("reads", f"writes {name}"))
    return Observation(len(own), reads, sum(each[f"used {name}"] for each in days), writes)
