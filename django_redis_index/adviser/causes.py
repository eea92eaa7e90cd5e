"""Advice on what has sent many different reads to SQL: a place in the code, a mirror, or the sessions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.conf import settings

from django_redis_index._orm.callers import CALLED_FROM
from django_redis_index._wording import size
from django_redis_index.adviser.boundary import advice_on
from django_redis_index.adviser.declaring import Planning
from django_redis_index.adviser.mirrors import Mirrors
from django_redis_index.adviser.todo import RESTART, Step, Todo, command, for_reads, unless_own_code
from django_redis_index.adviser.traffic import Refused, Traffic
from django_redis_index.exceptions import DatabaseUnfit, NoLease, NotBuilt
from django_redis_index.query import after_write, guard
from django_redis_index.schema import registry
from django_redis_index.store import measuring
from django_redis_index.sync import status, watching

Advice = Iterator[tuple[Todo, list[Refused]]]
#: By a refusal's hint: a title, and why the place in the code sends reads to SQL.
_CULPRITS = {
    after_write.RUN_IT_LAST: (
        "Move the statement in {}",
        "It may write or take a lock in a way that the package cannot follow, so every later read of the "
        "request goes to SQL.",
    ),
    after_write.WRITE_TOGETHER: (
        "Write less often in {}",
        "It writes again and again between the reads of one request. After each write the mirrors would "
        "have to catch up, so the later reads go to SQL.",
    ),
    guard.WRITE_AT_COMMIT: (
        "Put off the write in {}",
        "It writes or takes a lock inside a transaction, so every later read of that transaction goes to "
        "SQL.",
    ),
    guard.LOOK_FIRST: (
        "Read before get_or_create() in {}",
        "`get_or_create()` always asks the database, also when the row exists.",
    ),
    guard.OPEN_A_SCOPE: (
        "Let Redis answer the reads in {}",
        "A function of that name usually reads in order to write or to validate, so its reads go to SQL.",
    ),
}
_NOT_TRIED = (
    "These reads never got as far as the indexes. Some may need an index of their own, which this report "
    "will then name, and SQL will go on answering those that Redis cannot."
)
_WHILE_CACHE_IS_DOWN = (
    "These sessions are Django's own, and do not fall back to the database as this package does. While the "
    "cache is down, requests with a session fail. A backend that ignores errors, as django-redis can, avoids "
    "that, but then a logout during an outage may leave its session in the cache."
)
_CACHED_SESSIONS = "django.contrib.sessions.backends.cached_db"
_PER_PROCESS = ("django.core.cache.backends.locmem.", "django.core.cache.backends.dummy.")


def in_the_code(entries: Sequence[Refused], traffic: Traffic) -> Advice:
    places: dict[tuple[str, str], list[Refused]] = defaultdict(list)
    for entry in entries:
        if not entry.listed.model and entry.listed.hint in _CULPRITS:
            places[entry.listed.where.partition(CALLED_FROM)[0], entry.listed.hint].append(entry)
    for (where, hint), own in places.items():
        title, why = _CULPRITS[hint]
        steps = [Step(f"Look at {own[0].listed.where}. {why}"), Step(hint), RESTART]
        todo = for_reads("cause", title.format(where.partition(",")[0]), steps, own, traffic)
        todo.obstacles += [*unless_own_code(where), _NOT_TRIED]
        yield todo, own


def of_sessions(entries: Sequence[Refused], traffic: Traffic) -> Advice:
    own = [each for each in entries if each.listed.model == "sessions.Session" and each.listed.hint]
    if not own or not registry.has_database_sessions():
        return
    steps = [Step("Put this at the end of your settings.", f'SESSION_ENGINE = "{_CACHED_SESSIONS}"')]
    cache = settings.CACHES.get(settings.SESSION_CACHE_ALIAS)  # database sessions never look it up
    if not cache or cache["BACKEND"].startswith(_PER_PROCESS):
        text = (
            f'Give `CACHES["{settings.SESSION_CACHE_ALIAS}"]` a backend that all processes share, such as '
            "`django.core.cache.backends.redis.RedisCache`. Otherwise a logout would reach only one process."
        )
        steps.insert(0, Step(text))
    steps.append(RESTART)
    todo = for_reads("sessions", "Keep the sessions in Django's cache", steps, own, traffic)
    todo.obstacles.append(_WHILE_CACHE_IS_DOWN)
    yield todo, own


def of_mirrors(entries: Sequence[Refused], traffic: Traffic, mirrors: Mirrors, planning: Planning) -> Advice:
    """One piece for all the mirrors that reads have wanted, and that are still not built."""
    wanted: dict[Refused, set[str]] = {}
    for entry in entries:
        if entry.listed.code in (NotBuilt.code, DatabaseUnfit.code):
            wanted[entry] = {entry.listed.model}
        elif planning.is_solved(entry):
            wanted[entry] = planning.outcomes[entry].models
    labels = sorted(set().union(*wanted.values()) & mirrors.located.keys() - planning.changes.keys())
    if unbuilt := [label for label in labels if _is_unbuilt(mirrors, label)]:
        own = [entry for entry, needed in wanted.items() if needed.intersection(unbuilt)]
        title = f"Build the mirror of {unbuilt[0]}" if len(unbuilt) == 1 else f"Build {len(unbuilt)} mirrors"
        steps = [
            Step(
                "The code declares what Redis does not have yet. See how much memory that takes.",
                command("redis_index_reindex --estimate", *unbuilt),
            ),
            Step("Build it, while reads and writes go on.", command("redis_index_reindex", *unbuilt)),
        ]
        todo = for_reads("build", title, steps, own, traffic)
        notes = (text for e in own if e in planning.outcomes for text in planning.outcomes[e].obstacles)
        todo.obstacles += dict.fromkeys(notes)
        todo.obstacles += [_NOT_TRIED] * any(each not in planning.outcomes for each in own)
        if limit := measuring.limit():
            todo.obstacles.append(f"Redis has {size(limit.free)} free below its `maxmemory`.")
        yield todo, own


def _is_unbuilt(mirrors: Mirrors, label: str) -> bool:
    with advice_on(label):
        mirror = mirrors.located[label]
        state = status.status(mirror, memory=False).state
        if state in ("not-built", "broken"):
            return not status.why_left_alone(mirror.declaration, mirror.database)
        return state == "ready" and watching.lacks_its_rows(mirror)
    return False


def of_leases(entries: Sequence[Refused], traffic: Traffic) -> Advice:
    if own := [each for each in entries if each.listed.code == NoLease.code]:
        text = (
            "These reads found that Redis had not caught up with the database. Run the worker beside the "
            "site, under the same supervisor, so that requests need not do that work."
        )
        todo = for_reads(
            "worker", "Run the worker", [Step(text, command("redis_index_worker"))], own, traffic
        )
        todo.obstacles.append(
            "If the worker runs already, these reads came just after large writes, and nothing more will "
            "help."
        )
        yield todo, own
