"""Naming the pks that the database chose, so that an insert is synced and need not void the lease."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from django.db import connections
from django.db.models import Model

from django_redis_index._logging import FAULTS
from django_redis_index.capture.targets import parse_pks
from django_redis_index.capture.writes import MAX_PENDING, Expectation, Writes, writes_of
from django_redis_index.database.vendors import VENDORS
from django_redis_index.schema import registry


@contextmanager
def expecting(model: type[Model], using: str) -> Iterator[None]:
    """Hold back the model's inserts until `name_rows`. Those still unnamed at the end void the lease."""
    connection, declaration = connections[using], registry.find(model)
    if declaration is None or declaration.faults or connection.vendor not in VENDORS:
        yield
        return
    writes = writes_of(connection)
    outer, writes.expectation = (
        writes.expectation,
        Expectation(each.table for each in declaration.own_sources),
    )
    try:
        yield
    finally:
        _resolve(writes, None)
        writes.expectation = outer


def name_rows(instances: Sequence[Any], using: str, *, one_statement: bool) -> None:
    """Say which rows the expected inserts made."""
    connection = connections[using]
    writes = writes_of(connection) if connection.vendor in VENDORS else None
    expectation = writes and writes.expectation
    if not writes or not expectation or not instances:
        return
    options = instances[0]._meta
    if options.db_table not in expectation.tables:
        return
    keys: list[Sequence[Any]] | None = None
    # A second insert into a table came from a receiver or a field, and we do not know its row.
    alone = not one_statement or all(count == 1 for count in expectation.inserts.values())
    if alone and expectation.mirrors and len(instances) <= MAX_PENDING:
        values = [
            [(field, getattr(each, field.attname)) for field in options.pk_fields] for each in instances
        ]
        if not any(value is None or hasattr(value, "resolve_expression") for pk in values for _, value in pk):
            with suppress(*FAULTS):  # a custom field may not take back what it loaded
                keys = [[field.get_db_prep_value(value, connection) for field, value in pk] for pk in values]
    _resolve(writes, keys)


def _resolve(writes: Writes, keys: list[Sequence[object]] | None) -> None:
    expectation, writes.expectation = writes.expectation, None
    if expectation:
        for mirror in expectation.mirrors:
            writes.note(mirror, parse_pks(mirror, keys))
        writes.settle()


def saved(sender: Any, instance: Any, created: bool, using: str, **kwargs: Any) -> None:
    """The first receiver of `post_save`, so that the others find the row in Redis."""
    if created:
        name_rows([instance], using, one_statement=True)
    elif connections[using].vendor in VENDORS:
        writes = writes_of(connections[using])
        if writes.expectation and sender._meta.db_table in writes.expectation.tables:
            _resolve(writes, None)
