"""A wildcard's table that is too large to copy, or cannot be copied, is only watched."""

from contextlib import suppress

from django.db import DataError, Error
from msgspec import DecodeError

from django_redis_index import signals
from django_redis_index._boundary import contain
from django_redis_index._logging import logger
from django_redis_index.database.log import BATCH_ROWS
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.store import ledger
from django_redis_index.store.free_memory import is_lack_of_room
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.store.state import Head
from django_redis_index.sync.mirror import Mirror

#: A wildcard only watches a table that has more.
UNASKED_ROWS = 100_000
#: Fewer batches than this are simply replayed, which shows the table's size for nothing.
_UNCOUNTED_BATCHES = 15
_TOO_LARGE = "it has more than"
NO_ROOM = "Redis has no room for its rows. Raise maxmemory, or MIRROR_BYTES if that is set."
STEPPED_BACK = "it has stepped back by itself. It is copied again once that pays."
#: Noted for a copy that the user asked for. During a deploy, the other release may reach it by a wildcard.
ASKED_FOR = "asked for"
_MAX_TEXT = 600


def is_ours_to_choose(mirror: Mirror) -> bool:
    return mirror.declaration.origin == "wildcard" and not mirror.declaration.watched


def _too_large(mirror: Mirror) -> str:
    label = mirror.declaration.label
    return f'{_TOO_LARGE} {UNASKED_ROWS:,} rows. To copy them, add "{label}": {{}} to REDIS_INDEX["MODELS"].'


def why_too_large(mirror: Mirror) -> str:
    """Counts the rows in SQL. Empty if they may be copied."""
    large = is_ours_to_choose(mirror) and mirror.table.count(mirror.database, UNASKED_ROWS + 1) > UNASKED_ROWS
    return _too_large(mirror) if large else ""


def is_for_its_size(why: str) -> bool:
    return why.startswith(_TOO_LARGE)


def lacks_its_rows(mirror: Mirror) -> bool:
    """Whether the user has named a model since a wildcard left its rows out."""
    declaration = mirror.declaration
    return mirror.store.watches and not declaration.watched and declaration.origin != "wildcard"


def why_watched(head: Head) -> str:
    """Why a wildcard has left out the rows of the live generation, if it says so."""
    return head.of(head.live, b"choice").decode() if head.live and head.live.watches else ""


def why_still_watched(mirror: Mirror, head: Head) -> str:
    """What could not be copied is left to `reindex`. Only the size is judged anew at each rebuild."""
    why = "" if head.sound(head.next) else why_watched(head)  # a copy on its way is that of a `reindex`
    if not (head.live or head.next) and is_ours_to_choose(mirror):  # as after a change of its columns
        record = ledger.record(mirror.account, mirror.log.feed)
        why = STEPPED_BACK if record and record.cause else ""
    return why if is_ours_to_choose(mirror) and not is_for_its_size(why) else ""


def why_not_copied(error: Exception) -> str:
    if is_lack_of_room(error):
        return NO_ROOM
    text = str(error) if isinstance(error, RedisIndexError) else f"{type(error).__name__}: {error}"
    return f"its rows cannot be copied. {' '.join(text.split())[:_MAX_TEXT]}"


def is_about_the_rows(error: Exception) -> bool:
    """Whether the error would come again until somebody corrects a row or the model."""
    # SQLite's converters raise a plain ValueError.
    return isinstance(error, DataError) or type(error) in (RedisIndexError, ValueError)


def watch_instead(mirror: Mirror, why: str, *, has_lock: bool = False) -> bool:
    """Put a generation that only watches in the place of the copy. Returns whether the table is watched now.

    It needs no SQL: such a generation holds nothing that could be stale, and its new name outdates every
    answer. It takes over the old one's signature, so a gap in the triggers is still noticed.
    """
    store = mirror.store
    if not is_ours_to_choose(mirror) or (not has_lock and rebuild_lock(store.base).held()):
        return False
    (head,) = store.look()
    if head.sound(head.live) and store.watches and not head.next:
        return True
    old = head.next or head.live
    if old is None or (head.of(old, b"choice") == ASKED_FOR.encode() and not has_lock):
        return False
    signature = head.of(old, b"signature").decode()
    new = store.start(0, head, head.of(old, b"cursor"), signature, watches=True, choice=why)
    if not (new and store.switch(new)):
        return False
    store.moved(0, new.id)
    if why != STEPPED_BACK:  # which is no fault, and is logged with its figures
        logger.warning("%s is now only watched, as %s", mirror, why)
    if head.next:
        signals.rebuild_finished.send_robust(mirror.declaration.model, using=mirror.alias, rows=0)
    return True


def watch_after(mirror: Mirror, error: Exception) -> bool:
    """Reading or storing some rows has raised this. Returns whether the table is watched instead."""
    if not is_ours_to_choose(mirror) or mirror.store.watches:
        return False
    if not is_about_the_rows(error):
        if isinstance(error, RedisIndexError | Error | DecodeError):  # a server's fault, which may pass
            return False
        contain(error, f"The rows of {mirror} cannot be copied.")
    return watch_instead(mirror, why_not_copied(error))


def after_sync(mirror: Mirror, at_most: int) -> None:
    """Redis now holds at most so many of the table's rows."""
    if at_most > UNASKED_ROWS and is_ours_to_choose(mirror):
        with suppress(NotServed):
            if mirror.store.rows(mirror.store.live) > UNASKED_ROWS:
                watch_instead(mirror, _too_large(mirror))


def after_sealing(mirror: Mirror, last: int) -> None:
    """Count the rows if a long backlog may have taken the table past the limit: nobody need replay that."""
    if not is_ours_to_choose(mirror) or abs(last - mirror.counted_at_batch) <= _UNCOUNTED_BATCHES:
        return
    with suppress(NotServed):
        (head,) = mirror.store.look()
        if not (live := head.sound(head.live)) or live.watches:
            return
        lacking = last - int(head.of(live, b"cursor").split()[0])
        if lacking > _UNCOUNTED_BATCHES and mirror.store.rows([live]) + lacking * BATCH_ROWS > UNASKED_ROWS:
            mirror.counted_at_batch = last
            if why := why_too_large(mirror):
                watch_instead(mirror, why)
