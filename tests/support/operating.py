"""What the tests of the commands share: running one, and making a mirror wrong."""

import json
from contextlib import contextmanager
from io import StringIO
from textwrap import dedent
from threading import Timer
from typing import NamedTuple

from django.core.management import CommandError, call_command

from django_redis_index.database.site import BATCH, CHANGE, trigger_prefix
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from tests.support import VENDOR, mirror_of, outside, spawn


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


@contextmanager
def command(*arguments, before=""):
    """The command in a process of its own, which is killed at the end. `before` is code to run first."""
    code = f"{dedent(before)}\nfrom django.core.management import execute_from_command_line as main\n"
    with spawn(f"{code}main({['manage.py', *arguments, '--skip-checks']!r})") as process:
        watchdog = Timer(90, process.kill)  # so that a line that never comes fails the test
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def await_line(process, text):
    """Read its output up to a line with this text, and return those lines."""
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(process.stdout.readline())
        assert lines[-1], f"The process ended before it said {text!r}: {lines}"
    return lines


@contextmanager
def declared(model, **options):
    """As if this code declared the model otherwise, or with no options not at all."""
    usual = registry.find(model)
    other = Declaration(model, options)
    if usual:
        registry.remove(usual)
    if options:
        registry.add(other)
    try:
        yield other
    finally:
        if options:
            registry.remove(other)
        if usual:
            registry.add(usual)


def triggers(model):
    """The names of the triggers that log changes for the model's mirror."""
    sql = {
        "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
        "postgresql": "SELECT tgname FROM pg_trigger",
        "mysql": "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
    }[VENDOR]
    prefix = trigger_prefix("public." * (VENDOR == "postgresql") + model._meta.label)
    return {name for (name,) in outside(sql) if name.startswith(prefix)}
