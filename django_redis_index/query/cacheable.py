"""Which SQL may have its answer cached: that which reads only watched tables, and is repeatable."""

from itertools import chain

from django.db import connections

from django_redis_index import conf
from django_redis_index._orm.compilers import Statement
from django_redis_index.database import functions, parsing
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import Unsupported
from django_redis_index.query import visibility
from django_redis_index.query.cache_keys import exact_text
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import Mirror


def _refusal(why: str, hint: str = "") -> Unsupported:
    return Unsupported(f"Its answer is not remembered, because {why}.", hint)


def _names_the_clock(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_names_the_clock, value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return isinstance(text, str) and bool(parsing.CLOCK.search(text))


class CacheableQuery:
    """A statement whose answer stays the same while its tables do. Raises NotServed for any other."""

    def __init__(self, statement: Statement, own: Mirror, *, any_size: bool = False) -> None:
        """`own` is the mirror of the statement's model, which the guard has found readable."""
        sql, params = statement.compiled()
        if statement.chunked and not any_size:
            raise _refusal("iterator() may give any number of rows")
        database = database_of(connections[statement.using])
        select, watchers = parsing.parse(database.connection.vendor, sql), registry.watchers()
        if reason := select.uncacheable_reason or ("the current time" if _names_the_clock(params) else ""):
            raise _refusal(f"its SQL has {reason}")
        if not select.tables or not select.tables <= watchers.keys():
            tables = ", ".join(sorted(select.tables - watchers.keys())) or "its table"
            raise _refusal(f"{tables} is not watched", 'Add its model to REDIS_INDEX["MODELS"].')
        try:
            self.values = exact_text(params)
        except TypeError as error:
            raise _refusal(f"it has a parameter of the type {error}") from None
        declarations = dict.fromkeys(watchers[each] for each in sorted(select.tables))
        self.mirrors: list[Mirror] = [
            own if each is own.declaration else visibility.readable(each, own.alias, statement.using)
            for each in declarations
        ]
        risk, call = functions.riskiest(database, select.calls)
        if risk:
            name = f"{call}()" if functions.is_function(call) else repr(call)
            raise _refusal(f"its SQL has {name}, which may answer differently next time")
        if database.connection.vendor == "postgresql" and (
            unknown := select.attributes.difference(*map(registry.known_columns, select.tables))
        ):
            raise _refusal(f"no model has its column {min(unknown)!r}")
        changing = {name for each in self.mirrors for name in each.layout.dialect.unrepeatable}
        if changing and ("*" in select.columns or changing & select.columns):
            raise _refusal("it reads a virtual column that can change with no write")
        self.sql = sql
        secrets = set(chain.from_iterable(map(registry.secret_columns, select.tables)))
        #: Its parameters may hold a secret.
        self.compares_secret = bool(params and secrets and ({"*"} | secrets) & select.compared)
        #: Its answer may go to Redis.
        self.shared = bool(conf.settings().remembered_bytes) and not (
            secrets and ("*" in select.columns or secrets & select.columns)
        )
