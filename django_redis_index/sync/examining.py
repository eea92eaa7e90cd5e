"""Whether a generation can still be trusted: it cannot once the triggers may have missed a change."""

from collections.abc import Sequence
from math import inf

from django_redis_index._logging import logger
from django_redis_index.database.log import LogHead
from django_redis_index.exceptions import NotBuilt
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import Head
from django_redis_index.sync.mirror import Mirror

#: The catalogue is read in full this often, and whenever the short look at it in each poll shows a change.
#: Only MySQL's short look is known to miss some.
EXAMINE_SECONDS = {"mysql": 300.0, "postgresql": 6 * 3600.0, "sqlite": 6 * 3600.0}

NOT_IN_REDIS = "it is not in Redis"
CHANGED = "its table, its triggers or the database server changed"
LEFT_BEHIND = "the log no longer continues from where the mirror stands"
REWRITTEN = "its table was emptied, migrated or written unseen"
MIGRATING = "a migration is changing its tables"


def seconds_trusted(mirror: Mirror) -> float:
    return EXAMINE_SECONDS[mirror.site.dialect.vendor]


def not_built(mirror: Mirror, why: str) -> NotBuilt:
    label = mirror.declaration.model._meta.label
    return NotBuilt(
        f"The mirror of {mirror} is not usable: {why}.", f"Run `manage.py redis_index_reindex {label}`."
    )


def sound_live(heads: Sequence[Head]) -> list[Generation]:
    return [each for head in heads if (each := head.sound(head.live))]


def require_sound(mirror: Mirror, heads: Sequence[Head]) -> None:
    for head in heads:
        if not head.sound(head.live):
            raise not_built(mirror, head.of(head.live, b"broken").decode() if head.live else NOT_IN_REDIS)


def mark_broken(mirror: Mirror, heads: list[Head], generations: Sequence[Generation], why: str) -> None:
    for each in generations:
        mirror.store.mark_broken(each, why)
        heads[each.partition].fields[b"broken:" + each.id] = why.encode()
    if generations:
        logger.warning("The mirror of %s must be rebuilt: %s.", mirror, why)


def has_changed(head: Head, generation: Generation, log_head: LogHead) -> bool:
    """Whether something has happened to the generation's tables that the triggers may not have seen."""
    return head.of(generation, b"signature") != log_head.signature.encode()


def break_all(mirror: Mirror, heads: list[Head], why: str) -> None:
    mark_broken(mirror, heads, _sound(heads), why)


def _sound(heads: Sequence[Head]) -> list[Generation]:
    return [each for head in heads for each in (head.sound(head.live), head.sound(head.next)) if each]


def examine(mirror: Mirror, heads: list[Head]) -> LogHead:
    """Read the catalogue, after `heads`. Marks as broken what may have missed a change."""
    log_head = mirror.log.head(mirror.database)
    if log_head is None or log_head.paused or not log_head.complete:
        why = MIGRATING if log_head and log_head.paused else "its triggers are missing"
        break_all(mirror, heads, why)
        raise not_built(mirror, why)
    changed = [each for each in _sound(heads) if has_changed(heads[each.partition], each, log_head)]
    mark_broken(mirror, heads, changed, CHANGED)
    _move_version_after_ddl(mirror, heads)
    return log_head


def _move_version_after_ddl(mirror: Mirror, heads: list[Head]) -> None:
    """The signature covers what the mirror holds, but a remembered answer may have read any column."""
    seen = {heads[each.partition].of(each, b"examined").partition(b" ")[0] for each in sound_live(heads)}
    if seen := seen - {b""}:
        poll = mirror.log.poll(mirror.database)
        if poll is None or seen != {poll.catalogue.encode()}:
            mirror.store.move_version()


def unexamined_for(heads: Sequence[Head], catalogue: str) -> float:
    """The seconds since the live generations were examined. Infinite if the catalogue has changed since."""
    longest = 0.0
    for each in sound_live(heads):
        seen, _, time = heads[each.partition].of(each, b"examined").decode().partition(" ")
        longest = max(
            longest, abs(heads[each.partition].time - int(time)) / 1e6 if seen == catalogue else inf
        )
    return longest
