"""What one database costs PostgreSQL: its statements by `pg_stat_statements`, and its backends' CPU."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.sides import Failed

_STATEMENTS = """
SELECT coalesce(sum(calls), 0), coalesce(sum(calls) FILTER (WHERE query ~* '^\\W*(SELECT|WITH|DECLARE)'), 0)
FROM pg_stat_statements JOIN pg_database ON oid = dbid WHERE datname = %s
"""
#: For the server. By default it keeps 5,000 distinct statements, and hundreds of models send more.
COUNTING = {"shared_preload_libraries": "pg_stat_statements", "pg_stat_statements.max": 100_000}


def forget_statements(postgres):
    """Makes room for the next section's statements. No `Meter` may be in use."""
    with postgres.connect() as server:
        server.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        server.execute("SELECT pg_stat_statements_reset()")


class Load(NamedTuple):
    statements: int
    selects: int
    cpu: float  # seconds

    def __add__(self, other):
        return Load(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Meter:
    """Counts from its making, or from the last `take()`. Connections must stay open in between."""

    def __init__(self, postgres, name):
        self._postgres, self._name, self._before = postgres, name, Load(0, 0, 0.0)
        self.take()

    def take(self):
        with self._postgres.connect() as server:
            if server.execute("SELECT dealloc FROM pg_stat_statements_info").fetchone()[0]:
                raise Failed("PostgreSQL has dropped counts of statements. Raise pg_stat_statements.max.")
            statements, selects = server.execute(_STATEMENTS, [self._name]).fetchone()
            listed = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND backend_type = 'client backend'"
            pids = server.execute(listed, [self._name]).fetchall()
        cpu = _seconds_of(pids)
        before, self._before = self._before, Load(int(statements), int(selects), cpu)
        return Load(*(now - then for now, then in zip(self._before, before, strict=True)))


class MySQLMeter:
    """The CPU of one database's connections, as `Meter` takes it. It counts no statements."""

    def __init__(self, server, name):
        self._server, self._name, self._before = server, name, 0.0
        self.take()

    def take(self):
        listed = (
            "SELECT tid FROM information_schema.processlist WHERE db = %s"
            if self._server.mariadb
            else "SELECT thread_os_id FROM performance_schema.threads WHERE processlist_db = %s"
        )
        with closing(self._server.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(listed, [self._name])
            cpu = _seconds_of(cursor.fetchall())
        before, self._before = self._before, cpu
        return Load(0, 0, cpu - before)


def _seconds_of(tasks):
    return sum(int(Path(f"/proc/{task}/schedstat").read_text().split()[0]) for (task,) in tasks) / 1e9
