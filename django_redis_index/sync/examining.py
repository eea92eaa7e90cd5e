"""Whether a generation can still be trusted: it cannot once the triggers may have missed a change."""

from collections.abc import Sequence
from math import inf

from django_redis_index._logging import logger
from django_redis_index.database.log import Head
from django_redis_index.exceptions import NotBuilt
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import View
from django_redis_index.sync.mirror import Mirror

#: The catalogue is read in full this often, and whenever the short look at it in each poll shows a change.
EXAMINE_SECONDS = 300.0

NOT_IN_REDIS = "it is not in Redis"
CHANGED = "its table, its triggers or the database server changed"
LEFT_BEHIND = "the log no longer continues from where the mirror stands"
REWRITTEN = "its table was emptied, migrated or written unseen"
MIGRATING = "a migration is changing its tables"


def not_built(mirror: Mirror, why: str) -> NotBuilt:
    label = mirror.declaration.model._meta.label
    return NotBuilt(
        f"The mirror of {mirror} is not usable: {why}.", f"Run `manage.py redis_index_reindex {label}`."
    )


def sound_live(views: Sequence[View]) -> list[Generation]:
    return [each for view in views if (each := view.sound(view.live))]


def require_sound(mirror: Mirror, views: Sequence[View]) -> None:
    for view in views:
        if not view.sound(view.live):
            raise not_built(mirror, view.of(view.live, b"broken").decode() if view.live else NOT_IN_REDIS)


def mark_broken(mirror: Mirror, views: list[View], generations: Sequence[Generation], why: str) -> None:
    for each in generations:
        mirror.store.mark_broken(each, why)
        views[each.partition].fields[b"broken:" + each.id] = why.encode()
    if generations:
        logger.warning("The mirror of %s must be rebuilt: %s.", mirror, why)


def has_changed(view: View, generation: Generation, head: Head) -> bool:
    """Whether something has happened to the generation's tables that the triggers may not have seen."""
    return view.of(generation, b"signature") != head.signature.encode()


def break_all(mirror: Mirror, views: list[View], why: str) -> None:
    mark_broken(mirror, views, _sound(views), why)


def _sound(views: Sequence[View]) -> list[Generation]:
    return [each for view in views for each in (view.sound(view.live), view.sound(view.next)) if each]


def examine(mirror: Mirror, views: list[View]) -> Head:
    """Read the catalogue, after `views`. Marks as broken what may have missed a change."""
    head = mirror.log.head(mirror.database)
    if head is None or head.paused or not head.complete:
        why = MIGRATING if head and head.paused else "its triggers are missing"
        break_all(mirror, views, why)
        raise not_built(mirror, why)
    changed = [each for each in _sound(views) if has_changed(views[each.partition], each, head)]
    mark_broken(mirror, views, changed, CHANGED)
    _move_version_after_ddl(mirror, views)
    return head


def _move_version_after_ddl(mirror: Mirror, views: list[View]) -> None:
    """The signature covers what the mirror holds, but a remembered answer may have read any column."""
    seen = {views[each.partition].of(each, b"examined").partition(b" ")[0] for each in sound_live(views)}
    if seen := seen - {b""}:
        poll = mirror.log.poll(mirror.database)
        if poll is None or seen != {poll.catalogue.encode()}:
            mirror.store.move_version()


def unexamined_for(views: Sequence[View], catalogue: str) -> float:
    """The seconds since the live generations were examined. Infinite if the catalogue has changed since."""
    longest = 0.0
    for each in sound_live(views):
        seen, _, time = views[each.partition].of(each, b"examined").decode().partition(" ")
        longest = max(
            longest, abs(views[each.partition].time - int(time)) / 1e6 if seen == catalogue else inf
        )
    return longest
