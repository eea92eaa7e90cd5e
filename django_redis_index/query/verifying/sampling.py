"""Which reads, pages and requests are compared."""

from contextlib import suppress
from random import Random

from django_redis_index import conf
from django_redis_index._process import one_per_process, owned
from django_redis_index.exceptions import NotServed
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.verifying import quarantine
from django_redis_index.query.verifying.naming import shape_name
from django_redis_index.store import differences

#: New shapes may take so many comparisons in advance. Later reads that are drawn pay them back.
MAX_ADVANCE = 500
_MAX_SEEN = 20_000

#: Not the module's own generator, whose sequence the application may have seeded.
_random = one_per_process(Random)


class Sampler:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.seen: set[tuple[str, str]] = set()
        self.advance, self.stamp = 0, b""


sampler = owned(Sampler())


def is_drawn() -> bool:
    return _random().random() < conf.settings().compared_share


def is_due(read: Read) -> bool:
    """Whether this served read is among the share that is compared."""
    if read.scope and read.scope.compares_all:
        return True
    if not is_drawn():
        return False
    owed = sampler.advance > 0
    sampler.advance -= owed
    return not owed


def may_be_new(read: Read, found: Answer) -> bool:
    """Whether `is_new()` is worth its round trip."""
    stamp = quarantine.known.listing.stamp
    if stamp != sampler.stamp or len(sampler.seen) >= _MAX_SEEN:  # a shape may have been released
        sampler.seen, sampler.stamp = set(), stamp
    return sampler.advance < MAX_ADVANCE and (shape_name(read), found.source) not in sampler.seen


def is_new(read: Read, found: Answer) -> bool:
    """Whether no process has compared its shape from this source yet. Then it is for the caller to do so."""
    sampler.seen.add(pair := (shape_name(read), found.source))
    with suppress(NotServed):
        if differences.claim(*pair):
            sampler.advance += conf.settings().compared_share < 1
            return True
    return False
