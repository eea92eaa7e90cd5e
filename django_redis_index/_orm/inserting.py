"""The compilers of statements that return the rows which they write, subclassed on each connection."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from django.db.models import Model

Rows = Sequence[Sequence[Any]]


class Insert(NamedTuple):
    """An INSERT of Django's, or an UPDATE that returns columns. SQLite commits once those have been read."""

    model: type[Model]
    connection: Any
    execute: Callable[[], Rows]
    instances: Sequence[Model]
    returning: Sequence[Any]  # fields

    def pks(self, returned: Rows) -> list[list[object]] | None:
        """Of the new rows. None if Django does not learn them."""
        if self.returning and len(returned) != len(self.instances):
            return None
        found = []
        for at, instance in enumerate(self.instances):
            # MySQL gives only the first, which is the pk that it has chosen.
            chosen = dict(zip(self.returning, returned[at], strict=False)) if self.returning else {}
            found.append([chosen.get(f, getattr(instance, f.attname)) for f in self.model._meta.pk_fields])
        unknown = any(value is None or hasattr(value, "resolve_expression") for pk in found for value in pk)
        return None if unknown or not found else found


Runner = Callable[[Insert], Rows]


@cache
def subclass(base: Any, name: str, run: Runner) -> type:
    """`run` is given each statement to execute."""

    class SQLInsertCompiler(base):
        def execute_sql(
            self, returning_fields: Sequence[Any] | None = None, *args: Any, **kwargs: Any
        ) -> Rows:
            execute, query = partial(super().execute_sql, returning_fields, *args, **kwargs), self.query
            return run(Insert(query.model, self.connection, execute, query.objs, returning_fields or ()))

    class SQLUpdateCompiler(base):
        def execute_returning_sql(self, returning_fields: Sequence[Any]) -> Rows:  # since Django 6.0
            execute = partial(super().execute_returning_sql, returning_fields)
            return run(Insert(self.query.model, self.connection, execute, (), ()))

    return SQLInsertCompiler if name == "SQLInsertCompiler" else SQLUpdateCompiler
