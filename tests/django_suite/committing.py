"""Lets the data of a `TestCase` really commit. What it wrote is put back afterwards, by further commits.

A change of the schema or of a setting cannot be put back so. From there on, the test gets its transaction.
"""

import re
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.test import TestCase

_WRITTEN = re.compile(r"""\s*(?:INSERT(?: OR \w+)? INTO|UPDATE|DELETE FROM) ("[^"]+"|\w+)""", re.IGNORECASE)
_LASTING = re.compile(r"\s*(?:CREATE|ALTER|DROP|SET)\b", re.IGNORECASE)
_STORED_COLUMNS = (
    "SELECT quote_ident(attname) FROM pg_attribute "
    "WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''"
)


@dataclass
class _Level:
    """A class, or a test within it."""

    #: Per alias and table, the statements that put its rows back.
    copies: dict = field(default_factory=dict)
    atomics: dict = field(default_factory=dict)


_levels = []


def _way_back(connection, table):
    """A DELETE and an INSERT that restore the table as it is now, each with its list of parameters."""
    with connection.cursor() as wrapper:
        cursor = wrapper.cursor
        if connection.vendor == "postgresql":
            columns = ", ".join(name for (name,) in cursor.execute(_STORED_COLUMNS, [table]))
            texts = f"SELECT whole::text FROM {table} whole"
            rows = [[[text for (text,) in cursor.execute(texts)]]]
            lost = f"SELECT (old::{table}).* FROM unnest(%s::text[]) old WHERE old NOT IN ({texts})"
            # Tests rely on the order in the table. So if one old row is lost, all are written anew.
            spare = f"SELECT whole::text <> ALL(old) OR NOT old <@ ARRAY({texts}) FROM CAST(%s AS text[]) old"
            return (
                (f"DELETE FROM {table} whole WHERE ({spare})", rows),
                (f"INSERT INTO {table} ({columns}) SELECT {columns} FROM ({lost}) lost", rows),
            )
        names = [f'"{name}"' for _, name, *_ in cursor.execute(f"PRAGMA table_info({table})")]
        # The plus keeps the driver from converting the value.
        rows = cursor.execute(f"SELECT +{', +'.join(names)} FROM {table} NOT INDEXED").fetchall()
        insert = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join(['%s'] * len(names))})"
        return (f"DELETE FROM {table}", [[]]), (insert, rows)


def _begin(connection):
    atomic = _levels[-1].atomics[connection.alias] = transaction.atomic(connection.alias)
    atomic._from_testcase = True
    atomic.__enter__()


def _begin_if_committing(connection):
    if _levels and connection.get_autocommit() and connection is connections[connection.alias]:
        _begin(connection)


def _before_statement(execute, sql, params, many, context):
    connection = context["connection"]
    if _levels and connection.alias not in _levels[-1].atomics:
        if written := _WRITTEN.match(str(sql)):
            key = connection.alias, connection.ops.quote_name(written[1])
            if key not in _levels[-1].copies:
                _levels[-1].copies[key] = _way_back(connection, key[1])
        elif _LASTING.match(str(sql)):
            _begin_if_committing(connection)
    return execute(sql, params, many, context)


def _enter(cls):
    _levels.append(_Level())
    for connection in connections.all():
        if connection.in_atomic_block:
            _begin(connection)


def _restore(connection, copies):
    with transaction.atomic(connection.alias), connection.cursor() as cursor:
        for statements in zip(*copies.values(), strict=True):
            for sql, rows in statements:
                if rows:
                    cursor.executemany(sql, rows)
    if len(_levels) == 1 and connection.vendor == "postgresql":
        with connection.cursor() as cursor:  # or the next class's rows might fill gaps, out of order
            cursor.cursor.execute(f"VACUUM {', '.join(copies)}")


def _leave(cls, atomics):
    level = _levels[-1]  # it stays until the end, so that these writes are not copied
    try:
        for alias, atomic in level.atomics.items():
            transaction.set_rollback(True, alias)
            atomic.__exit__(None, None, None)
        for alias in {alias for alias, _ in level.copies}:
            _restore(connections[alias], {t: each for (own, t), each in level.copies.items() if own == alias})
    finally:
        _levels.pop()


class _QueryLog(deque):
    def append(self, entry):
        """A `TestCase` expects to be in a transaction already, so it counts no BEGIN or COMMIT."""
        if not (_levels and str(entry["sql"]).startswith(("BEGIN", "COMMIT", "ROLLBACK"))):
            super().append(entry)


@contextmanager
def _foreign_keys_unchecked(connection):
    """PostgreSQL defers them to the commit, which a test expects never to come."""
    with connection.cursor() as cursor:
        cursor.cursor.execute("SET session_replication_role = replica")
        try:
            yield
        finally:
            cursor.cursor.execute("RESET session_replication_role")


def install():
    usual, unchecked = BaseDatabaseSchemaEditor.__enter__, BaseDatabaseWrapper.constraint_checks_disabled

    def disable_checks(connection):
        commits = _levels and connection.vendor == "postgresql" and connection.get_autocommit()
        return (_foreign_keys_unchecked if commits else unchecked)(connection)

    def enter_editor(editor):
        if editor.connection.vendor == "postgresql":  # SQLite's editor refuses to work in a transaction
            _begin_if_committing(editor.connection)
        return usual(editor)

    BaseDatabaseSchemaEditor.__enter__ = enter_editor
    BaseDatabaseWrapper.constraint_checks_disabled = disable_checks
    TestCase._enter_atomics, TestCase._rollback_atomics = classmethod(_enter), classmethod(_leave)
    TestCase._should_check_constraints = lambda self, connection: False  # each commit has checked them
    for connection in connections.all():
        connection.queries_log = _QueryLog(maxlen=connection.queries_limit)
        connection.execute_wrappers.append(_before_statement)
