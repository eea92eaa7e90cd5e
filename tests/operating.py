"""What the tests of the commands share: running one, and making a mirror wrong."""

import json
from io import StringIO
from typing import NamedTuple

from django.core.management import CommandError, call_command

from django_redis_index.database.base import BATCH, CHANGE
from tests.support import mirror_of, outside


class Outcome(NamedTuple):
    code: int
    output: str
    error: str

    def json(self):
        return json.loads(self.output)


def run(*arguments, **options):
    output = options.pop("stdout", None) or StringIO()
    try:
        call_command(*arguments, stdout=output, **options)
    except CommandError as error:
        return Outcome(error.returncode, output.getvalue(), str(error))
    return Outcome(0, output.getvalue(), "")


class Terminal(StringIO):
    def isatty(self):
        return True


def unseen(sql, params=()):
    """Write as if the triggers had not fired."""
    ((last,),) = outside(f"SELECT coalesce(max(id), 0) FROM {CHANGE}")
    outside(sql, params)
    outside(f"DELETE FROM {CHANGE} WHERE id > %s", [last])


def live(model, partition=0):
    return mirror_of(model).store.look()[partition].live


def log_size(model):
    """The model's unsealed changes, and its batches."""
    feed = mirror_of(model).log.feed
    return tuple(outside(f"SELECT count(*) FROM {t} WHERE feed = %s", [feed])[0][0] for t in (CHANGE, BATCH))


def contents(client):
    """Every key, with its value as Redis serialises it."""
    return {key: client.dump(key) for key in client.scan_iter()}
