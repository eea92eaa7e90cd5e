"""Keeping the log short where no catch-up does: by writers, by readers that used SQL, and by the worker.

Sealing needs no Redis, and prunes old batches.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from django.db import connections

from django_redis_index._logging import FAULTS, report
from django_redis_index._orm import connections as orm
from django_redis_index.database.log import SEAL_ROWS
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import Disabled, NoLease, NotBuilt, NotServed, RedisAway, RedisRefused
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import catchup, upkeep
from django_redis_index.sync.mirror import Mirror, locate

TRIM_SECONDS = 5.0
_SEALS = 2  # per reader or writer
#: The reasons for reading from SQL that may leave the log unattended.
_UNATTENDED = (NotBuilt, Disabled, RedisAway, RedisRefused, NoLease)


@dataclass
class _Turn:
    due: float = 0.0
    rows: int = 0  # that this process has written since its last turn


#: Writers go by the mirror. Readers go by declaration and alias, since finding the mirror may take a query.
_turns: dict[Mirror | tuple[Declaration, str], _Turn] = defaultdict(_Turn)


def forget() -> None:
    """Make every turn due."""
    _turns.clear()


def shorten(mirror: Mirror, seals: int) -> bool:
    """Returns whether changes are left over."""
    head = mirror.log.head(mirror.database)  # with an empty log, we only read
    return bool(head and head.unsealed) and _seal(mirror, seals)


def _seal(mirror: Mirror, times: int) -> bool:
    return not any((catchup.seal(mirror) or (None, True))[1] for _ in range(times))


def count_rows(mirror: Mirror, rows: int) -> None:
    _turns[mirror].rows += rows


def after_write(mirror: Mirror, caught_up: bool | None) -> None:
    """`caught_up`: whether someone has caught up lately; None if there is no mirror to ask."""
    turn = _turns[mirror]
    if monotonic() < turn.due:
        return
    rows, turn.rows, turn.due = turn.rows, 0, monotonic() + TRIM_SECONDS
    if caught_up or not mirror.database.sees_only_commits():
        return
    try:
        _seal(mirror, _SEALS + rows // SEAL_ROWS)  # it must keep pace with what we write
        if caught_up is not None:
            catchup.catch_up(mirror, upkeep.BATCHES, take_turn=True)
    except NotBuilt:
        mirror.doubt()
    except NotServed:
        pass
    except FAULTS as error:
        mirror.doubt()
        _failed(mirror.declaration, mirror.alias, error)


def after_fallback(declaration: Declaration, alias: str, refusal: NotServed) -> None:
    """A reader's share, every few seconds. Inside a transaction it waits for the commit."""
    turn = _turns[declaration, alias]
    if not isinstance(refusal, _UNATTENDED) or monotonic() < turn.due or upkeep.allowance.spent():
        return
    connection = connections[alias]
    if isinstance(refusal, NoLease) and not connection.in_atomic_block:  # only there can it hide NotBuilt
        return
    turn.due = monotonic() + TRIM_SECONDS
    if not connection.in_atomic_block:
        _trim(declaration, alias)
    elif not orm.in_test_case(connection):
        connection.on_commit(partial(_trim, declaration, alias))


def _trim(declaration: Declaration, alias: str) -> None:
    started = monotonic()
    try:
        with suppress(NotServed):
            database = database_of(connections[alias])
            if database.sees_only_commits() and shorten(locate(declaration, database), _SEALS):
                _turns[declaration, alias].due = 0
    except FAULTS as error:
        _failed(declaration, alias, error)
    upkeep.allowance.charge(started)


def _failed(declaration: Declaration, alias: str, error: Exception) -> None:
    database = database_of(connections[alias])
    database.recover()
    if not database.held_up(error):
        report((declaration, "trim"), "Could not shorten the log of %s: %s", declaration.label, error)
