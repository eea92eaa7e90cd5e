"""While a model with changed indexes waits for its new copy, the copy with the earlier ones serves.

That is a mirror like any other, of a declaration that is made again from the indexes that its head lists. Its
fingerprint proves that nothing else differs.
"""

from contextlib import suppress
from functools import lru_cache
from math import inf
from time import monotonic

from django.core.exceptions import FieldDoesNotExist

from django_redis_index._logging import FAULTS, logger
from django_redis_index._process import owned
from django_redis_index.exceptions import NotServed
from django_redis_index.indexes.parsing import parse
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.keys import WATCHES
from django_redis_index.store.state import Head
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import Mirror, locate, located

#: How often a process looks whether the new copy is there.
LOOK_SECONDS = 2.0


def is_unsettled(mirror: Mirror) -> bool:
    """Whether it takes a look at Redis to tell which copy serves."""
    _take_over_if_built(mirror)
    return monotonic() >= mirror.settled_until


def _take_over_if_built(mirror: Mirror) -> None:
    if mirror.store.was_live:
        mirror.earlier, mirror.settled_until = None, inf


def settle(mirror: Mirror, *, wait: bool = False) -> None:
    """Choose the copy that serves, and do a reader's share of building the new one."""
    heads, before = mirror.store.look(), mirror.earlier
    mirror.earlier = find(mirror, heads[0])
    mirror.settled_until = monotonic() + LOOK_SECONDS if mirror.earlier else inf
    if mirror.earlier:
        if not before:
            logger.info("Until the new copy of %s is built, the one with its earlier indexes serves.", mirror)
        with suppress(NotServed):
            upkeep.renew(mirror, wait=wait)
        _take_over_if_built(mirror)


def waiting() -> list[Mirror]:
    """The mirrors in whose place an earlier copy serves."""
    return [each for each in located() if each.earlier]


def build_now() -> bool:
    """For a read that needs a new index at once. Returns whether some new copy has taken over."""
    for mirror in (before := waiting()):
        settle(mirror, wait=True)
    return not all(each.earlier for each in before)


def find(mirror: Mirror, head: Head) -> Mirror | None:
    """Of the whole copies that differ only in their indexes, the one that was used last.

    None once the mirror has a copy of its own.
    """
    if head.live:
        return None
    others = head.fingerprints.keys() - {head.fingerprint}
    for fingerprint in sorted(others, key=lambda each: -int(head.own(b"seen", each) or 0)):
        live, listed = head.own(b"live", fingerprint), head.own(b"indexes", fingerprint)
        if not (live and listed) or live.startswith(WATCHES) or head.own(b"broken", live):
            continue
        with suppress(FieldDoesNotExist, *FAULTS):
            declaration = _with_indexes(mirror.declaration, listed.decode())
            found = declaration and locate(declaration, mirror.database)
            if found and found.store.fingerprint == fingerprint and not found.site.refusal:
                found.is_earlier = True
                return found
    return None


@owned
@lru_cache(maxsize=1024)
def _with_indexes(own: Declaration, listed: str) -> Declaration | None:
    """None if its copy holds a column that must now stay out of Redis."""
    earlier = own.with_indexes([parse(each) for each in listed.splitlines()[1:]])
    return None if earlier.faults or own.withheld_fields.keys() & set(earlier.stored_fields) else earlier
