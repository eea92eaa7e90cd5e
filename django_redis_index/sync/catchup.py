"""Catch-up: replay the log into Redis, then grant the lease that lets readers trust the mirror."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from time import monotonic, sleep

from django.db import Error, OperationalError

from django_redis_index import conf
from django_redis_index._logging import logger
from django_redis_index.database.log import Cursor, Head, Sealed
from django_redis_index.exceptions import InTransaction, NoLease, NotBuilt, NotServed
from django_redis_index.schema.layout import Key
from django_redis_index.store.keys import Generation
from django_redis_index.store.state import View
from django_redis_index.store.writing import Step
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.syncing import Refused, sync

_TURN_SECONDS = 0.5
_FOLLOW_SECONDS = 30.0
_BATCHES_PER_QUERY = 20


def spell(cursor: Cursor) -> bytes:
    return f"{cursor.number} {cursor.token}".encode()


def cursor_of(view: View, generation: Generation) -> Cursor:
    number, token = view.of(generation, b"cursor").split()
    return Cursor(int(number), token.decode())


def not_built(mirror: Mirror, why: str) -> NotServed:
    label = mirror.declaration.model._meta.label
    return NotBuilt(f"The mirror of {mirror} is not usable: {why}.", f"Run `manage.py reindex {label}`.")


def mark_broken(mirror: Mirror, views: list[View], generations: Sequence[Generation], why: str) -> None:
    for each in generations:
        mirror.store.mark_broken(each, why)
        views[each.partition].fields[b"broken:" + each.id] = why.encode()
    if generations:
        logger.warning("The mirror of %s must be rebuilt: %s.", mirror, why)


def has_changed(view: View, generation: Generation, head: Head) -> bool:
    """Whether something has happened to the generation's tables that the triggers may not have seen."""
    same_shape = view.of(generation, b"shape") in (b"", head.shape.encode())
    return not same_shape or view.of(generation, b"signature") != head.signature.encode()


def examine(mirror: Mirror, views: list[View]) -> Head:
    """The end of the log, read after `views`. Marks as broken what may have missed a change."""
    head = mirror.log.head(mirror.database)
    sound = [each for view in views for each in (view.sound(view.live), view.sound(view.next)) if each]
    if head is None or head.paused or not head.complete:
        why = "a migration is changing its tables" if head and head.paused else "its triggers are missing"
        mark_broken(mirror, views, sound, why)
        raise not_built(mirror, why)
    changed = [each for each in sound if has_changed(views[each.partition], each, head)]
    for each in sound:  # a generation has no shape until it is first examined, which is before its first row
        if each not in changed and not views[each.partition].of(each, b"shape"):
            mirror.store.note_shape(each, head.shape, mirror.home)
    mark_broken(mirror, views, changed, "its table, its triggers or the database server changed")
    return head


def seal(mirror: Mirror) -> tuple[Cursor, bool] | None:
    """The end of the log, and whether nothing is left unsealed. None if someone else has the lock."""
    try:
        return mirror.log.seal(mirror.database)
    except OperationalError as error:
        if not mirror.database.held_up(error):
            raise
        return None


def seal_all(mirror: Mirror, rounds: int) -> Cursor:
    """A batch at or after every commit made before this call."""
    for _ in range(rounds):
        sealed = seal(mirror)
        if sealed is None:
            raise NoLease("Another connection holds the lock of the log.")
        if sealed[1]:
            return sealed[0]
    raise NoLease("The log has a backlog that is still being sealed.")


def _pks(mirror: Mirror, batch: Sealed) -> list[Key] | None:
    if batch.row_keys is None:
        return None
    try:
        keys = json.loads(batch.row_keys, parse_float=Decimal)
        return [mirror.layout.parse_pk(key) for key in keys if None not in key]
    except ValueError:
        return None


def replay(
    mirror: Mirror, views: list[View], generations: Sequence[Generation], last: Cursor, budget: int
) -> bool:
    """Sync at most `budget` batches. Returns whether every generation that is still sound reached `last`."""
    groups: dict[Cursor, list[Generation]] = defaultdict(list)
    for each in generations:
        groups[cursor_of(views[each.partition], each)].append(each)
    for cursor, group in groups.items():
        while cursor != last:
            if budget <= 0:
                return False
            limit = min(budget, _BATCHES_PER_QUERY, last.number - cursor.number)
            batches = mirror.log.after(mirror.database, cursor, limit) if limit > 0 else []
            if not batches or batches[0].before != cursor:
                mark_broken(mirror, views, group, "the log no longer continues from where the mirror stands")
                break
            for batch in batches:
                if (pks := _pks(mirror, batch)) is None:
                    mark_broken(mirror, views, group, "its table was emptied, migrated or written unseen")
                    return replay(mirror, views, [g for g in generations if g not in group], last, 0)
                sync(mirror, group, pks, Step(b"cursor", spell(cursor), spell(batch.after)))
                cursor, budget = batch.after, budget - 1
    return True


def catch_up(mirror: Mirror, budget: int, *, take_turn: bool = False) -> None:
    """One attempt at the lease, syncing at most `budget` batches. Raises NotServed unless it was granted."""
    views = mirror.store.look(_TURN_SECONDS if take_turn else 0)
    if not views:
        raise NoLease("Another process is catching up.")
    if not any(view.live for view in views):
        raise not_built(mirror, "it is not in Redis")
    head = examine(mirror, views)
    # Where a writer may void just before its commit, only the write lock proves that we come after it.
    voided = mirror.database.commits_late and not all(view.own(b"lease") for view in views)

    def sound() -> list[Generation]:
        return [each for view in views if (each := view.sound(view.live))]

    try:
        last = seal_all(mirror, 1 + budget // 50) if head.unsealed or voided else head.last
        replay(mirror, views, sound(), last, budget)
    except (NotServed, Error):
        if take_turn:  # or the lease would run out while nobody may renew it
            with suppress(NotServed):
                mirror.store.end_turn()
        raise
    outcomes = mirror.store.renew(views, sound(), last.number)
    for view in views:
        if not view.sound(view.live):
            raise not_built(
                mirror, view.of(view.live, b"broken").decode() if view.live else "it is not in Redis"
            )
    if b"broken" in outcomes:
        raise not_built(mirror, "a key is missing from Redis")
    if b"held" in outcomes:
        raise InTransaction("A connection with autocommit turned off is writing this model.")
    if outcomes != {b"ok"}:
        raise NoLease("The mirror is still catching up with recent writes.")


def wait_for_lease(mirror: Mirror, seconds: float) -> None:
    """Catch up until there is a fresh lease. Gives up after `seconds`, or if only a rebuild would help."""
    deadline = monotonic() + seconds
    while True:
        started = monotonic()
        try:
            catch_up(mirror, 100)
        except NoLease as refusal:
            if monotonic() > deadline:
                raise
            if not isinstance(refusal, Refused):
                sleep(0.005)
        else:
            if monotonic() - started < conf.settings().max_lag / 2 or monotonic() > deadline:
                return


def follow(mirror: Mirror) -> list[Generation]:
    """The live generations, once they have every commit made before this call.

    Unlike a reader it needs no lease, so busy writers cannot starve it.
    """
    deadline, last = monotonic() + _FOLLOW_SECONDS, None
    while True:
        try:
            views = mirror.store.look()
            if not all(view.live for view in views):
                raise not_built(mirror, "it is not in Redis")
            head = examine(mirror, views)
            last = last or (seal_all(mirror, 20) if head.unsealed else head.last)
            sound = [each for view in views if (each := view.sound(view.live))]
            late = [g for g in sound if cursor_of(views[g.partition], g).number < last.number]
            done = replay(mirror, views, late, last, 100)
            for view in views:
                if view.live and not view.sound(view.live):
                    raise not_built(mirror, view.of(view.live, b"broken").decode())
            if done:
                return sound
            deadline = monotonic() + _FOLLOW_SECONDS
        except NoLease:
            if monotonic() > deadline:
                raise
            sleep(0.005)
