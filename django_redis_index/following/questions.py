"""A read in a form that any process can ask again, and the digest of its answer.

Questions hold SQL and pickles, so one that comes out of Redis is used only if its entry's signature is right.
"""

import pickle
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from io import BytesIO
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import FieldDoesNotExist
from django.db import connections
from django.db.models.base import ModelBase
from django.utils import timezone
from msgspec import Struct, msgpack
from msgspec.structs import replace

from django_redis_index._orm.compilers import Statement
from django_redis_index._orm.shapes import Request, Shape
from django_redis_index._process import owned
from django_redis_index.columns.column import Row
from django_redis_index.database import views
from django_redis_index.database.connection import ViewDefinition
from django_redis_index.exceptions import NotStored
from django_redis_index.following import clock
from django_redis_index.query import visibility
from django_redis_index.query.execution import executor
from django_redis_index.query.execution.steps import Steps
from django_redis_index.query.planning.plan import Binding
from django_redis_index.query.planning.planner import MAX_PLANS
from django_redis_index.query.references import fetch

_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, RecursionError)
_encode = msgpack.Encoder(enc_hook=pickle.dumps).encode


def digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def digest_of(rows: Sequence[Row]) -> bytes | None:
    """None if a value has no form that says all about it. Equal rows may have different digests."""
    try:
        return digest(_encode(rows))
    except (*_UNPICKLABLE, ValueError, OverflowError):
        return None


def has_one_digest(rows: Sequence[Row]) -> bool:
    """Whether it needs no pickles, which may differ for equal values."""
    try:
        msgpack.encode(rows)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


class ToSQL(Struct, frozen=True, array_like=True, tag="sql"):
    alias: str
    sql: str
    params: bytes
    single: bool  # only the first row counts
    width: int | None  # Django drops the columns that it has selected only to order by
    now: tuple[int, ...] = ()  # the parameters that get the time at which it is asked
    replica: str = ""  # that has answered it
    named: bool = False  # the first row has the names of the columns

    @property
    def using(self) -> str:
        return self.replica or self.alias

    def ask(self) -> list[Row]:
        params = clock.with_now(unpickled(self.params), self.now, _adapter(self.alias))
        return fetch(self.using, self.sql, params, single=self.single, named=self.named, width=self.width)


class ToIndexes(Struct, frozen=True, array_like=True, tag="indexes"):
    """The indexes give other columns than SQL, and ties in another order. So they are asked again."""

    alias: str
    shape: bytes
    values: bytes
    start: int
    stop: int | None
    zone: bytes  # the time zone that was current
    now: tuple[int, ...] = ()

    def ask(self) -> Steps[Sequence[Row]]:
        values = clock.with_now(unpickled(self.values), self.now, clock.unchanged)
        request = Request(_loaded(self.shape), values, self.start, self.stop)
        plan = visibility.readable_plan(request, self.alias)
        rows = yield from executor.run(plan, Binding(request.values), request, self.alias)
        return plan.trimmed(plan.decoded(rows))


Question = ToSQL | ToIndexes


class ViewInUse(NamedTuple):
    """An entry holds only while its views' definitions stay. Each is checked as a nested value is."""

    using: str
    name: str

    def digest(self, checker: object) -> Steps[bytes | None]:
        yield from ()
        return digest_of_view(views.current(visibility.session(self.using).database, self.name))


def digest_of_view(view: ViewDefinition | None) -> bytes:
    return digest(ascii(view).encode())


def to_sql(alias: str, statement: Statement, rows: Sequence[Row], since: datetime) -> list[Question]:
    """Each must give the read's answer. There is none if it cannot be stored. See `clock.py` for `since`."""
    (sql, params), width = statement.compiled(), len(rows[0]) if rows else None
    replica, named = statement.using * (statement.using != alias), statement.form == "named"
    if not isinstance(params, list | tuple | None):
        return []
    try:
        question = ToSQL(alias, sql, pickle.dumps(params), statement.single, width, (), replica, named)
    except _UNPICKLABLE:
        return []
    return _also_now(question, clock.places_of_now(params or (), since, _adapter(alias)))


def to_indexes(alias: str, request: Request, since: datetime) -> list[Question]:
    try:
        shape = (_pickled.__wrapped__ if request.is_large else _pickled)(request.shape)
        values, zone = pickle.dumps(request.values), _pickled(timezone.get_current_timezone())
    except _UNPICKLABLE:
        return []
    question = ToIndexes(alias, shape, values, request.start, request.stop, zone)
    return _also_now(question, clock.places_of_now(request.values, since, clock.unchanged))


def _also_now(question: Question, places: tuple[int, ...]) -> list[Question]:
    return [question, replace(question, now=places)] if places else [question]


def _adapter(alias: str) -> clock.Adapt:
    return connections[alias].ops.adapt_datetimefield_value


class _Pickler(pickle.Pickler):
    def reducer_override(self, given: Any) -> Any:
        """The model of a many-to-many table has no name in any module."""
        is_model = issubclass(type(given), ModelBase)
        return (_model, (given._meta.label,)) if is_model else NotImplemented


def _model(label: str) -> type:
    return apps.get_model(label)


@owned
@lru_cache(maxsize=MAX_PLANS)
def _pickled(given: object) -> bytes:
    _Pickler(buffer := BytesIO()).dump(given)
    return buffer.getvalue()


@owned
@lru_cache(maxsize=MAX_PLANS)
def _loaded(shape: bytes) -> Shape:
    found: Shape = unpickled(shape)
    return found


def unpickled(pickled: bytes) -> Any:
    """Raises NotServed if it names what this code lacks, as after a deploy."""
    try:
        return pickle.loads(pickled)
    except (LookupError, ImportError, AttributeError, FieldDoesNotExist) as error:
        raise NotStored("changing", "Other code has made the entry.") from error
