"""Keeps mirrors right through `migrate`, and out of its way.

Nothing is decided from the plan. We watch the DDL that really runs, and act only just before a statement
that takes away a table or a column which a trigger names or a mirror may hold. Every other change is either
harmless, or shows in the catalogue's signature as another program's would.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from django.db import DataError, Error, connections, router
from django.db.migrations import Migration

from django_redis_index._boundary import contain
from django_redis_index._context import maintenance
from django_redis_index._logging import logger
from django_redis_index.capture import delivery, statements
from django_redis_index.capture.writes import writes_of
from django_redis_index.columns.dialect import plain_name
from django_redis_index.database import ddl, feeds, inspecting, leftovers, origin
from django_redis_index.database.connection import DDL_PATIENCE, Database
from django_redis_index.database.vendors import VENDORS
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import adopting, backoff, examining
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.mirror import Mirror

#: For a lock that the migration is about to need anyway. In effect, only the user's own limit counts.
_AS_THE_MIGRATION = 7 * 24 * 3600.0
#: For a table that the migration had no need to lock. Its writers queue up behind us meanwhile.
_BRIEFLY = 1.0


@contextmanager
def _boundary(database: Database, consequence: str, *, needs_lock: bool = False) -> Iterator[None]:
    """With `needs_lock`, a lock that is not to be had fails the migration, as it would without us."""
    try:
        yield
    except (Error, RedisIndexError) as error:
        if needs_lock and database.is_lock_timeout(error):
            raise
        logger.error("%s %s", consequence, error)
    except Exception as error:
        contain(error, consequence, any_class=True)


@maintenance()
def before_migrate(using: str, plan: list[tuple[Migration, bool]], **kwargs: object) -> None:
    connection = connections[using]
    if connection.vendor not in VENDORS:
        return
    writes = writes_of(connection)
    database = writes.database
    if _around_statement not in connection.execute_wrappers:  # a `migrate` that failed has left it there
        connection.execute_wrappers.insert(1, _around_statement)
    with _boundary(database, f"The change log of {using!r} could not be made ready.", needs_lock=True):
        backwards = [back for migration, back in plan if migration.app_label == "django_redis_index"]
        writes.log_unavailable = bool(backwards)
        writes.log_is_new = False in backwards or not database.has_log()
        if any(backwards):
            everything = feeds.tables_by_feed(database)
            _pause(database, _located(database, lambda each: True), everything, everything)


def _around_statement(
    execute: Callable[..., Any], sql: object, params: object, many: bool, context: dict[str, Any]
) -> object:
    """An execute wrapper, for as long as `migrate` runs."""
    writes = writes_of(context["connection"])
    database = writes.database
    if isinstance(sql, str) and not database.connection.needs_rollback:
        consequence = "Some triggers may be outdated. Run `manage.py redis_index_remove --old`."
        with _boundary(database, consequence, needs_lock=True):
            for loss in ddl.losses(database, sql):  # a statement of ours that fails must not abort the rest
                database.change_schema(partial(_make_way, database, loss), _AS_THE_MIGRATION)
            if writes.log_unavailable and (sql := leftovers.still_to_run(database, sql)) is None:
                return None
    return execute(sql, params, many, context)


def _make_way(database: Database, loss: ddl.Loss) -> None:
    """In the migration's transaction, if it has one, so that a failure undoes this too."""
    table = loss.table.lower()
    known = feeds.tables_by_feed(database)
    fed = {feed for feed, tables in known.items() if table in map(statements.bare, tables)}
    if not fed:
        return
    ours = _located(database, lambda each: table in (statements.bare(s.table) for s in each.sources))
    stale = {each.log.feed for each in ours if _holds(each, loss)}
    if not database.signs_triggers:
        # Here a column that is dropped and added again looks as it did, and other code may have a copy of it.
        stale |= fed - {each.log.feed for each in ours if _is_the_only_copy(each)}
    _pause(database, ours, stale, feeds.blocking(database, fed, loss))


def _located(database: Database, is_wanted: Callable[[Declaration], bool]) -> list[Mirror]:
    found = []
    for declaration in _declarations(database):
        with _boundary(database, _on_sql(declaration)), suppress(NotServed):
            if not declaration.faults and is_wanted(declaration):
                found.append(mirrors.locate(declaration, database))
    return found


def _declarations(database: Database) -> list[Declaration]:
    with _boundary(database, "The mirrored models could not be listed, so none got new triggers."):
        return registry.everything()
    return []


def _on_sql(declaration: Declaration) -> str:
    return f"Could not install the triggers of {declaration.label}. Without them, its reads use SQL."


def _holds(mirror: Mirror, loss: ddl.Loss) -> bool:
    return loss.columns is None or any(
        statements.bare(field.model._meta.db_table) == loss.table.lower()
        and plain_name(field.column) in loss.columns
        for field in (*mirror.layout.inputs, *(key for keys in mirror.layout.many for key in keys))
    )


def _is_the_only_copy(mirror: Mirror) -> bool:
    with suppress(NotServed):
        return mirror.store.look()[0].fingerprints.keys() <= {mirror.store.fingerprint}
    return False


def _pause(database: Database, ours: list[Mirror], stale: Collection[str], blocking: Collection[str]) -> None:
    """Until `migrate` ends, nobody reads these feeds' mirrors. Those that hinder it lose their triggers."""
    for feed in sorted({*stale, *blocking}):
        feeds.pause(database, feed, keep_triggers=feed not in blocking, patience=_AS_THE_MIGRATION)
    for mirror in ours:
        if mirror.log.feed in stale or mirror.log.feed in blocking:
            database.connection.on_commit(partial(_give_up, mirror))


def _give_up(mirror: Mirror) -> None:
    """So that no write is synced from a half-migrated table."""
    with _boundary(mirror.database, _on_sql(mirror.declaration)), suppress(NotServed):
        if delivery.void(mirror):
            examining.break_all(mirror, mirror.store.look(), examining.MIGRATING)


@maintenance()
def after_migrate(using: str, **kwargs: object) -> None:
    """Also runs after `flush`. A feed that no declaration claims stays paused."""
    connection = connections[using]
    if connection.vendor not in VENDORS:
        return
    mirrors.invalidate()
    writes = writes_of(connection)
    database = writes.database
    with suppress(ValueError):
        connection.execute_wrappers.remove(_around_statement)
    new_log, writes.log_is_new, writes.log_unavailable = writes.log_is_new, False, False
    with _boundary(database, _outdated(database)):
        origin.mark(database, new_log=new_log)
        feeds.stop_orphaned(database)
    located = _migrated_here(database)
    new = _install_all(database, list(filter(_can_have_triggers, located)))
    with _boundary(database, "The newly mirrored models wait for `manage.py redis_index_reindex`."):
        adopting.adopt(database, new, located)


def _outdated(database: Database) -> str:
    return f"The change log of {database.connection.alias!r} could not be brought up to date."


def _migrated_here(database: Database) -> list[Mirror]:
    found, declarations = [], _declarations(database)
    with ExitStack() as stack:
        with _boundary(database, _outdated(database)):
            stack.enter_context(inspecting.one_look(database, declarations))
        for declaration in declarations:
            # NotServed: a table is not migrated yet, or a system check reports the declaration.
            with _boundary(database, _on_sql(declaration)), suppress(NotServed):
                if router.allow_migrate_model(database.connection.alias, declaration.model):
                    found.append(mirrors.locate(declaration, database, afresh=True))
    return found


def _can_have_triggers(mirror: Mirror) -> bool:
    # Migrated only part of the way, a table may lack a column that a trigger names, and writes would fail.
    keys = {(each.table, plain_name(column)) for each in mirror.declaration.sources for column in each.key}
    return not mirror.site.refusal and keys <= mirror.site.dialect.columns.keys()


def _install_all(database: Database, fit: list[Mirror]) -> list[Mirror]:
    """Returns those whose feed is new. Only a mirror whose triggers need work costs statements of its own."""
    logs, states = [mirror.log for mirror in fit], {}
    with _boundary(database, _outdated(database)):
        states = feeds.states(database, logs)
        feeds.prepare(database, logs)
    for mirror in fit:
        state = states.get(mirror.log.feed)
        if not (state and state.working and state.current):
            with _boundary(database, _on_sql(mirror.declaration)), suppress(NotServed):
                _install(mirror, database, DDL_PATIENCE if state and state.paused else _BRIEFLY)
    # Also where the triggers could not be installed: whoever builds the mirror tries that again.
    new = [mirror for mirror in fit if states and not states[mirror.log.feed].exists]
    with _boundary(database, _outdated(database)):
        _add_feeds(database, new)
    return new


def _install(mirror: Mirror, database: Database, patience: float) -> None:
    gaps = [mirror.log.install(database, patience), mirror.log.update_triggers(database, patience)]
    if any(gaps):
        delivery.void(mirror)  # the code that paused the feed may not have known this mirror
        backoff.reset(mirror)  # readers have waited ever longer while it was paused


def _add_feeds(database: Database, new: list[Mirror]) -> None:
    try:
        feeds.add(database, [mirror.log for mirror in new], _BRIEFLY)
    except DataError:  # such as one name that is too long
        for mirror in new:
            with _boundary(database, _on_sql(mirror.declaration)):
                feeds.add(database, [mirror.log], _BRIEFLY)
