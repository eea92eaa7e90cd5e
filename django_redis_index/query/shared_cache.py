"""SQL's answers in Redis, by the text of their queries.

Signals and the manual call this source "remembered".
"""

import sys
from contextlib import suppress

from django.db import connections

from django_redis_index._boundary import contained
from django_redis_index._orm import connections as orm
from django_redis_index.capture.writes import writes_of
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed
from django_redis_index.query import admission, cache_keys, guard, local_cache, replicas, surviving
from django_redis_index.query.cacheable import not_remembered
from django_redis_index.query.execution import steps
from django_redis_index.query.reads import Answer, Read
from django_redis_index.query.surviving import Basis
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
    if not (found := query.shared and _stored(read, versions)):
        read.mirrors, read.cache_under = query.mirrors, versions
        return None
    stats.unused = 0
    read.scope.versions.note_sql(query.mirrors, just_now=False)
    return found


def _stored(read: Read, versions: list[bytes]) -> Answer | None:
    query = read.cacheable
    if (stored := cached_answers.get(read.sql_key, cache_keys.of_versions(query.mirrors, versions))) is None:
        return None
    if stored.basis is None:
        return Answer("remembered", stored.rows, query.mirrors, versions)
    basis = surviving.renewed(query.answered_with(stored.rows), Basis(*stored.basis), versions)
    return basis and Answer("remembered", stored.rows, query.mirrors, versions, answered=basis.answered)


def by_sql(read: Read, versions: list[bytes]) -> tuple[object, Answer | None]:
    """What `execute_sql()` returns, and its rows if those are all at hand. They are kept if they may be."""
    statement = read.statement()

    def run(is_level: bool) -> object:
        statement.level_with = versions if is_level else ()
        return statement.by_sql()

    result, is_level = replicas.read(read.using, read.mirrors, versions, run)
    if statement.chunk_size:
        read.refuse(not_remembered("it has more rows than are fetched at a time"))
        return result, None
    found = Answer("sql", statement.rows_in(result), read.mirrors, versions)
    if read.stats and not found.rows:
        read.stats.tries_for_none = admission.TRIES_FOR_NONE
    if not statement.was_sent:
        read.refuse(not_remembered("another cache has given it"))
    elif is_level:
        contained(_keep, "An answer of SQL's was not cached.")(read, found)
    else:
        read.refuse(not_remembered(f"the replica {read.using!r} may lack a commit"))
    return result, found


def _keep(read: Read, found: Answer) -> None:
    """Put SQL's answer in both caches, once it is certain that it shows only what was committed."""
    assert found.versions
    if len(found.rows) > local_cache.MAX_ROWS:
        return
    query, stamp = read.cacheable, cache_keys.of_versions(found.mirrors, found.versions)
    if basis := surviving.basis_of(query.answered_with(found.rows), found.versions):
        found.answered = basis.answered
    admission.of_sql(hash(query.sql)).unused += 1
    # Both are made now, since the caller may change a value before the commit.
    key, entry = read.local_key, local_cache.entry_for(read, found)
    call = cached_answers.set_call(read.sql_key, stamp, found.rows, basis) if query.shared else None

    def committed() -> None:
        if entry:
            local_cache.cache().put(key, entry)
        if call:
            with suppress(NotServed):
                transport().run([call])

    database = database_of(connections[read.using])
    if database.sees_only_commits():
        committed()
    elif orm.in_own_atomic_block(database.connection):
        # A function may have written unseen. The log tells of that only after a commit.
        database.connection.on_commit(committed)
