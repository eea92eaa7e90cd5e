"""Lets the data of a `TestCase` really commit. What it wrote is put back afterwards, by further commits."""

import re
from collections import deque

from django.db import connections, transaction
from django.test import TestCase

_WRITTEN = re.compile(r"""\s*(?:INSERT(?: OR IGNORE)? INTO|UPDATE|DELETE FROM) "?(\w+)""", re.IGNORECASE)
#: For the class and then the test: per alias and table, the rows before its first write.
_levels = []


def _copy_before_writing(execute, sql, params, many, context):
    connection, written = context["connection"], _WRITTEN.match(str(sql))
    if written and _levels and (connection.alias, written[1]) not in _levels[-1]:
        with connection.cursor() as cursor:
            columns = "*"
            if connection.vendor == "sqlite":  # the plus keeps the driver from converting the value
                described = cursor.cursor.execute(f'SELECT * FROM "{written[1]}" LIMIT 0').description
                columns = ", ".join(f'+"{name}"' for name, *_ in described)
            cursor.cursor.execute(f"SELECT {columns} FROM {connection.ops.quote_name(written[1])}")
            _levels[-1][connection.alias, written[1]] = cursor.cursor.fetchall()
    return execute(sql, params, many, context)


def _enter(cls):
    _levels.append({})


def _leave(cls, atomics):
    copies = _levels.pop()
    for connection in {connections[alias] for alias, _ in copies}:
        with transaction.atomic(connection.alias), connection.cursor() as cursor:
            _levels.append(copies)  # these writes need no copy
            for (alias, table), rows in copies.items():
                if alias == connection.alias:
                    cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
                    if rows:
                        marks = ", ".join(["%s"] * len(rows[0]))
                        cursor.executemany(
                            f"INSERT INTO {connection.ops.quote_name(table)} VALUES ({marks})", rows
                        )
            _levels.pop()


class _QueryLog(deque):
    def append(self, entry):
        """A `TestCase` expects to be in a transaction already, so it counts no BEGIN or COMMIT."""
        if not (_levels and entry["sql"].startswith(("BEGIN", "COMMIT"))):
            super().append(entry)


def install():
    TestCase._enter_atomics, TestCase._rollback_atomics = classmethod(_enter), classmethod(_leave)
    TestCase._should_check_constraints = lambda self, connection: False  # each commit has checked them
    for connection in connections.all():
        connection.queries_log = _QueryLog(maxlen=connection.queries_limit)
        connection.execute_wrappers.append(_copy_before_writing)
