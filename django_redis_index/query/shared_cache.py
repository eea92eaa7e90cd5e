"""SQL's answers in Redis, by the text of their queries.

Signals and the manual call this source "remembered".
"""

import sys
from contextlib import suppress

from django.db import connections

from django_redis_index._orm import connections as orm
from django_redis_index.capture.writes import writes_of
from django_redis_index.exceptions import NotServed
from django_redis_index.query import admission, cache_keys, guard, local_cache
from django_redis_index.query.execution import steps
from django_redis_index.query.reads import Answer, Read
from django_redis_index.store import cached_answers
from django_redis_index.store.transport import transport


def get(read: Read) -> steps.Steps[Answer | None]:
    """After a miss, `read.cache_under` has the versions for SQL's answer, if that is to be kept."""
    if read.scope is None:
        return None
    if not read.plain:
        yield steps.leave_loop
        guard.check_scope(read, writes_of(connections[read.alias]), sys._getframe())
    query = read.cacheable
    guard.check_tables(read, query.mirrors)
    stats = admission.of_sql(hash(query.sql))
    if not (read.local_key or query.shared) or not stats.admits(read.sql_key):
        return None
    # We take the versions first and the rows second. If a write comes in between, the versions are already
    # old, so the answer is never used again.
    versions = read.scope.versions.of(query.mirrors, afresh=not read.plain)
    rows = (
        cached_answers.get(read.sql_key, cache_keys.of_versions(query.mirrors, versions))
        if query.shared
        else None
    )
    if rows is None:
        read.mirrors = query.mirrors
        read.cache_under = versions if read.using == read.alias else None  # a replica may lag
        return None
    stats.unused = 0
    read.scope.versions.note_sql(query.mirrors, just_now=False)
    return Answer("remembered", rows, query.mirrors, versions)


def keep(read: Read, found: Answer) -> None:
    """Put SQL's answer in both caches, once it is certain that it shows only what was committed."""
    if len(found.rows) > local_cache.MAX_ROWS:
        return
    query, stamp = read.cacheable, cache_keys.of_versions(found.mirrors, found.versions or ())
    admission.of_sql(hash(query.sql)).unused += 1
    # Both are made now, since the caller may change a value before the commit.
    key, entry = read.local_key, local_cache.entry_for(read, found)
    call = cached_answers.set_call(read.sql_key, stamp, found.rows) if query.shared else None

    def committed() -> None:
        if entry:
            local_cache.cache().put(key, entry)
        if call:
            with suppress(NotServed):
                transport().run([call])

    database = found.mirrors[0].database
    if database.sees_only_commits():
        committed()
    elif orm.in_own_atomic_block(database.connection):
        # A function may have written unseen. The log tells of that only after a commit.
        database.connection.on_commit(committed)
