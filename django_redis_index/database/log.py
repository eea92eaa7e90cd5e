"""One feed of the change log: recording changes, sealing them into batches, and reading those."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from secrets import token_hex
from typing import NamedTuple

from django_redis_index import conf
from django_redis_index.database.connection import Database
from django_redis_index.database.key_matching import in_unique_column
from django_redis_index.database.site import BATCH, CHANGE, FEED, Site
from django_redis_index.schema.declaration import Declaration
from django_redis_index.schema.layout import digest

BATCH_ROWS = 100
SEAL_ROWS = 2000  # of the log
_PRUNE_BATCHES = 500
_POLLED_FEEDS = 400  # per statement, where arrays cannot name them. SQLite takes 500 terms in a UNION.
_UNSEALED_BYTES = 2000

#: A row of the log: its id, and the keys of some rows as JSON arrays with commas between. None: any row.
Change = tuple[int, str | None]


class Cursor(NamedTuple):
    """A place in the log: after this batch."""

    number: int
    token: str


class LogHead(NamedTuple):
    """The end of the log and the health of its triggers, in one snapshot."""

    last: Cursor
    wanted: bool
    paused: bool
    complete: bool  # every trigger is there
    signature: str


class Poll(NamedTuple):
    """The end of the log, in one snapshot."""

    last: Cursor
    paused: bool
    catalogue: str  # while this stays the same, so does the `LogHead`'s health
    unsealed: list[Change]  # all of them, if they are `few`
    name: bytes  # the same for the feeds that one statement has polled

    @property
    def rows(self) -> int:
        return rows_in(self.unsealed)

    @property
    def few(self) -> bool:
        """Whether Redis can note each unsealed change that it has, so that they need no sealing yet."""
        sizes = [len(keys) if keys else _UNSEALED_BYTES for _, keys in self.unsealed]
        return self.rows <= BATCH_ROWS and sum(sizes) < _UNSEALED_BYTES


class Sealing(NamedTuple):
    before: Cursor
    changes: list[Change]
    last: Cursor
    whole: bool  # no change was left
    overdue: int | None  # the oldest batch, if it is well past LOG_RETENTION


class Sealed(NamedTuple):
    before: Cursor
    after: Cursor
    row_keys: str | None  # None: any row may have changed


def count_keys(row_keys: str | None) -> int:
    return 1 + (row_keys or "").count("],[")


def rows_in(changes: Iterable[Change]) -> int:
    return sum(count_keys(keys) for _, keys in changes)


_short = lru_cache(maxsize=4096)(digest)


def poll(database: Database, logs: Sequence["Log"], *, on_any_server: bool = False) -> dict[str, Poll]:
    """By feed, for feeds of one log. One that was never set up is left out."""
    found = {}
    step = max(1, len(logs)) if database.has_arrays else _POLLED_FEEDS
    for start in range(0, len(logs), step):
        asked = {each.feed: (each.site, each.declaration) for each in logs[start : start + step]}
        name = token_hex(4).encode()
        polled = database.poll(asked, BATCH_ROWS + 1, on_any_server)
        for feed, (number, token, paused, catalogue, changes) in polled.items():
            found[feed] = Poll(Cursor(number, token), paused, _short(catalogue), changes, name)
    return found


def _batched(changes: Iterable[str]) -> Iterator[str]:
    batch: list[str] = []
    size = 0
    for each in changes:
        if batch and size + count_keys(each) > BATCH_ROWS:
            yield f"[{','.join(batch)}]"
            batch, size = [], 0
        batch.append(each)
        size += count_keys(each)
    yield f"[{','.join(batch)}]"


class Log:
    def __init__(self, declaration: Declaration, site: Site) -> None:
        self.declaration, self.site = declaration, site
        self.feed = site.feed(declaration)
        self.feeds, self.changes, self.batches = (
            site.tables[table].replace("%", "%%") for table in (FEED, CHANGE, BATCH)
        )
        by_triggers = conf.settings().capture == "triggers"
        self.triggers = {site.trigger(self.feed, each): each for each in declaration.sources if by_triggers}

    def head(self, database: Database) -> LogHead | None:
        """None if the feed was never set up."""
        expressions = database.watch(self.site, self.declaration, self.triggers)
        rows = database.execute(
            f"SELECT last_batch, token, wanted, paused, {', '.join(expressions).replace('%', '%%')} "
            f"FROM {self.feeds} WHERE name = %s",
            [self.feed],
        )
        for number, token, wanted, paused, triggers, signature in rows:
            complete = triggers == len(self.triggers) * database.triggers_per_table
            return LogHead(
                Cursor(number, token), bool(wanted), bool(paused), complete, digest(str(signature))
            )
        return None

    def poll(self, database: Database) -> Poll | None:
        return poll(database, [self]).get(self.feed)

    def record(self, database: Database, row_keys: Iterable[str | None]) -> None:
        """Append changes, as a trigger does."""
        self._insert(database, f"{self.changes} (feed, row_key)", "%s, %s", [(key,) for key in row_keys])

    def _insert(self, database: Database, target: str, marks: str, rows: list[tuple[object, ...]]) -> None:
        for start in range(0, len(rows), 100):
            chunk = rows[start : start + 100]
            params = [value for row in chunk for value in (self.feed, *row)]
            database.execute(f"INSERT INTO {target} VALUES {', '.join([f'({marks})'] * len(chunk))}", params)

    def seal(self, database: Database) -> Sealing | None:
        """Move visible changes into batches. None if someone else is sealing. Never waits."""
        return database.atomically(partial(self._seal, database), patience=0)

    def _seal(self, database: Database) -> Sealing | None:
        sql, oldest = database.unsealed, f"FROM {self.batches} WHERE feed = name ORDER BY number LIMIT 1"
        locked = database.execute(
            f"SELECT last_batch, token, (SELECT number {oldest}), "
            f"(SELECT sealed {oldest}), {database.now_sql}, {sql.values} "
            f"FROM {self.feeds} WHERE name = %s{database.lock_sql}",
            [self.feed],
        )
        if not locked:
            return None
        number, token, first, first_sealed, now, *values = locked[0]
        among = f"FROM {self.changes} WHERE feed = %s {sql.among.format(*values)}"
        changes = database.execute(f"SELECT id, row_key {among} LIMIT {SEAL_ROWS}", [self.feed])
        before = last = Cursor(number, token)
        whole = len(changes) < SEAL_ROWS
        if changes:
            last = self._append(database, last, list(dict.fromkeys(keys for _, keys in changes)), now)
            note = (sql.all_sealed if whole else sql.some_sealed).format(*values)
            update = f"UPDATE {self.feeds} SET last_batch = %s, token = %s{note} WHERE name = %s"
            database.execute(update, [*last, self.feed])
            # By id, not by range: a lower id may still be uncommitted.
            ids = in_unique_column(database, "id", "integer", [id for id, _ in changes], by_index=False)
            database.execute(f"{database.delete_changes_sql(self.changes)} WHERE {ids.sql}", ids.params)
        overdue = first is not None and now - first_sealed > 1.1 * conf.settings().log_retention
        return Sealing(before, changes, last, whole, first if overdue else None)

    def _append(self, database: Database, last: Cursor, keys: list[str], now: int) -> Cursor:
        # There are some only if the feed was set back, as by loading a dump. Mirrors past it are rebuilt.
        database.execute(
            f"DELETE FROM {self.batches} WHERE feed = %s AND number > %s", [self.feed, last.number]
        )
        rows: list[tuple[object, ...]] = []
        for content in [None] if None in keys else _batched(keys):
            before, last = last, Cursor(last.number + 1, token_hex(8))
            rows.append((last.number, before.token, last.token, content, now))
        target = f"{self.batches} (feed, number, previous, token, row_keys, sealed)"
        self._insert(database, target, "%s, %s, %s, %s, %s, %s", rows)
        return last

    def prune(self, database: Database, oldest: int, up_to: int) -> None:
        """Remove some of the batches from `oldest` to `up_to` that are past LOG_RETENTION."""
        stale = f"feed = %s AND number <= %s AND sealed < {database.now_sql} - %s"
        params = [self.feed, min(up_to, oldest + _PRUNE_BATCHES), conf.settings().log_retention]
        if oldest <= up_to:
            database.atomically(
                partial(database.execute, f"DELETE FROM {self.batches} WHERE {stale}", params), 0
            )

    def after(self, database: Database, cursor: Cursor, limit: int) -> list[Sealed]:
        # Not by LIMIT: without fresh statistics, PostgreSQL would sort the whole backlog each time.
        rows = database.execute(
            f"SELECT number, previous, token, row_keys FROM {self.batches} "
            "WHERE feed = %s AND number > %s AND number <= %s ORDER BY number",
            [self.feed, cursor.number, cursor.number + limit],
        )
        return [Sealed(Cursor(n - 1, previous), Cursor(n, token), keys) for n, previous, token, keys in rows]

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
        database.prepare_log(self.site)
        head = self.head(database)
        if head and head.complete and not head.paused:
            return False
        return database.change_schema(partial(self._install, database, bool(head and head.paused)), patience)

    def update_triggers(self, database: Database, patience: float) -> bool:
        """Replace an earlier release's or another user's. Returns whether that forces a rebuild."""

        def work() -> bool:
            gaps = [database.update_triggers(self.site, self.feed, each) for each in self.triggers.values()]
            self.record(database, [None] * any(gaps))
            return any(gaps)

        return database.change_schema(work, patience)

    def _install(self, database: Database, gap: bool) -> bool:
        found = database.execute(
            f"SELECT tables FROM {self.feeds} WHERE name = %s{database.for_update_sql}", [self.feed]
        )
        known = json.loads(found[0][0]) if found else []
        for name, source in self.triggers.items():
            count = database.watch(self.site, self.declaration, {name: source}).working
            if database.execute(f"SELECT {count}")[0][0] != database.triggers_per_table:
                gap = gap or (source.table in known and not database.signs_triggers)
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
