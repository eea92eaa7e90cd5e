"""Stored values as the ORM would load them."""

from collections.abc import Sequence
from typing import Any

from django.db import connections

from django_redis_index._orm.instances import value_converter
from django_redis_index.columns.column import Column, Row
from django_redis_index.query.planning import advice
from django_redis_index.schema.layout import Layout


class Loader:
    """Picks columns from stored rows and converts them."""

    def __init__(self, layout: Layout, columns: tuple[Column, ...], alias: str) -> None:
        for column in columns:
            if column.position < 0:
                raise advice.not_stored(layout, column)
        self.columns, self.names = columns, tuple(column.name for column in columns)
        self.positions = [column.position for column in columns]
        self.leading = self.positions == list(range(len(columns)))
        self.loads = [(at, column.codec.load) for at, column in enumerate(columns) if column.codec.load]
        converters = [
            (at, value_converter(column.field, connections[alias])) for at, column in enumerate(columns)
        ]
        self.converters = [(at, c) for at, c in converters if c]

    def __call__(self, stored: Sequence[Row], alias: str) -> Sequence[Row]:
        """Each result starts with the columns' values, and may go on."""
        if self.leading and not self.loads and not self.converters:
            return stored
        return self.convert([[row[at] for at in self.positions] for row in stored], alias)

    def convert(self, picked: list[list[Any]], alias: str) -> list[list[Any]]:
        for at, load in self.loads:
            for row in picked:
                if row[at] is not None:
                    row[at] = load(row[at])
        for at, convert in self.converters:
            connection = connections[alias]
            for row in picked:
                row[at] = convert(row[at], connection)
        return picked

    def exactly(self, stored: Sequence[Row], alias: str) -> list[Row]:
        width = len(self.columns)
        return [row[:width] for row in self(stored, alias)]
