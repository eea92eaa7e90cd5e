"""Takes a wildcard's rows out of Redis, and brings them back while the table is still watched."""

from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from django_redis_index import conf
from django_redis_index._logging import FAULTS, logger
from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import ledger
from django_redis_index.store.ledger import Record
from django_redis_index.store.state import Head
from django_redis_index.sync import backoff, payoff, rebuild, upkeep, watching
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.payoff import Step

#: The mirrors whose new copy this process is filling.
_returning: set[Mirror] = owned(set())


def may_step_back(declaration: Declaration) -> bool:
    """Whether only a wildcard has chosen it. A many-to-many table goes with its model."""
    owner = registry.find(declaration.model._meta.auto_created or declaration.model)
    return declaration.origin == "wildcard" and (owner is None or owner.origin == "wildcard")


def may_copy(mirror: Mirror, head: Head) -> bool:
    """Whether nothing but its cost or a lack of memory keeps the table's rows out of Redis."""
    why = watching.why_watched(head)
    return not mirror.declaration.watched and why in ("", watching.STEPPED_BACK, watching.NO_ROOM)


def take(mirror: Mirror, record: Record, step: Step, now: float) -> None:
    """Take the step and note it in the record, unless a rebuild is in the way."""
    if step.state == "copied":
        rebuild.begin(mirror, mirror.store.look(), [0], sparing=True)
        resume(mirror)
    elif record.state == "copied" and not watching.watch_instead(mirror, watching.STEPPED_BACK):
        return
    payoff.take(record, step, now)
    if step.state == "copied":
        logger.info("%s is being copied again, as reads want it.", mirror)
    else:
        logger.info("%s is now %s, as %s.", mirror, step.state, step.why)


def refuse(mirror: Mirror, record: Record) -> None:
    """Note that a copy would pay, and only the memory keeps it out."""
    record.cause, record.rose, record.wait = "memory", False, 0
    record.why = "a copy would pay, but there is no room for it in the memory budget or in Redis"
    logger.info("%s stays watched, as %s.", mirror, record.why)


def record_of(mirror: Mirror) -> Record | None:
    """The ledger's record, if the table has stepped back. Its store must know the live generation."""
    found = mirror.store.watches and ledger.record(mirror.account, mirror.log.feed)
    return found if found and found.has_stepped_back else None


def explain(record: Record) -> str:
    since = datetime.fromtimestamp(record.since, UTC)
    answers = "SQL answers its reads" if record.state == "resting" else "its answers are cached"
    when = "there is room" if record.cause == "memory" else "that pays"
    return (
        f"It has stepped back, and is {record.state} since {since:%Y-%m-%d %H:%M} UTC, as {record.why}. "
        f"No row is in Redis, and {answers}. It comes back by itself once {when}."
    )


def resume(mirror: Mirror) -> None:
    _returning.add(mirror)


def may_work_on(mirror: Mirror) -> bool:
    """Whether its database is free for work that the code around us has nothing to do with."""
    return not orm.is_forbidden(mirror.database.connection) and mirror.database.sees_only_commits()


def go_on() -> None:
    """A slice of the copying."""
    deadline = monotonic() + upkeep.SLICE_SECONDS
    for mirror in _returning.copy():
        started = monotonic()
        if not mirror.lease.budget.spent() and may_work_on(mirror):
            while mirror in _returning and monotonic() < deadline:
                _advance(mirror)
            mirror.lease.budget.charge(started)


def finish() -> None:
    for mirror in _returning.copy():
        while mirror in _returning:
            _advance(mirror)


def _advance(mirror: Mirror) -> None:
    """After a failure that passes, the next review resumes the copy."""
    _returning.discard(mirror)
    try:
        if not rebuild.advance(mirror, upkeep.PAGES, sparing=True):
            resume(mirror)
    except FAULTS as error:
        if backoff.counts(mirror, error):
            backoff.rebuild_failed(mirror, error)


def come_back_now(mirror: Mirror) -> None:
    """For a read that must not use SQL. The table is then copied, if it had only stepped back."""
    (head, *_) = heads = mirror.store.look()
    may_build = conf.settings().auto_rebuild_rows > 0 and mirror.database.sees_only_commits()
    if may_build and watching.why_watched(head) == watching.STEPPED_BACK:
        now = head.time / 1e6
        ledger.save(mirror.account, {mirror.log.feed: Record(now, now, asked=now)})
        mirror.state = ""
        with suppress(*FAULTS):
            rebuild.begin(mirror, heads, [0], sparing=True)
            resume(mirror)
        finish()
        mirror.store.look()
