"""Which SQL may have its answer cached: that which reads only watched tables, and is repeatable."""

from itertools import chain

from django_redis_index import conf
from django_redis_index._orm.compilers import Statement
from django_redis_index.capture import selects
from django_redis_index.exceptions import Unsupported
from django_redis_index.query import visibility
from django_redis_index.query.cache_keys import spelled
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import Mirror


def _refusal(why: str, hint: str = "") -> Unsupported:
    return Unsupported(f"Its answer is not remembered, because {why}.", hint)


class CacheableQuery:
    """A statement whose answer stays the same while its tables do. Raises NotServed for any other."""

    def __init__(self, statement: Statement, alias: str) -> None:
        sql, params = statement.compiled()
        select, watchers = selects.read_by(sql), registry.watchers()
        if statement.chunked:
            raise _refusal("iterator() may give any number of rows")
        if doubt := select.doubt or ("the current time" if any(map(selects.names_the_clock, params)) else ""):
            raise _refusal(f"its SQL has {doubt}")
        if not select.tables or not select.tables <= watchers.keys():
            tables = ", ".join(sorted(select.tables - watchers.keys())) or "its table"
            raise _refusal(f"{tables} is not watched", 'Add its model to REDIS_INDEX["MODELS"].')
        try:
            self.values = spelled(params)
        except TypeError as error:
            raise _refusal(f"it has a parameter of the type {error}") from None
        declarations = dict.fromkeys(watchers[each] for each in sorted(select.tables))
        self.mirrors: list[Mirror] = [
            visibility.readable(each, alias, statement.using) for each in declarations
        ]
        changing = {name for each in self.mirrors for name in each.layout.dialect.unrepeatable}
        if changing and ("*" in select.columns or changing & select.columns):
            raise _refusal("it reads a virtual column that can change with no write")
        self.sql = sql
        secrets = set(chain.from_iterable(map(registry.secret_columns, select.tables)))
        #: It may go to Redis.
        self.shared = bool(conf.settings().remembered_bytes) and not (
            secrets and ("*" in select.columns or secrets & select.columns)
        )
