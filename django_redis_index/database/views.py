"""What a view reads, by its definition in the catalogue."""

from collections.abc import Hashable
from time import monotonic
from typing import NamedTuple

from django.db import Error

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.columns.dialect import plain_name
from django_redis_index.database.connection import Database, ViewDefinition
from django_redis_index.database.side_effects import KEPT_SECONDS

_MAX_KNOWN = 10_000


class _Known(NamedTuple):
    asked: float
    definitions: int  # how much DDL this process had run by then
    view: ViewDefinition | None


_known: dict[Hashable, _Known] = owned({})


def likely(database: Database, name: str) -> ViewDefinition | None:
    """As it was within the last minute. That is enough to find out that an answer cannot be kept."""
    return _find(database, name, KEPT_SECONDS)


def current(database: Database, name: str) -> ViewDefinition | None:
    """As it was within MAX_LAG. None if the name is not that of a view which this connection may read."""
    return _find(database, name, conf.settings().max_lag)


def _find(database: Database, name: str, seconds: float) -> ViewDefinition | None:
    if database.has_own_catalogue() or plain_name(name) in database.temporary:
        return None
    key, now = (database.connection.alias, database.session_key(), name), monotonic()
    known, definitions = _known.get(key), database.definitions[0]
    if known is None or now - known.asked >= seconds or known.definitions != definitions:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        try:
            known = _known[key] = _Known(now, definitions, database.view(name))
        except Error:  # the application's own statement will say what is wrong
            return None
    return known.view
