"""Run in a child process: forks, and kills the fork at its nth exchange with Redis or the database."""

import os
import signal
import sys
import traceback
from itertools import count

from django.db import connections
from django.db.backends.utils import CursorWrapper

from django_redis_index.database.connection import Database
from django_redis_index.store import locks
from django_redis_index.store.transport import Transport
from django_redis_index.sync import catchup, rebuild
from tests.apps.store.models import Product
from tests.support import mirror_of


def serve(action):
    """For each number on stdin, run `action(number)` and print "killed", "finished" or "failed"."""
    catchup._TURN_SECONDS, locks.REBUILD_SECONDS, rebuild.PAGE_ROWS = 0.01, 0.25, 3
    mirror_of(Product)
    connections.close_all()
    for line in sys.stdin:
        if not (pid := os.fork()):
            try:
                connections["default"].ensure_connection()
                _die_at(int(line))
                action(int(line))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print({0: "finished", -signal.SIGKILL: "killed"}.get(code, "failed"))


def _die_at(fatal):
    steps = count(1)

    def mortal(method):
        def exchange(*arguments, **options):
            if next(steps) == fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return method(*arguments, **options)

        return exchange

    wrapper = type(connections["default"])
    for owner, name in (
        (Transport, "run"),
        (Database, "execute"),
        (CursorWrapper, "execute"),
        (wrapper, "commit"),
    ):
        setattr(owner, name, mortal(getattr(owner, name)))
