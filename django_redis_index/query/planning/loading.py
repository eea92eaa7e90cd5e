"""Stored values as the ORM would load them."""

from collections.abc import Sequence

from django.db import connections

from django_redis_index._orm.instances import value_converter
from django_redis_index.columns.column import Column, Row


class Loader:
    """Picks columns from stored rows and converts them.

    With `picked`, the rows have just these columns, and None stands for a value that is ready.
    """

    def __init__(self, columns: Sequence[Column | None], alias: str, *, picked: bool = False) -> None:
        own = [(at, column) for at, column in enumerate(columns) if column]
        self.width = len(columns)
        self.positions = list(range(self.width)) if picked else [column.position for _, column in own]
        self.leading = self.positions == list(range(self.width))
        self.loads = [(at, column.codec.load) for at, column in own if column.codec.load]
        converters = [(at, value_converter(column.field, connections[alias])) for at, column in own]
        self.converters = [(at, c) for at, c in converters if c]

    def __call__(self, stored: Sequence[Row], alias: str) -> Sequence[Row]:
        """Each result starts with the columns' values, and may go on."""
        if self.leading and not self.loads and not self.converters:
            return stored
        return self.convert([[row[at] for at in self.positions] for row in stored], alias)

    def convert(self, picked: list[list[object]], alias: str) -> list[list[object]]:
        for at, load in self.loads:
            for row in picked:
                if row[at] is not None:
                    row[at] = load(row[at])
        for at, convert in self.converters:
            connection = connections[alias]
            for row in picked:
                row[at] = convert(row[at], connection)
        return picked
