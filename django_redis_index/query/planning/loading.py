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
        return self.converted(self.decoded(stored), alias)

    def decoded(self, stored: Sequence[Row]) -> Sequence[Row]:
        """The first half, which runs none of a project's code. So its result may be cached."""
        if self.leading and not self.loads:
            return stored
        positions = self.positions
        return self.decoded_values(
            list(map(list, stored)) if self.leading else [[row[at] for at in positions] for row in stored]
        )

    def decoded_values(self, rows: list[list[object]]) -> list[list[object]]:
        """In place, for rows whose columns have been picked."""
        for at, load in self.loads:
            for row in rows:
                if row[at] is not None:
                    row[at] = load(row[at])
        return rows

    def converted(self, decoded: Sequence[Row], alias: str) -> Sequence[Row]:
        """The second half: each field's own `from_db_value()`."""
        if not self.converters:
            return decoded
        connection, rows = connections[alias], list(map(list, decoded))
        for at, convert in self.converters:
            for row in rows:
                row[at] = convert(row[at], connection)
        return rows
