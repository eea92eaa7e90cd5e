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
        return self.converted(self.decoded(stored), alias)

    def decoded(self, stored: Sequence[Row]) -> Sequence[Row]:
        """The first half, which runs none of a project's code. So its result may be cached.

        The result has only the columns' values. Cached pages are checked by its digest, which must not change
        with a stored row's ticket, or with a column that was not asked for.
        """
        width, positions = self.width, self.positions
        if not self.leading:
            return self.decoded_values([[row[at] for at in positions] for row in stored])
        if self.loads:
            return self.decoded_values([list(row[:width]) for row in stored])
        return [row[:width] for row in stored] if stored and len(stored[0]) > width else stored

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
