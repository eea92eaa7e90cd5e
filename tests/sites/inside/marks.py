"""Notes why the package sent a statement or left it to SQL, and how long the database's log then was."""

import sys
from pathlib import Path

from django_redis_index import signals
from django_redis_index.database.connection import Database
from tests.sites.inside import site

_PACKAGE = "django_redis_index."


class Marks:
    """`own` and `reads` each begin with the log's size just after their statement."""

    def __init__(self):
        self.own, self.reads, self._log = [], [], Path(site.log)
        signals.read_fell_back.connect(self._fell_back)
        execute = Database._execute_on

        def execute_and_mark(*arguments):
            try:
                return execute(*arguments)
            finally:
                self.own.append((self._log.stat().st_size, _caller(sys._getframe(1))))

        # An execute wrapper would not see these, and the package treats a connection with one differently.
        Database._execute_on = execute_and_mark

    def _fell_back(self, sender, code, reason, sql, **details):
        missed_cache = sql.__self__.cache_under is not None  # the signal has only the indexes' reason
        self.reads.append((self._log.stat().st_size, sender._meta.label, code, str(reason), missed_cache))


def _caller(frame):
    """The function that called into the package's `database`, and the one that it called there."""
    called = ""
    while frame.f_globals["__name__"].startswith(f"{_PACKAGE}database."):
        called, frame = frame.f_code.co_name, frame.f_back
    return f"{frame.f_globals['__name__'].removeprefix(_PACKAGE)}.{frame.f_code.co_name} > {called}"
