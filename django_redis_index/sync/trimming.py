"""Keeping the log short where no catch-up does: other programs write, and Redis is of no use just now."""

from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from django.db import Error, connections

from django_redis_index._logging import report
from django_redis_index._orm import connections as orm
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import Mirror, locate

#: The reasons for reading from SQL that may leave the log unattended.
UNATTENDED = ("not-built", "disabled", "redis-away", "redis-error", "lease")
_SEALS = 2  # per reader

_due: dict[tuple[Any, str], float] = {}


def shorten(mirror: Mirror, seals: int) -> bool:
    """Seal, which needs no Redis and prunes old batches. Returns whether changes are left over."""
    head = mirror.log.head(mirror.database)  # with an empty log, we only read
    for _ in range(seals if head and head.unsealed else 0):
        sealed = mirror.log.seal(mirror.database)
        if sealed is None or sealed[1]:
            return False
    return bool(head and head.unsealed)


def after_fallback(model: Any, alias: str, code: str) -> None:
    """A reader's share, every few seconds. Inside a transaction it waits for the commit."""
    if monotonic() < _due.get((model, alias), 0) or upkeep.allowance.spent():
        return
    connection = connections[alias]
    if code == "lease" and not connection.in_atomic_block:  # only there can it hide "not-built"
        return
    _due[model, alias] = monotonic() + upkeep.TRIM_SECONDS
    if (declaration := registry.find(model)) and not orm.in_test_case(connection):
        if connection.in_atomic_block:
            connection.on_commit(partial(_trim, declaration, model, alias))
        else:
            _trim(declaration, model, alias)


def _trim(declaration: Declaration, model: Any, alias: str) -> None:
    started = monotonic()
    with suppress(NotServed):
        database = database_of(connections[alias])
        try:
            if database.sees_only_commits() and shorten(locate(declaration, database), _SEALS):
                _due[model, alias] = 0
        except Error as error:
            database.recover()
            if not database.held_up(error):
                report((declaration, "trim"), "Could not shorten the log of %s: %s", declaration.label, error)
    upkeep.allowance.charge(started)
