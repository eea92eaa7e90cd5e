"""One feed of the change log: recording changes, sealing them into batches, and reading those."""

import json
from collections.abc import Iterable
from functools import partial
from secrets import token_hex
from typing import NamedTuple

from django_redis_index import conf
from django_redis_index.database.connection import Database
from django_redis_index.database.site import BATCH, CHANGE, FEED, Site
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.layout import digest

BATCH_ROWS = 100  # one script writes a batch, so this bounds how long Redis is blocked
SEAL_ROWS = 5000
_PRUNE_BATCHES = 500


class Cursor(NamedTuple):
    """A place in the log: after this batch."""

    number: int
    token: str


class Head(NamedTuple):
    """The end of the log and the health of its triggers, in one snapshot."""

    last: Cursor
    unsealed: bool
    wanted: bool
    paused: bool
    complete: bool  # every trigger is there
    signature: str
    shape: str


class Sealed(NamedTuple):
    before: Cursor
    after: Cursor
    row_keys: str | None  # None: any row may have changed


class Log:
    def __init__(self, declaration: Declaration, site: Site) -> None:
        self.declaration, self.site = declaration, site
        self.feed = site.feed(declaration)
        self.feeds, self.changes, self.batches = (
            site.tables[table].replace("%", "%%") for table in (FEED, CHANGE, BATCH)
        )
        by_triggers = conf.settings().capture == "triggers"
        self.triggers = {site.trigger(self.feed, each): each for each in declaration.sources if by_triggers}

    def head(self, database: Database) -> Head | None:
        """None if the feed was never set up."""
        expressions = database.watch(self.site, self.declaration, list(self.triggers))
        rows = database.execute(
            f"SELECT last_batch, token, (SELECT min(id) FROM {self.changes} WHERE feed = %s), wanted, "
            f"paused, {', '.join(expressions).replace('%', '%%')} FROM {self.feeds} WHERE name = %s",
            [self.feed] * 2,
        )
        for number, token, oldest, wanted, paused, triggers, signature, shape in rows:
            complete = triggers == len(self.triggers) * database.triggers_per_table
            flags = (oldest is not None, bool(wanted), bool(paused), complete)
            return Head(Cursor(number, token), *flags, digest(str(signature)), digest(str(shape)))
        return None

    def record(self, database: Database, row_keys: Iterable[str | None]) -> None:
        """Append changes, as a trigger does."""
        self._insert(database, f"{self.changes} (feed, row_key)", "%s, %s", [(key,) for key in row_keys])

    def _insert(self, database: Database, target: str, marks: str, rows: list[tuple[object, ...]]) -> None:
        for start in range(0, len(rows), 100):
            chunk = rows[start : start + 100]
            params = [value for row in chunk for value in (self.feed, *row)]
            database.execute(f"INSERT INTO {target} VALUES {', '.join([f'({marks})'] * len(chunk))}", params)

    def seal(self, database: Database, limit: int = SEAL_ROWS) -> tuple[Cursor, bool] | None:
        """Move visible changes into batches. Returns the end of the log, and whether none was left.

        None if someone else is sealing. Never waits.
        """
        return database.atomically(partial(self._seal, database, limit), patience=0)

    def _seal(self, database: Database, limit: int) -> tuple[Cursor, bool] | None:
        lock = f"SELECT last_batch, token FROM {self.feeds} WHERE name = %s{database.lock_sql}"
        if not (locked := database.execute(lock, [self.feed])):
            return None
        last = Cursor(*locked[0])
        oldest = f"SELECT id, row_key FROM {self.changes} WHERE feed = %s ORDER BY id LIMIT {limit}"
        if changes := database.execute(oldest, [self.feed]):
            last = self._append(database, last, list(dict.fromkeys(key for _, key in changes)))
            # By id, not by range: a lower id may still be uncommitted.
            ids = ",".join([str(number) for number, _ in changes])
            database.execute(f"{database.delete_changes_sql(self.site.tables[CHANGE])} WHERE id IN ({ids})")
            self._prune(database)
        return last, len(changes) < limit

    def _append(self, database: Database, last: Cursor, keys: list[str]) -> Cursor:
        starts = range(0, len(keys), BATCH_ROWS)
        contents = [None] if None in keys else [f"[{','.join(keys[at : at + BATCH_ROWS])}]" for at in starts]
        # There are some only if the feed was set back, as by loading a dump. Mirrors past it are rebuilt.
        database.execute(
            f"DELETE FROM {self.batches} WHERE feed = %s AND number > %s", [self.feed, last.number]
        )
        rows: list[tuple[object, ...]] = []
        for content in contents:
            before, last = last, Cursor(last.number + 1, token_hex(8))
            rows.append((last.number, before.token, last.token, content))
        target = f"{self.batches} (feed, number, previous, token, row_keys, sealed)"
        self._insert(database, target, f"%s, %s, %s, %s, %s, {database.now_sql}", rows)
        database.execute(
            f"UPDATE {self.feeds} SET last_batch = %s, token = %s WHERE name = %s", [*last, self.feed]
        )
        return last

    def _prune(self, database: Database) -> None:
        ((oldest, age),) = database.execute(
            f"SELECT number, {database.now_sql} - sealed FROM {self.batches} "
            "WHERE feed = %s ORDER BY number LIMIT 1",
            [self.feed],
        )
        if age > (retention := conf.settings().log_retention):
            database.execute(
                f"DELETE FROM {self.batches} "
                f"WHERE feed = %s AND number < %s AND sealed < {database.now_sql} - %s",
                [self.feed, oldest + _PRUNE_BATCHES, retention],
            )

    def after(self, database: Database, cursor: Cursor, limit: int) -> list[Sealed]:
        rows = database.execute(
            f"SELECT number, previous, token, row_keys FROM {self.batches} "
            f"WHERE feed = %s AND number > %s ORDER BY number LIMIT {limit}",
            [self.feed, cursor.number],
        )
        return [Sealed(Cursor(n - 1, previous), Cursor(n, token), keys) for n, previous, token, keys in rows]

    def unsealed(self, database: Database) -> int:
        return int(
            database.execute(f"SELECT count(*) FROM {self.changes} WHERE feed = %s", [self.feed])[0][0]
        )

    def want(self, database: Database) -> None:
        """Allow rebuilds unasked. Until now nobody followed the log, so its backlog can go."""
        database.atomically(partial(self._want, database))

    def _want(self, database: Database) -> None:
        unwanted = f"SELECT 1 FROM {self.feeds} WHERE name = %s AND NOT wanted{database.for_update_sql}"
        if database.execute(unwanted, [self.feed]):
            database.execute(f"DELETE FROM {self.changes} WHERE feed = %s", [self.feed])
            update = f"UPDATE {self.feeds} SET wanted = %s, token = %s WHERE name = %s"
            database.execute(update, [True, token_hex(8), self.feed])

    def install(self, database: Database, patience: float) -> bool:
        """Make sure of the feed and its triggers. Returns whether they had a gap, which forces a rebuild."""
        head = self.head(database)
        if head and head.complete and not head.paused:
            return False
        return database.change_schema(partial(self._install, database, bool(head and head.paused)), patience)

    def update_triggers(self, database: Database) -> bool:
        """Replace an earlier release's or another user's. Returns whether that forces a rebuild."""

        def work() -> bool:
            gaps = [database.update_triggers(self.site, self.feed, each) for each in self.triggers.values()]
            self.record(database, [None] * any(gaps))
            return any(gaps)

        return database.change_schema(work)

    def _install(self, database: Database, gap: bool) -> bool:
        found = database.execute(
            f"SELECT tables FROM {self.feeds} WHERE name = %s{database.for_update_sql}", [self.feed]
        )
        known = json.loads(found[0][0]) if found else []
        for name, source in self.triggers.items():
            count = database.watch(self.site, self.declaration, [name]).working
            if database.execute(f"SELECT {count}")[0][0] != database.triggers_per_table:
                gap = gap or source.table in known
                database.drop_triggers(name)
                database.create_triggers(self.site, self.feed, source)
        # Tables stay listed: during a deploy, other code may mirror more of them.
        tables = json.dumps(sorted({*known, *(source.table for source in self.declaration.sources)}))
        if gap:
            self.record(database, [None])
        if found:
            update = f"UPDATE {self.feeds} SET tables = %s, paused = %s WHERE name = %s"
            database.execute(update, [tables, False, self.feed])
        else:
            target = f"{self.feeds} (name, tables, last_batch, token, wanted, paused)"
            self._insert(database, target, "%s, %s, 0, %s, %s, %s", [(tables, token_hex(8), False, False)])
        return gap
