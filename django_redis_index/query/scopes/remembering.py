"""Remembered answers: which SQL may have one, its key, and when it is stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b

from django.db import connections
from django.utils import timezone

from django_redis_index._orm import connections as orm
from django_redis_index._orm.compilers import Statement
from django_redis_index._process import owned
from django_redis_index.columns.column import Row
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed
from django_redis_index.query.cacheable import CacheableQuery
from django_redis_index.store import answers
from django_redis_index.store.transport import transport

MAX_ROWS = 5000
#: After so many answers in a row that nobody asked for again, only those that are asked for twice are stored.
PATIENCE = 200


class Record:
    """How the answers to one SQL text have fared in this process."""

    def __init__(self) -> None:
        self.unused = 0
        self._seen: set[int] = set()

    def is_worth_it(self, key: bytes) -> bool:
        if self.unused < PATIENCE or hash(key) in self._seen:
            return True
        if len(self._seen) >= PATIENCE:
            self._seen.clear()
        self._seen.add(hash(key))
        return False


@owned
@lru_cache(maxsize=1024)
def _record_of(text: int) -> Record:
    return Record()


def _digest(*parts: bytes) -> bytes:
    return blake2b(b"\0".join(parts), digest_size=20).digest()


class Question(CacheableQuery):
    def __init__(self, statement: Statement, alias: str) -> None:
        super().__init__(statement, alias)
        self.record, self._replica = _record_of(hash(self.sql)), statement.using != alias
        connection = self.mirrors[0].database.connection
        zones = f"{connection.timezone_name} {timezone.get_current_timezone()!r}"
        parts = (
            self.mirrors[0].place,
            connection.Database.__name__,
            zones,
            str(statement.single),
            self.sql,
            self.values,
            *filter(None, [database_of(connections[statement.using]).session.settings()]),
        )
        self.key = _digest(*(each.encode(errors="surrogatepass") for each in parts))

    def _stamp(self, versions: Sequence[bytes]) -> bytes:
        return _digest(*(each.store.base.encode() for each in self.mirrors), *versions)

    def recall(self, versions: Sequence[bytes]) -> list[Row] | None:
        rows = answers.recall(self.key, self._stamp(versions)) if self.shared else None
        if rows is not None:
            self.record.unused = 0
        return rows

    def store(self, versions: Sequence[bytes], rows: Sequence[Row], keep: Callable[[], None]) -> None:
        """SQL has given these rows after the versions were taken. `keep` puts them in memory."""
        if self._replica or len(rows) > MAX_ROWS:
            return
        self.record.unused += 1
        call = answers.remember_call(self.key, self._stamp(versions), rows) if self.shared else None

        def committed() -> None:
            keep()
            if call:
                with suppress(NotServed):
                    transport().run([call])

        database = self.mirrors[0].database
        if database.sees_only_commits():
            committed()
        elif orm.in_own_atomic_block(database.connection):
            # A function may have written unseen. The log tells of that only after a commit.
            database.connection.on_commit(committed)
