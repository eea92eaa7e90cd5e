"""Remembered answers: which SQL may have one, its key, and when it is stored."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import chain

from django.db import connections
from django.utils import timezone

from django_redis_index import conf
from django_redis_index._orm import connections as orm
from django_redis_index._orm.compilers import Statement
from django_redis_index.capture import selects
from django_redis_index.columns.column import Row
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed, Unsupported
from django_redis_index.query.execution import asking
from django_redis_index.query.scopes.spelling import spelled
from django_redis_index.schema import registry
from django_redis_index.store import answers
from django_redis_index.store.transport import transport
from django_redis_index.sync.mirror import Mirror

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


@lru_cache(maxsize=1024)
def _record_of(text: int) -> Record:
    return Record()


def forget() -> None:
    _record_of.cache_clear()


def _refusal(why: str, hint: str = "") -> Unsupported:
    return Unsupported(f"Its answer is not remembered, because {why}.", hint)


def _digest(*parts: bytes) -> bytes:
    return blake2b(b"\0".join(parts), digest_size=20).digest()


class Question:
    """A statement whose answer stays the same while its tables do. Raises NotServed for any other."""

    def __init__(self, statement: Statement, alias: str) -> None:
        sql, params = statement.compiled()
        select, watchers = selects.read_by(sql), registry.watchers()
        if statement.chunked:
            raise _refusal("iterator() may give any number of rows")
        if doubt := select.doubt or ("the current time" if any(map(selects.names_the_clock, params)) else ""):
            raise _refusal(f"its SQL has {doubt}")
        if not select.tables or not select.tables <= watchers.keys():
            tables = ", ".join(sorted(select.tables - watchers.keys())) or "its table"
            raise _refusal(f"{tables} is not watched", 'Add its model to REDIS_INDEX["MODELS"].')
        try:
            values = spelled(params)
        except TypeError as error:
            raise _refusal(f"it has a parameter of the type {error}") from None
        declarations = dict.fromkeys(watchers[each] for each in sorted(select.tables))
        self.mirrors: list[Mirror] = [asking.readable(each, alias, statement.using) for each in declarations]
        changing = {name for each in self.mirrors for name in each.layout.dialect.unrepeatable}
        if changing and ("*" in select.columns or changing & select.columns):
            raise _refusal("it reads a virtual column that can change with no write")
        self.record, self._replica = _record_of(hash(sql)), statement.using != alias
        secrets = set(chain.from_iterable(map(registry.secret_columns, select.tables)))
        #: It may go to Redis.
        self.shared = bool(conf.settings().remembered_bytes) and not (
            secrets and ("*" in select.columns or secrets & select.columns)
        )
        connection = self.mirrors[0].database.connection
        zones = f"{connection.timezone_name} {timezone.get_current_timezone()!r}"
        parts = (
            self.mirrors[0].place,
            connection.Database.__name__,
            zones,
            str(statement.single),
            sql,
            values,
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
