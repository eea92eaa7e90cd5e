"""One connection's writes to mirrored tables, from the statement to the commit."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import Any

from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from django_redis_index import _context, conf
from django_redis_index._boundary import contain, contained
from django_redis_index._orm import connections as orm
from django_redis_index._orm import cursors
from django_redis_index._orm.callers import caller
from django_redis_index.capture import delivery, statements
from django_redis_index.capture.effects import Effect, evident_effect
from django_redis_index.capture.statements import ParsedWrite, plain_table
from django_redis_index.capture.targets import Target, Written, concerns_mirrors, parse_pks, targets_of
from django_redis_index.capture.untriggered import record, run_logged
from django_redis_index.database import functions
from django_redis_index.database.vendors import database_of
from django_redis_index.schema.declaration import Source
from django_redis_index.sync import trimming
from django_redis_index.sync.mirror import Mirror, located_on

MAX_PENDING = 100  # rows per mirror and transaction; past that, voiding the lease is cheaper
HOLD_SECONDS = 10.0
_GIVEN = "redis_index_sql"  # in a statement's context: its text before other wrappers saw it
_MAY_CHANGE_SESSION = re.compile(r";|set_config|\bINTO\b", re.IGNORECASE)


class Expectation:
    """A statement of Django's that will name its pks afterwards, and the mirrors that wait for those."""

    def __init__(self, table: str) -> None:
        self.table = table
        self.mirrors: dict[Mirror, Source | None] = {}


class _Attempt:
    """The application's statement. It must run once, whatever becomes of our work around it."""

    def __init__(self, execute: Callable[[], object]) -> None:
        self._execute = execute
        self.results: list[object] = []
        self.failure: Exception | None = None

    def __call__(self) -> object:
        try:
            self.results.append(self._execute())
        except Exception as error:
            self.failure = error
            raise
        return self.results[-1]


class Writes:
    """The connection's execute wrapper."""

    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self.connection, self.database = connection, database_of(connection)
        self.pending: dict[Mirror, set[Written] | None] = {}  # None: rows unknown
        self.rows = 0
        self.wrote = False  # to any table, or took a lock, in this transaction
        self.culprit = ""  # where the site's code first did so, if that was in a scope
        self.expectation: Expectation | None = None
        self.log_unavailable = False  # a migration is changing the log's own tables
        self.log_is_new = False  # the `migrate` that is running creates them
        self._hooked = False
        self._unexamined: set[str] = set()  # this transaction's queries that may have taken a lock
        self._holds: dict[Mirror, float] = {}
        self._token = token_hex(8)

    @property
    def _holder(self) -> str:
        return f"{self._token}-{os.getpid()}"  # a fork copies the token

    def __call__(
        self, execute: Callable[..., Any], sql: object, params: object, many: bool, context: Any
    ) -> Any:
        if not self.connection.autocommit and self not in (others := _context.current().transacting):
            _context.update(transacting=(*(each for each in others if each.database.in_transaction()), self))
        text = sql if isinstance(sql, str) else _text_of(sql, context["cursor"].cursor)
        context[_GIVEN] = text
        effect = evident_effect(text)
        if (recording := _context.current().recording) and not orm.is_sent_by_a_backend(sys._getframe()):
            recording.note_statement(text, effect)
        # Every statement of the project passes here, so those that do not concern us leave at once.
        if effect is None:
            effect, may_set = self._note_query(text)
            if text.startswith("SELECT") and not _MAY_CHANGE_SESSION.search(text):
                try:
                    return execute(sql, params, many, context)
                finally:
                    _tell_scope(effect)
                    if may_set:
                        self.database.session.observe_query(text)
        elif effect:
            self._note_effect(effect)
        elif text.startswith("SELECT"):
            return execute(sql, params, many, context)
        attempt = _Attempt(partial(execute, sql, params, many, context))
        try:
            return self._follow(text, None if many else params or (), context["cursor"].cursor, attempt)
        except Exception as error:
            # Without triggers, a write that we do not log would be missed for good.
            if error is attempt.failure or isinstance(error, Error) or conf.settings().capture == "signals":
                raise
            contain(error, "A write could not be followed, so the mirrors must catch up.")
        finally:
            _tell_scope(effect)
        result = attempt.results[0] if attempt.results else attempt()
        contained(self._void_all, "A write shows only within MAX_LAG.")()
        return result

    def _follow(self, text: str, params: object, cursor: Any, attempt: _Attempt) -> object:
        table = "" if ";" in text else plain_table(text[:200])
        if table and not concerns_mirrors(self.database, table):
            if self.database.in_transaction() and not orm.in_test_case(self.connection):
                self._join_transaction()
            return attempt()
        reads = text.startswith("SELECT") and ";" not in text
        statement, run = None if reads else statements.parse(text), partial(self.database.write, attempt)
        if statement and not orm.in_test_case(self.connection) and not self.connection.needs_rollback:
            return self._write(statement, text, params, cursor, run)
        try:
            return run()
        finally:
            self._observe(text, params)
            if self.wrote and not self._hooked:
                self.settle()  # it may have been a raw COMMIT

    def _void_all(self) -> None:
        if self.database.in_transaction():
            self._join_transaction()
        for mirror in located_on(self.connection.alias):
            self.note(mirror, None)
        self.settle()

    def sent(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> object:
        """The innermost wrapper. It sees what other wrappers have made of a statement."""
        if isinstance(sql, str) and sql != (given := context.get(_GIVEN, sql)):
            self.database.observe_rewritten(given, sql, params)
        return execute(sql, params, many, context)

    def called(self) -> None:
        """A procedure has run, which may have done anything."""
        self._note_effect("unknown")
        self.database.session.mark_stale()
        if recording := _context.current().recording:
            recording.note_statement("", "unknown")

    def _note_effect(self, effect: Effect) -> None:
        culprit = caller() if _context.current().scope else ""
        _tell_scope(effect, culprit)
        if not self.connection.autocommit and not orm.in_test_case(self.connection):
            self._join_transaction(culprit)

    def _note_query(self, text: str) -> tuple[Effect, bool]:
        """Returns its effect as far as that is known, and whether it may change the session.

        Only a scope needs to know at once what a query does. One may still open in this transaction.
        """
        connection, waiting = self.connection, self._unexamined
        if orm.in_test_case(connection):
            return "", True
        if _context.current().scope:
            effect, may_set = functions.effect_of(self.database, text)
            if effect:
                self._note_effect(effect)
            return effect, may_set
        if not connection.autocommit:
            if not orm.has_hook(connection, waiting.clear):
                waiting.clear()  # of a transaction that was rolled back
                orm.hook_first(connection, waiting.clear)
            if not functions.defer(waiting, text):
                self._join_transaction()
        return "", True

    def _observe(self, text: str, params: object) -> None:
        # A comment may stand between any two words. What looks like one may also be part of a text.
        for spelling in dict.fromkeys([text, statements.without_comments(text)]):
            self.database.observe(spelling)
            self.database.session.observe(spelling, params)
        if (effect := evident_effect(text)) is None:
            self.database.session.observe_query(text)
        elif effect == "unknown":
            self.database.session.mark_stale()

    def _write(
        self, statement: ParsedWrite, text: str, params: object, cursor: Any, run: Callable[[], Any]
    ) -> object:
        database = self.database
        if database.in_transaction():
            self._join_transaction()
        else:
            self._forget_rollback()
        targets = targets_of(database, statement, text)
        raw = not statement.table
        blocking = raw and database.leaves_results(text)
        untriggered = conf.settings().capture == "signals" or (raw and database.escapes_triggers(text))
        logged = untriggered and targets and not self.log_unavailable
        # Upkeep usually follows the write. But it would change the last insert id under a caller who may ask
        # for it next, and on SQLite it cannot run until RETURNING has been read.
        stray = self._is_stray()
        early = (statement.inserts or statement.returning or blocking) and not (
            self.expectation or self.wrote or stray
        )
        if early and targets and not self.log_unavailable:
            delivery.trim(mirror for mirror, _ in targets)
        for mirror, _ in targets if logged and blocking else ():
            record(database, mirror, [None])
        found: Sequence[Sequence[Written] | None] = [None] * len(targets)
        rows = 1
        try:
            if logged and not blocking:
                result, pks = run_logged(database, targets, statement, params, cursor, run)
            else:
                result = run()
                pks = [parse_pks(each.mirror, each.keys(statement, params)) for each in targets]
            rows = max(1, cursor.rowcount or 0)
            if not stray:
                found = [
                    each.written(statement, params, rows, own) for each, own in zip(targets, pks, strict=True)
                ]
            if cursor.rowcount == 0 and self._wrote_nothing(statement):
                targets, found = [], []
            for mirror, _ in targets if early else ():
                trimming.count_rows(mirror, rows)
        except Error:  # after any other exception, such as a time limit's, it may have been committed
            if not raw and params is not None:
                targets, found = [], []  # one plain statement fails as a whole
            raise
        finally:
            if raw:
                self._observe(text, params)
            if statement.standalone and database.in_transaction():
                self._join_transaction()
            self._record(
                statement, targets, found, rows if targets and not (early or self.log_unavailable) else 0
            )
        return result

    def _is_stray(self) -> bool:
        """Whether this is a copy that Django does not know. A sync would read through Django's own."""
        alias = self.connection.alias
        return alias not in connections.settings or connections[alias] is not self.connection

    def _wrote_nothing(self, statement: ParsedWrite) -> bool:
        """Whether a count of no rows is the whole story."""
        counted = statement.verb in ("update", "delete") and not statement.returning
        return counted and statement.table.lower() not in self.database.side_effects().triggered

    def _record(
        self,
        statement: ParsedWrite,
        targets: list[Target],
        found: Sequence[Sequence[Written] | None],
        rows: int,
    ) -> None:
        expectation = (
            self.expectation if self.expectation and statement.table == self.expectation.table else None
        )
        promised = expectation if statement.verb == "insert" and not statement.upsert else None
        self.rows += rows
        for (mirror, source), pks in zip(targets, found, strict=True):
            # A second statement comes from a field or a wrapper, and its rows will not be named.
            if pks is None and promised and mirror not in promised.mirrors:
                promised.mirrors[mirror] = source
            else:
                self.note(mirror, pks)
        # SQLite has not committed before the rows of RETURNING are fetched: leave those to the caller.
        if not (expectation and (promised or statement.returning)):
            self.settle()

    def note(self, mirror: Mirror, pks: Sequence[Written] | None) -> None:
        known = self.pending.setdefault(mirror, set())
        if known is not None and pks is not None:
            known.update(pks)
        if known is None or pks is None or len(known) > MAX_PENDING:
            self.pending[mirror] = None
        # Django tells nobody of a manual commit. So keep every reader on SQL until it may have happened.
        if orm.in_manual_transaction(self.connection) and monotonic() >= self._holds.get(mirror, 0):
            self._holds[mirror] = monotonic() + HOLD_SECONDS / 10
            delivery.void(mirror, holder=self._holder, seconds=HOLD_SECONDS)

    def _join_transaction(self, culprit: str = "") -> None:
        self._forget_rollback()
        self.culprit = self.culprit if self.wrote else culprit
        self.wrote = True
        if not self._hooked and not self.connection.autocommit:
            self._hooked = True
            orm.hook_first(self.connection, self._committed)

    def _forget_rollback(self) -> None:
        if self._hooked and not orm.has_hook(self.connection, self._committed):
            self._hooked = False
            if not self._holds:  # in manual mode, an earlier transaction may have committed
                self.pending, self.rows, self.wrote = {}, 0, False

    def _committed(self) -> None:
        self._hooked = False
        self.settle()

    def settle(self) -> None:
        """Deliver what is pending, if it has been committed."""
        self._forget_rollback()
        if not self.database.in_transaction():
            pending, rows, holds = self.pending, self.rows, self._holds
            try:
                self.pending, self.rows, self._holds, self.wrote = {}, 0, {}, False
                holders = dict.fromkeys(holds, self._holder) if holds else {}
                if pending and self._is_stray():
                    for mirror in pending:
                        delivery.void(mirror, holder=holders.get(mirror, ""))
                elif pending:
                    delivery.deliver_all(pending, rows, holders)
            except BaseException as error:  # this process at least must still read its writes
                for mirror in pending:
                    mirror.lease.void_pending = True
                if not isinstance(error, Exception):
                    raise
                contain(error, "Other processes see a commit only within MAX_LAG.")

    def has_effects(self) -> bool:
        """Whether the open transaction has written anything, or taken a lock."""
        if self._unexamined:
            if orm.has_hook(self.connection, self._unexamined.clear) and any(
                functions.effect_of(self.database, each)[0] for each in self._unexamined
            ):
                self._join_transaction()
            self._unexamined.clear()
        if self.wrote:
            self.settle()
        return self.wrote

    def has_written(self, mirror: Mirror) -> bool:
        """Whether this connection wrote something to the mirror's tables that Redis may lack."""
        if self.wrote or self.pending:
            self.settle()
        elif not (self.expectation or _context.current().postponed):
            return False
        written = [each for each, rows in self.pending.items() if rows != set()]
        written += self.expectation.mirrors if self.expectation else ()
        written += _context.current().postponed or ()
        # Not by identity: after a change of settings, another object stands for the same mirror.
        return any(each.log.feed == mirror.log.feed and each.alias == mirror.alias for each in written)


def _tell_scope(effect: Effect, culprit: str = "") -> None:
    if effect and (scope := _context.current().scope):
        scope.note(effect, culprit)


def _text_of(sql: object, cursor: Any) -> str:
    """psycopg also takes bytes, composed SQL and template strings."""
    if isinstance(sql, bytes):
        return sql.decode(errors="replace")
    return str(sql.as_string(cursor) if hasattr(sql, "as_string") else sql)


def writes_of(connection: Any) -> Writes:
    writes: Writes | None = getattr(connection, "_redis_index_writes", None)
    if writes is None or writes.connection is not connection:
        if isinstance(connection, ConnectionProxy):
            return writes_of(orm.behind(connection))
        writes = connection._redis_index_writes = Writes(connection)
        orm.wrap(connection, writes, writes.sent)
        orm.after_callproc(connection, writes.called)
        cursors.hook(connection)
    return writes


def transaction_in_context() -> bool:
    return any(not writes.connection.autocommit for writes in _context.current().transacting)
