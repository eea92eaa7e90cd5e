"""A writer that is killed right after its commit. Runs in a side's process."""

import os

from django.db import connection, transaction


def commit_and_die(write):
    connection.close()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        with transaction.atomic():
            write()
            connection.connection.commit()
            os._exit(0)
    finally:
        os._exit(1)
