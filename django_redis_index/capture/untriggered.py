"""`"CAPTURE": "signals"`: writing the log from Python, in the transaction of the statement it records."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from django_redis_index.capture import parameters
from django_redis_index.capture.statements import Keys, ParsedWrite, mentions
from django_redis_index.capture.targets import Target, parse_pks
from django_redis_index.database.connection import Database
from django_redis_index.database.site import CHANGE
from django_redis_index.exceptions import NotServed
from django_redis_index.schema.declaration import Source
from django_redis_index.schema.layout import Key
from django_redis_index.schema.stored_rows import encode
from django_redis_index.sync.mirror import Mirror


def record(database: Database, mirror: Mirror, row_keys: list[str | None]) -> None:
    """If the log is gone, the write still goes through, and the mirror is given up."""
    if not database.try_log(mirror.site.tables[CHANGE], partial(mirror.log.record, database, row_keys)):
        mirror.recheck_soon()
        with suppress(NotServed):
            for view in mirror.store.look():
                for generation in filter(None, (view.live, view.next)):
                    mirror.store.mark_broken(generation, "a write could not be logged")


def run_logged(
    database: Database,
    targets: list[Target],
    statement: ParsedWrite,
    params: object,
    cursor: Any,
    run: Callable[[], Any],
) -> tuple[Any, list[list[Key] | None]]:
    """Run the statement and log its rows. Returns its result and, per target, their pks.

    Where the rows cannot be known the log says so, and the mirror is rebuilt.
    """

    def work() -> tuple[Any, list[list[Key] | None]]:
        finders = [_Finder(database, target, statement, params) for target in targets]
        result = run()
        found = [parse_pks(finder.mirror, finder.after(cursor)) for finder in finders]
        for (mirror, _), pks in zip(targets, found, strict=True):
            record(database, mirror, [None] if pks is None else [encode(pk).decode() for pk in set(pks)])
        return result, found

    # SQLite keeps a statement's own transaction open until its rows are fetched, and we join that one.
    joins = database.commits_late and statement.returning
    return work() if joins or statement.standalone else database.with_a_write(work)


class _Finder:
    """Works out which rows a statement writes, partly before it runs and partly after."""

    def __init__(self, database: Database, target: Target, statement: ParsedWrite, params: object) -> None:
        mirror, source = target
        self.database, self.mirror, self.source, self.statement = database, mirror, source, statement
        self.keys: Keys = None
        self.highest: int | None = None
        self.selected = False
        self.assigned: list[Sequence[object]] = []  # the key that an UPDATE moves its rows to
        if source is None or not statement.table or not isinstance(params, list | tuple):
            return
        self.table = database.quote(statement.table)
        self.columns = ", ".join(map(database.quote, source.key))
        self.keys = target.keys(statement, params)
        if self.keys is not None:
            return
        if statement.assigns(source.key):
            at = parameters.of_assignment(statement.body, source.key[0])
            if at is None or len(source.key) > 1:
                return
            self.assigned = [[params[at]]]
        if statement.where is not None:
            where, skipped = statement.where or "1 = 1", parameters.count(statement.body)
            own = params[skipped : skipped + parameters.count(where)]
            if params and not own:  # without parameters, the driver leaves %% as it is
                where = where.replace("%%", "%")
            select = f"SELECT {self.columns} FROM {self.table} WHERE {where}{database.for_update_sql}"
            self.keys, self.selected = database.execute(select, own), True
        elif statement.verb == "insert" and self._numbers_itself(source) and not self._can_peek():
            self.highest = database.execute(f"SELECT max({self.columns}) FROM {self.table}")[0][0] or 0

    def _numbers_itself(self, source: Source) -> bool:
        columns = self.statement.body.partition(")")[0]
        named = any(mentions(columns, column) for column in source.key)
        own = source in self.mirror.declaration.own_sources
        return (
            own
            and not named
            and not self.statement.upsert
            and self.mirror.layout.pk[0].codec.kind == "integer"
        )

    def _can_peek(self) -> bool:
        return self.statement.returning and self.database.connection.vendor == "postgresql"

    def after(self, cursor: Any) -> Keys:
        if self.selected:  # a row that began to match after we looked would go unlogged
            keys = self.keys or []
            return keys + self.assigned if cursor.rowcount <= len(keys) else None
        if self.highest is not None:
            sql = f"SELECT {self.columns} FROM {self.table} WHERE {self.columns} > %s"
            found = self.database.execute(sql, [self.highest])
            return found if cursor.rowcount <= len(found) else None
        if self.keys is None and self.source and self.statement.verb == "insert" and self._can_peek():
            names = [column.name for column in cursor.description]
            if set(self.source.key) <= set(names):
                rows = cursor.fetchall()
                if rows:
                    cursor.scroll(0, mode="absolute")  # Django reads them next
                return [[row[names.index(column)] for column in self.source.key] for row in rows]
        return self.keys
