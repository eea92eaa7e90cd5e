"""Decides what follows a repair that has failed: how long everyone waits, and what is given up.

The verdict is noted in Redis, and every attempt reads it first. So while a mirror waits, no process sends SQL
for it, and each sees by Redis alone when somebody has rebuilt it.
"""

from collections.abc import Sequence
from contextlib import suppress
from math import inf

from django.db import Error, InterfaceError
from msgspec.structs import replace

from django_redis_index.exceptions import DatabaseUnfit, NotBuilt, NotServed, RedisIndexError, RedisRefused
from django_redis_index.store import failures
from django_redis_index.store.failures import Failure
from django_redis_index.store.free_memory import FreeMemory, is_lack_of_room, room_for
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.store.state import Head
from django_redis_index.sync import watching
from django_redis_index.sync.mirror import Mirror

#: The seconds to wait after each failure in a row. The first may be one process's own, and stops no other.
DELAYS = (0.0, 4.0, 16.0, 64.0, 256.0, 600.0)
#: After so many, the cause is taken to be lasting.
_PATIENCE = 3
#: An attempt that took long is followed by a wait of so many times its length.
_IDLE_FACTOR = 20
#: What counts as more room than before: this factor, and these bytes besides.
_MORE, _MORE_BYTES = 1.1, 250_000
_KEY_MISSING = b"a key is missing from Redis"
_MAX_TEXT = 600
_LESS_OFTEN, _WITH_MORE_ROOM = (
    "It is tried again, ever less often.",
    "It is tried again once there is more room.",
)
_END_THE_WAIT = "Once the cause is gone, you can end the wait with"
_MAKE_ROOM = "Raise maxmemory, defer wide columns, or give the model the option `rows` False."


class Stalled(DatabaseUnfit):
    """The mirror is whole, but its catch-up fails."""


class Waiting(NotBuilt):
    """The mirror must be rebuilt, and not now."""


def noted(mirror: Mirror, heads: Sequence[Head], *, rebuild: bool) -> Failure | None:
    """The latest failure of the mirror as it now is, unless that was long ago."""
    head = heads[0]
    shared = failures.of_rebuild(mirror.store) if rebuild else failures.of_catch_up(head)
    found = shared or mirror.own_failures.get(rebuild)
    if found is None or (head.live and head.live.id.decode() != found.live):
        return None
    if (
        found.if_evicted
        and head.live
        and _KEY_MISSING not in [v.of(v.live, b"broken") for v in heads if v.live]
    ):
        return None
    return found if found.needs or found.skipped or head.time < found.until + DELAYS[-1] * 1e6 else None


def is_stalled(heads: Sequence[Head]) -> bool:
    """Whether the last catch-up failed. The next is then no work to do on the side of another mirror's."""
    return failures.of_catch_up(heads[0]) is not None


def check_catch_up(mirror: Mirror, heads: Sequence[Head]) -> None:
    """Raises Stalled unless a catch-up may be tried now."""
    if (found := noted(mirror, heads, rebuild=False)) and heads[0].time < found.until:
        raise Stalled(found.reason, found.hint)


def check_rebuild(
    mirror: Mirror, heads: Sequence[Head], most_rows: float = inf, *, after_deploy: bool = False
) -> None:
    """Raises Waiting unless someone who may copy so many rows unasked is to try that now."""
    found = noted(mirror, heads, rebuild=True)
    if (
        found is None
        or (found.rows is not None and most_rows > found.rows)
        or (after_deploy and found.paused)
    ):
        return
    if (
        found.skipped
        or heads[0].time < found.until
        or (found.needs and room_for(mirror.store).spare < found.needs)
    ):
        raise Waiting(found.reason, found.hint)


def wait_for_reindex(
    mirror: Mirror, heads: Sequence[Head], refusal: NotServed, rows: int | None = None
) -> Waiting:
    """The mirror is not ours to rebuild: nobody has asked for it, or it has more than so many `rows`."""
    reason, hint = refusal.reason, refusal.hint
    if rows is not None:
        reason += f" With more than {rows:,} rows (AUTO_REBUILD_ROWS), only the worker rebuilds it unasked."
    mirror.store.free_broken(heads)
    until = heads[0].time + int(DELAYS[-1] * 1e6)
    _note(mirror, heads, replace(_next(mirror, heads, reason, hint), failures=0, until=until, rows=rows))
    return Waiting(reason, hint)


def postpone(mirror: Mirror, heads: Sequence[Head], refusal: NotServed) -> Waiting:
    """The mirror's triggers were taken away, as for a migration."""
    _note(mirror, heads, replace(_next(mirror, heads, refusal.reason, refusal.hint), paused=True))
    return Waiting(refusal.reason, refusal.hint)


def skip(mirror: Mirror, why: str) -> None:
    """`reindex` has left a wildcard's table alone."""
    heads = mirror.store.look()
    reason, hint = f"{mirror} is left alone. {why}", _reindex(mirror, "Once the cause is gone, run")
    if not all(head.sound(head.live) for head in heads):
        _note(mirror, heads, replace(_next(mirror, heads, reason[:_MAX_TEXT], hint), skipped=True))


def counts(mirror: Mirror, error: Exception) -> bool:
    """Whether the error says something about the mirror, and not only that a server was away or busy."""
    if isinstance(error, NotServed):
        return isinstance(error, RedisRefused | NotBuilt) and not isinstance(error, Waiting)
    if isinstance(error, Error):
        mirror.database.recover()
        return not isinstance(error, InterfaceError) and mirror.database.connection.connection is not None
    return True


def catch_up_failed(mirror: Mirror, error: Exception) -> NotServed:
    """Returns the reason for readers to give."""
    reason = f"Catch-up of {mirror} failed: {_told(error)}"
    hint = f"{_LESS_OFTEN} {_MAKE_ROOM if is_lack_of_room(error) else _reindex(mirror, _END_THE_WAIT)}"
    if counts(mirror, error):
        with suppress(NotServed):
            heads = mirror.store.look()
            failure = _next(mirror, heads, reason, hint, rebuild=False)
            stays_full = is_lack_of_room(error) and failure.failures >= _PATIENCE
            if not (stays_full and _watch(mirror, error, has_lock=False)):
                _note(mirror, heads, failure, rebuild=False)
    return RedisRefused(reason, hint) if isinstance(error, RedisRefused) else Stalled(reason, hint)


def rebuild_failed(
    mirror: Mirror, error: Exception, *, seconds: float = 0, has_lock: bool = False
) -> Waiting | None:
    """For an error that `counts`, after so many `seconds` of work. None if the table is watched instead."""
    store, no_room = mirror.store, is_lack_of_room(error)
    reason = f"The rebuild of {mirror} failed: {_told(error)}"
    hint = (
        f"{_WITH_MORE_ROOM} {_MAKE_ROOM}" if no_room else f"{_LESS_OFTEN} {_reindex(mirror, _END_THE_WAIT)}"
    )
    with suppress(NotServed):
        if not has_lock and rebuild_lock(store.base).held():  # its holder decides
            return Waiting(reason, hint)
        heads = store.look()
        failure = _next(mirror, heads, reason, hint, seconds * _IDLE_FACTOR)
        hopeless = no_room or watching.is_about_the_rows(error) or failure.failures >= _PATIENCE
        by_the_rows = no_room or (heads[0].sound(heads[0].next) and not isinstance(error, NotBuilt))
        if hopeless and by_the_rows and _watch(mirror, error, has_lock):
            return None
        store.free_broken(heads)
        # Where it starves nobody, a partial copy makes the next attempt cheap.
        crowds = hopeless and (no_room or room_for(store).free < inf)
        for head in heads:
            if head.next and (crowds or not head.sound(head.next)):
                store.discard(head.next)
        if no_room and (spare := room_for(store).spare) < inf:
            failure = replace(
                _next(mirror, heads, reason, hint), needs=int(max(0, spare) * _MORE) + _MORE_BYTES
            )
        if not all(head.sound(head.live) for head in heads):
            _note(mirror, heads, failure)
    return Waiting(reason, hint)


def rebuilt(mirror: Mirror, before: Sequence[Head]) -> None:
    """A new generation has gone live. In a Redis that evicts, that is no success until it has lasted."""
    reason = f"Redis keeps evicting the keys of {mirror}."
    hint = _reindex(mirror, "Raise maxmemory, or set maxmemory-policy to noeviction, and run")
    failure = _next(mirror, before, reason, hint)
    reset(mirror)
    if room_for(mirror.store).evicts:
        _note(
            mirror,
            mirror.store.look(),
            replace(failure, live=mirror.store.live[0].id.decode(), if_evicted=True),
        )


def reset(mirror: Mirror) -> None:
    """Something has changed, so every process may try to rebuild the mirror at once."""
    for rebuild in (True, False):
        mirror.own_failures.pop(rebuild, None)
    failures.erase(mirror.store)


def _watch(mirror: Mirror, error: Exception, has_lock: bool) -> bool:
    if mirror.earlier and is_lack_of_room(error):  # the earlier copy serves better than watching would
        return False
    if mirror.store.watches and not mirror.store.look()[0].next:  # it is the watching that fails
        return False
    return watching.watch_instead(mirror, watching.why_not_copied(error), has_lock=has_lock)


def _next(
    mirror: Mirror,
    heads: Sequence[Head],
    reason: str,
    hint: str,
    at_least: float = 0,
    *,
    rebuild: bool = True,
) -> Failure:
    """The note of one more failure. Processes that fail side by side count as one."""
    head, last = heads[0], noted(mirror, heads, rebuild=rebuild)
    count = max(1, last.failures + (head.time >= last.until)) if last else 1
    delay = max(at_least * (count > 1), DELAYS[min(count, len(DELAYS)) - 1])
    return Failure(
        reason, hint, count, head.time + int(delay * 1e6), head.live.id.decode() if head.live else ""
    )


def _note(mirror: Mirror, heads: Sequence[Head], failure: Failure, *, rebuild: bool = True) -> None:
    mirror.own_failures[rebuild] = failure
    with suppress(NotServed):
        failures.write(mirror.store, heads[0], failure, rebuild=rebuild)
        room = room_for(mirror.store) if rebuild else FreeMemory()
        if not (room.evicts or (room.drops_caches and room.spare <= 0)):
            mirror.own_failures.pop(rebuild, None)


def _told(error: Exception) -> str:
    text = error.reason if isinstance(error, NotServed) else str(error)
    named = text if isinstance(error, RedisIndexError | Error) else f"{type(error).__name__}: {text}"
    return " ".join(named.split())[:_MAX_TEXT]


def _reindex(mirror: Mirror, start: str) -> str:
    return f"{start} `manage.py redis_index_reindex {mirror.declaration.model._meta.label}`."
