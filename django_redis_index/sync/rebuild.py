"""Rebuild: fill a new generation page by page while the old one serves, then switch.

Every step is a compare-and-set in Redis, so any process may take the next one, and a killed run resumes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from django_redis_index import signals
from django_redis_index._logging import logger
from django_redis_index.exceptions import NotServed
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import FILLED, View
from django_redis_index.sync import catchup, filling
from django_redis_index.sync.mirror import Mirror

PAGE_ROWS = 1000
Progress = Callable[[int], object]


def _ignore(rows: int) -> None:
    pass


def begin(mirror: Mirror, views: list[View], partitions: Sequence[int]) -> None:
    """Give these partitions an unfinished generation, unless they have a sound one."""
    head = catchup.examine(mirror, views)
    lacking = [number for number in partitions if not views[number].sound(views[number].next)]
    # Sealed first, so that the new generation need not replay what its fill is about to read.
    last = catchup.seal_all(mirror, 20) if lacking and head.unsealed else head.last
    started = [mirror.store.start(n, views[n], catchup.spell(last), head.signature) for n in lacking]
    if any(started):
        logger.info("Rebuilding the mirror of %s.", mirror)
        signals.rebuild_started.send_robust(mirror.declaration.model, using=mirror.alias)


def advance(mirror: Mirror, pages: int, progress: Progress = _ignore) -> bool:
    """Do a bounded part of the rebuild. Returns whether none is left to do."""
    views = mirror.store.look()
    if not any(view.next for view in views):
        return True
    head = catchup.examine(mirror, views)
    sealed = catchup.seal(mirror) if head.unsealed else None
    building = [each for view in views if (each := view.sound(view.next))]
    # Following the log all along keeps the cursor young, however long the fill takes.
    near = catchup.replay(mirror, views, building, sealed[0] if sealed else head.last, pages * 10)
    for view in views:
        if view.next and not view.sound(view.next):
            raise catchup.not_built(mirror, view.of(view.next, b"broken").decode())
    groups: dict[bytes, list[Generation]] = defaultdict(list)
    for each in building:
        groups[views[each.partition].of(each, b"fill")].append(each)
    for position, group in groups.items():
        for _ in range(pages):
            if position != FILLED:
                position = fill_page(mirror, group, position, progress)
        near = near and position == FILLED
    if near and sum(map(mirror.store.switch, building)) == len(building):
        rows = mirror.store.rows(building)
        logger.info("Rebuilt the mirror of %s: %d rows.", mirror, rows)
        signals.rebuild_finished.send_robust(mirror.declaration.model, using=mirror.alias, rows=rows)
        return True
    return False


def fill_page(mirror: Mirror, group: list[Generation], position: bytes, progress: Progress) -> bytes:
    """A sync of the next PAGE_ROWS rows by pk. Returns the new fill position."""
    position, rows = filling.fill(mirror, group, position, PAGE_ROWS)
    progress(rows)
    return position


def refuse_unfit(mirror: Mirror) -> None:
    if mirror.site.refusal:
        raise NotServed("database", f"{mirror} cannot be mirrored. {mirror.site.refusal}")
