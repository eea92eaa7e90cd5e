"""Naming the pks that the database chose, so that an insert is synced and need not void the lease."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django_redis_index._logging import FAULTS
from django_redis_index._orm.inserting import Insert, Rows
from django_redis_index.capture.targets import parse_pks
from django_redis_index.capture.writes import MAX_PENDING, Expectation, writes_of
from django_redis_index.database.vendors import VENDORS
from django_redis_index.schema import registry


def run(insert: Insert) -> Rows:
    """Delivers once Django has read what the statement returns. Rows that stay unnamed void the lease."""
    table, connection = insert.model._meta.db_table, insert.connection
    if connection.vendor not in VENDORS or table not in registry.feeds():
        return insert.execute()
    writes, expectation, keys = writes_of(connection), Expectation(table), None
    outer, writes.expectation = writes.expectation, expectation
    try:
        returned = insert.execute()
        keys = _keys(insert, returned) if expectation.mirrors else None
        return returned
    finally:
        writes.expectation = outer
        for mirror, source in expectation.mirrors.items():
            writes.note(mirror, parse_pks(mirror, keys) if source in mirror.declaration.own_sources else None)
        writes.settle()


def _keys(insert: Insert, returned: Rows) -> list[Sequence[Any]] | None:
    pks = insert.pks(returned)
    if pks is not None and len(pks) <= MAX_PENDING:
        fields, connection = insert.model._meta.pk_fields, insert.connection
        with suppress(*FAULTS):  # a custom field may not take back what it loaded
            return [
                [f.get_db_prep_value(value, connection) for f, value in zip(fields, pk, strict=True)]
                for pk in pks
            ]
    return None
