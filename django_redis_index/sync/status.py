"""How a mirror stands. It only reads, so it is safe inside a transaction and on every page view."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime

import msgspec
from django.db import Error

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index.database import feeds
from django_redis_index.database.connection import Database
from django_redis_index.database.log import LogHead, rows_in
from django_redis_index.database.site import REPLICA
from django_redis_index.exceptions import DatabaseUnfit, NotBuilt, NotServed, Unsupported
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.stored_rows import too_large
from django_redis_index.store import auditing, differences, housekeeping, measuring
from django_redis_index.store.failures import Failure
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.store.state import Head
from django_redis_index.sync import backoff, earlier, examining, rebuild, replaying, stepping, watching
from django_redis_index.sync.mirror import Mirror, locate

#: A mirror is behind once this many changes wait, and nobody has caught up for this long.
BEHIND_CHANGES, BEHIND_SECONDS = 10_000, 60
UNFINISHED, OLD_COPIES = "the unfinished rebuild", "old copies"
LEFT_ALONE = "left-alone"
_EARLIER = "The copy with its earlier indexes serves until the new one is built."
_MAKE_ROOM = "Raise its maxmemory, or free some memory."
_ADVISE = "`manage.py redis_index_advise` says what differed, and how to serve it again."
_REINDEX = "Run `manage.py redis_index_reindex {}`."


@dataclass(frozen=True)
class LastCheck:
    """The outcome of the latest drift check of the whole mirror."""

    time: datetime
    checked: int
    missing: int
    stale: int
    orphaned: int
    index_faults: int
    score_faults: int
    clean: bool
    repaired: bool


@dataclass(frozen=True)
class Status:
    name: str
    #: "ready" only while reads are served. The healthy others are shadow, resting and left-alone. The rest
    #: are behind, building, broken, not-built, differed, unsupported, disabled, redis-away, redis-full and
    #: redis-error.
    state: str
    healthy: bool
    detail: str = ""
    rows: int = 0
    #: No change in the backlog is older than this, in seconds. None where there is no usable mirror.
    lag: float | None = None
    backlog: int = 0
    memory: dict[str, int] = field(default_factory=dict)
    #: The rows that an unfinished rebuild has so far.
    building: int | None = None
    last_check: LastCheck | None = None
    #: Mirrors of other declarations of this model, left by earlier code.
    other_fingerprints: int = 0
    #: copied, watched or resting. Empty where the mirror is not healthy.
    keeps: str = ""

    @property
    def is_memory_unknown(self) -> bool:
        """Whether Redis may hold something of it that `memory` leaves out."""
        was_not_asked = self.state in ("redis-away", "redis-error", "disabled")
        return not self.memory and (was_not_asked or self.lag is not None or self.other_fingerprints > 0)


def refused(name: str, refusal: NotServed) -> Status:
    """The status of a mirror that cannot even be looked at."""
    state = "unsupported" if isinstance(refusal, DatabaseUnfit) else refusal.code
    return Status(name, state, False, f"{refusal.reason} {refusal.hint}".strip())


def why_left_alone(declaration: Declaration, database: Database) -> str:
    """Why a wildcard does without this table, which is then no fault. Empty for any other."""
    if declaration.origin != "wildcard":
        return ""
    try:
        mirror = locate(declaration, database)
        rebuild.refuse_unfit(mirror)
    except NotBuilt:
        return f"The table of {declaration.label} is missing. Run `manage.py migrate`." * database.has_log()
    except (DatabaseUnfit, Unsupported) as refusal:
        return refusal.reason * (REPLICA not in refusal.reason)
    heads = mirror.store.look()
    noted = None if heads[0].sound(heads[0].live) else backoff.noted(mirror, heads, rebuild=True)
    return f"{noted.reason} {noted.hint}" if noted and noted.skipped else ""


def find(declaration: Declaration, database: Database, *, afresh: bool = False) -> Status:
    """Does not raise when Redis is away, or the model cannot be mirrored."""
    try:
        found = status(locate(declaration, database, afresh=afresh))
    except NotServed as refusal:
        found = refused(declaration.label, refusal)
    with suppress(NotServed):
        if not found.healthy and (why := why_left_alone(declaration, database)):
            return Status(found.name, LEFT_ALONE, True, why)
    return found


def status_of(declaration: Declaration, database: Database) -> Status:
    """Does not raise when the database is away either."""
    try:
        return find(declaration, database, afresh=True)
    except Error as error:
        database.recover()
        return Status(declaration.label, "broken", False, f"The database failed: {error}".strip())
    except Exception as error:
        contain(error, f"The status of {declaration.label} is unknown.", any_class=True)
        return Status(declaration.label, "broken", False, f"{type(error).__name__}: {error}")


def status(mirror: Mirror, memory: bool = True) -> Status:
    """Does not raise when Redis is away."""
    try:
        rebuild.refuse_unfit(mirror)
        try:
            return _status(mirror, memory)
        except auditing.Moved:  # a rebuild ended just now
            return _status(mirror, memory)
    except NotServed as refusal:
        return refused(str(mirror), refusal)


def _status(mirror: Mirror, memory: bool) -> Status:
    store = mirror.store
    heads = store.look()
    log_head = mirror.log.head(mirror.database)
    live = [head.live for head in heads if head.live]
    unfinished = [each for head in heads if (each := head.sound(head.next))]
    found = Status(str(mirror), "ready", True)
    if problem := _problem(heads, log_head):
        found = _unusable(mirror, "broken" if live else "not-built", problem)
        noted = backoff.noted(mirror, heads, rebuild=True)
        if noted and (noted.failures or noted.rows is not None) and not noted.paused:
            found = replace(found, detail=_after_failure(heads, noted))
    else:
        found = _following(mirror, heads, found)
    serving = not live and log_head and not log_head.paused and earlier.find(mirror, heads[0])
    if unfinished and rebuild_lock(store.base).held():
        if found.lag is None:
            detail = _EARLIER if serving else "Reads use SQL until the rebuild has ended."
            found = replace(found, state="building", detail=detail)
    elif serving:
        found = replace(found, detail=f"{_EARLIER} Run `manage.py redis_index_worker --once`.")
    elif unfinished and found.healthy and watching.why_watched(heads[0]) != watching.STEPPED_BACK:
        found = replace(
            found, detail=f"A rebuild was interrupted. {_fix(mirror)} It resumes where it stopped."
        )
    return replace(
        _unless_held_back(mirror, found),
        rows=store.rows(live) if found.state != "broken" else 0,
        memory=memory_of(mirror, heads) if memory else {},
        building=store.rows(unfinished) if unfinished else None,
        last_check=last_check(mirror),
        other_fingerprints=len(old_copies(heads[0])),
    )


def _unless_held_back(mirror: Mirror, found: Status) -> Status:
    """A mirror that is whole may still answer no read."""
    if found.lag is None:
        return found
    if refusal := measuring.write_refusal(mirror.store.live):
        if not refusal.is_full:  # so no lease can be renewed
            detail = f"Reads use SQL, because Redis refuses writes ({refusal.error})."
            return replace(found, state="redis-error", healthy=False, detail=detail, keeps="")
        if found.backlog or not found.healthy:
            detail = f"Reads use SQL, because Redis is full and cannot take the latest changes. {_MAKE_ROOM}"
            return replace(found, state="redis-full", healthy=False, detail=detail, keeps="")
        until = (
            "stores no new answer" if mirror.store.watches else "serves this table only until its next write"
        )
        found = _adding(found, f"Redis is full, so it {until}. {_MAKE_ROOM}")
    if not found.healthy:
        return found
    listed = differences.current()
    if len(listed) >= differences.MAX_SHAPES:
        detail = f"Reads use SQL, because too many queries have had another answer than SQL's. {_ADVISE}"
        return replace(found, state="differed", healthy=False, detail=detail, keeps="")
    if any(mirror.declaration.label in each.tables for each in listed):
        found = _adding(found, f"SQL answers the queries on it whose answer has differed. {_ADVISE}")
    if found.keeps == "resting":
        return replace(found, state="resting")
    return replace(found, state="shadow") if conf.settings().shadow else found


def _adding(found: Status, sentences: str) -> Status:
    return replace(found, detail=f"{found.detail} {sentences}".lstrip())


def old_copies(head: Head) -> dict[bytes, int]:
    """The fingerprints of the model's other declarations that Redis has, each with its partitions."""
    return {each: partitions for each, partitions in head.fingerprints.items() if each != head.fingerprint}


def memory_of(mirror: Mirror, heads: list[Head]) -> dict[str, int]:
    base = mirror.store.base
    besides = {
        UNFINISHED: sum(measuring.memory(head.next for head in heads if head.next).values()),
        OLD_COPIES: sum(measuring.memory_of_other(base, *each) for each in old_copies(heads[0]).items()),
    }
    live = measuring.memory(head.live for head in heads if head.live)
    return live | {name: size for name, size in besides.items() if size}


def _fix(mirror: Mirror) -> str:
    return _REINDEX.format(mirror.declaration.model._meta.label)


def _unusable(mirror: Mirror, state: str, why: str) -> Status:
    return Status(str(mirror), state, False, f"Reads use SQL, because {why}. {_fix(mirror)}")


def _after_failure(heads: list[Head], noted: Failure) -> str:
    left = (noted.until - heads[0].time) / 1e6
    timed = left >= 1 and noted.failures and not (noted.skipped or noted.needs)
    return f"Reads use SQL. {noted.reason} {noted.hint}" + f" The next attempt is in {left:.0f} s." * bool(
        timed
    )


def _problem(heads: list[Head], log_head: LogHead | None) -> str:
    if log_head and log_head.paused:
        return "its triggers were taken away, by a migration or by redis_index_remove"
    if log_head is None or not log_head.complete:
        return "its triggers are missing"
    for head in heads:
        if head.live is None:
            return examining.NOT_IN_REDIS
        if why := head.of(head.live, b"broken"):
            return why.decode()
        if examining.has_changed(head, head.live, log_head):
            return examining.CHANGED
        if not auditing.census(head.live).whole:
            return "a key is missing from Redis"
    return ""


def _following(mirror: Mirror, heads: list[Head], ready: Status) -> Status:
    cursor, noted = min(replaying.position_of(head, head.live) for head in heads if head.live)
    # A generation that only watches replays nothing.
    changes, replayable = (
        (0, True) if mirror.store.watches else feeds.backlog(mirror.database, mirror.log, cursor)
    )
    changes = max(0, changes - rows_in(noted))
    if not replayable:
        return _unusable(mirror, "broken", "the log cannot bring it up to date")
    # An idle mirror's lease runs out, but with nothing to replay it is not late.
    since = max(head.time - int(head.own(b"seen") or head.time) for head in heads)
    lag = max(0.0, since / 1e6) if changes else 0.0
    ready = replace(ready, lag=lag, backlog=changes)
    if heads[0].lease_age >= conf.settings().max_lag and (
        stalled := backoff.noted(mirror, heads, rebuild=False)
    ):
        return replace(ready, state="behind", healthy=False, detail=_after_failure(heads, stalled))
    if changes >= BEHIND_CHANGES and lag >= BEHIND_SECONDS:
        detail = "Reads use SQL until it has caught up. Run `manage.py redis_index_worker`."
        return replace(ready, state="behind", healthy=False, detail=detail)
    watched = "Only watched: its answers are cached, and no row is in Redis." * mirror.store.watches
    if why := watching.why_watched(heads[0]):
        watched += f" That is because {why}"
    if stepped := stepping.record_of(mirror):
        return replace(ready, keeps=stepped.state, detail=stepping.explain(stepped))
    ready = replace(ready, keeps="watched" if watched else "copied")
    return replace(ready, detail=watched or _too_large(mirror, heads))


def _too_large(mirror: Mirror, heads: list[Head]) -> str:
    for generation in examining.sound_live(heads):
        for name, position in auditing.cut_rows(generation, 1):
            refusal = too_large(name.decode(), mirror.layout.columns[position])
            return f"{refusal.reason} Reads that need it use SQL. {refusal.hint}"
    return ""


def last_check(mirror: Mirror) -> LastCheck | None:
    record = housekeeping.last_check(mirror.store.base, mirror.store.fingerprint)
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(record, type=LastCheck) if record else None
    return None
