"""Takes triggers out of a migration's way, and puts them back."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from django.db import connections, migrations, router
from django.db.models import Model

from django_redis_index._logging import FAULTS, logger
from django_redis_index.capture import delivery, statements
from django_redis_index.capture.writes import writes_of
from django_redis_index.columns.dialect import plain_name
from django_redis_index.database import feeds, origin
from django_redis_index.database.connection import DDL_PATIENCE, Database
from django_redis_index.database.vendors import VENDORS, database_of
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.sync import catchup
from django_redis_index.sync import mirror as mirrors

# These leave columns and triggers alone on every database. Triggers see what RunPython writes.
_HARMLESS = (
    migrations.RunPython,
    migrations.CreateModel,
    migrations.AlterModelOptions,
    migrations.AlterModelManagers,
    migrations.AlterModelTableComment,
    migrations.AddIndex,
    migrations.RemoveIndex,
    migrations.RenameIndex,
)


def _tables_of(model: Any) -> set[str]:
    return {
        model._meta.db_table,
        *(f.remote_field.through._meta.db_table for f in model._meta.local_many_to_many),
    }


def _touched(
    operations: Iterable[object], app: str, backwards: bool, apps: Any, tables: set[str]
) -> Iterator[str]:
    for operation in operations:
        if isinstance(operation, migrations.SeparateDatabaseAndState):
            yield from _touched(operation.database_operations, app, backwards, apps, tables)
        elif isinstance(operation, migrations.RunSQL):
            sql = str(operation.reverse_sql if backwards else operation.sql).replace("\\n", " ")
            yield from (table for table in tables if statements.mentions(sql, table))
        elif not isinstance(operation, _HARMLESS) or (
            backwards and isinstance(operation, migrations.CreateModel)
        ):
            names = [getattr(operation, "model_name", None)]
            if not names[0]:
                names = [getattr(operation, name, None) for name in ("name", "old_name", "new_name")]
            named = {str(name).lower() for name in names if name}
            for model in apps.get_models(include_auto_created=True):
                if model._meta.app_label == app and (model._meta.model_name in named or not named):
                    yield from _tables_of(model)
                    if _changes_key(operation, model):
                        yield from _referrers(model)


def _changes_key(operation: Any, model: type[Model]) -> bool:
    if isinstance(operation, migrations.AlterField):
        was_key = any(field.name == operation.name and field.unique for field in model._meta.local_fields)
        return was_key or bool(operation.field.primary_key)
    return isinstance(operation, migrations.RenameModel)


def _referrers(model: Any) -> Iterator[str]:
    for relation in model._meta.get_fields(include_hidden=True):
        if relation.auto_created and not relation.concrete and not relation.many_to_many:
            yield relation.related_model._meta.db_table
            if relation.field.primary_key:
                yield from _referrers(relation.related_model)


def before_migrate(using: str, plan: list[tuple[Any, bool]], apps: object, **kwargs: object) -> None:
    connection = connections[using]
    if connection.vendor not in VENDORS:
        return
    database = database_of(connection)
    writes_of(connection).log_is_new = not database.has_log()
    if not plan:
        return
    known = feeds.tables_by_feed(database)
    tables = {table for each in known.values() for table in each}
    touched: set[str] = set()
    for migration, backwards in plan if known else ():
        touched.update(_touched(migration.operations, migration.app_label, backwards, apps, tables))
    everything = any(migration.app_label == "django_redis_index" for migration, _ in plan)
    writes_of(connection).log_unavailable = everything
    # Tenants may share one log, and this migration changes the tables of only one.
    schemas = {table: database.schema_of(table) for table in tables} if touched else {}
    paused = [
        feed
        for feed, fed_by in known.items()
        if everything
        or (touched.intersection(fed_by) and feeds.split_name(feed)[0] in map(schemas.get, fed_by))
    ]
    for feed in paused:
        feeds.pause(database, feed)
    for declaration in registry.everything() if paused else ():
        with suppress(NotServed):
            mirror = mirrors.locate(declaration, database)
            if mirror.log.feed in paused and delivery.void(mirror):
                # This marks the mirror as broken, so that no write is synced from a half-migrated table.
                catchup.catch_up(mirror, 0)


def after_migrate(using: str, **kwargs: object) -> None:
    """Also runs after `flush`. A feed that no declaration claims stays paused."""
    connection = connections[using]
    if connection.vendor not in VENDORS:
        return
    mirrors.forget()
    writes = writes_of(connection)
    new_log, writes.log_is_new, writes.log_unavailable = writes.log_is_new, False, False
    try:
        origin.mark(writes.database, new_log=new_log)
        feeds.stop_homeless(writes.database)
    except FAULTS as error:
        logger.error("The change log of %r could not be brought up to date. %s", using, error)
    for declaration in registry.everything():
        try:
            if router.allow_migrate_model(using, declaration.model):
                _install(mirrors.locate(declaration, writes.database, afresh=True), writes.database)
        except NotServed:  # a table is not migrated yet, or a system check reports the declaration
            continue
        except FAULTS as error:
            logger.error(
                "Could not install the triggers of %s. Its reads use SQL until it is reindexed. %s",
                declaration.label,
                error,
            )


def _install(mirror: mirrors.Mirror, database: Database) -> None:
    # Migrated only part of the way, a table may lack a column that a trigger names, and writes would fail.
    keys = {(each.table, plain_name(column)) for each in mirror.declaration.sources for column in each.key}
    if mirror.site.refusal or not keys <= mirror.site.dialect.columns.keys():
        return
    gaps = [mirror.log.install(database, DDL_PATIENCE), mirror.log.update_triggers(database)]
    if any(gaps):
        delivery.void(mirror)  # the code that paused the feed may not have known this mirror
