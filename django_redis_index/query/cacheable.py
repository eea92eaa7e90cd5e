"""Which SQL may have its answer cached: that which reads only watched tables, and is repeatable."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain

from django.db import connections

from django_redis_index import conf
from django_redis_index._orm.compilers import Statement
from django_redis_index.columns.column import Row
from django_redis_index.database import functions, parsing, views
from django_redis_index.database.connection import Database, ViewDefinition
from django_redis_index.database.parsing import ParsedSelect
from django_redis_index.database.vendors import database_of
from django_redis_index.exceptions import Unsupported
from django_redis_index.query import surviving, visibility
from django_redis_index.query.cache_keys import exact_text, parts_of
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import Mirror

MAX_VIEWS = 16


def not_remembered(why: str, hint: str = "") -> Unsupported:
    return Unsupported(f"Its answer is not cached, because {why}.", hint)


def _names_the_clock(value: object) -> bool:
    if isinstance(value, bytes | bytearray | memoryview):
        value = bytes(value).decode(errors="replace")
    if isinstance(value, str):
        return bool(parsing.CLOCK.search(value))
    return any(map(_names_the_clock, parts_of(value) or ()))


def why_unrepeatable(select: ParsedSelect, params: object) -> str:
    """A clause, if the text or the parameters show that."""
    reason = select.uncacheable_reason or ("the current time" if _names_the_clock(params) else "")
    return reason and f"its SQL has {reason}"


def require_repeatable_calls(database: Database, calls: Collection[str]) -> None:
    risk, call = functions.riskiest(database, calls)
    if risk:
        name = f"{call}()" if functions.is_function(call) else repr(call)
        raise not_remembered(f"its SQL has {name}, which may answer differently next time")


class CacheableQuery:
    """A statement whose answer stays the same while its tables do. Raises NotServed for any other."""

    def __init__(self, statement: Statement, alias: str, own: Mirror | None) -> None:
        """`own` is the mirror of the statement's model, if it has one. The guard has found it readable."""
        self.sql, self.params = sql, params = statement.compiled()
        self._heading = statement.form == "named"
        database = database_of(connections[statement.using])
        select, watchers = parsing.parse(database.connection.vendor, sql), registry.watchers()
        if why := why_unrepeatable(select, params):
            raise not_remembered(why)
        #: Those that it reads, also through other views.
        self.views: dict[str, ViewDefinition] = {}
        if not select.tables or not select.tables <= watchers.keys():
            select = self._through_views(database, select)
        try:
            self.values = (
                exact_text(params) if isinstance(params, list | tuple) else f"={exact_text([params])}"
            )
        except TypeError as error:
            raise not_remembered(f"it has a parameter of the type {error}") from None
        tables = sorted(select.tables - self.views.keys())
        self.mirrors: list[Mirror] = [
            own if own and each is own.declaration else visibility.readable(each, alias, statement.using)
            for each in dict.fromkeys(map(watchers.__getitem__, tables))
        ]
        self._require_repeatable(database, select)
        if self.views:
            _require_current(database, self.views)
            self.values += repr(self.views)
        self.parsed = select
        secrets = set(chain.from_iterable(map(registry.secret_columns, select.tables)))
        #: Its parameters may hold a secret.
        self.compares_secret = bool(params and secrets and ({"*"} | secrets) & select.compared)
        #: Its answer may go to Redis.
        self.shared = bool(conf.settings().remembered_bytes) and not (
            secrets and ("*" in select.columns or secrets & select.columns)
        )

    def answered_with(self, rows: Sequence[Row]) -> surviving.Query:
        return surviving.Query(self.mirrors, self.sql, self.params, rows[self._heading :])

    def _through_views(self, database: Database, select: ParsedSelect) -> ParsedSelect:
        """All that the SELECT and its views read and call."""
        watchers = registry.watchers()
        while unknown := sorted(select.tables - watchers.keys() - self.views.keys()):
            name = unknown[0]
            view = views.likely(database, name) if registry.may_be_a_view(name) else None
            if view is None:
                hint = registry.how_to_watch(name)
                raise not_remembered(
                    f"{name}{', which a view reads,' * bool(self.views)} is not watched", hint
                )
            if len(self.views) == MAX_VIEWS:
                raise not_remembered(f"it reads more than {MAX_VIEWS} views")
            inner = parsing.parse(database.connection.vendor, view.select.replace("%", "%%"))
            if inner.uncacheable_reason:
                raise not_remembered(f"the view {name} has {inner.uncacheable_reason}")
            self.views[name], select = view, select.with_view(inner, view.columns)
        if not select.tables - self.views.keys():
            raise not_remembered("it reads no table")
        return select

    def _require_repeatable(self, database: Database, select: ParsedSelect) -> None:
        require_repeatable_calls(database, select.calls)
        doubtful = (
            select.unquoted | select.attributes
            if database.connection.vendor == "postgresql"
            else select.unquoted
        )
        if unknown := doubtful.difference(*map(registry.known_columns, select.tables)):
            raise not_remembered(f"no model has its column {min(unknown)!r}")
        changing = {name for each in self.mirrors for name in each.layout.dialect.unrepeatable}
        if changing and ("*" in select.columns or changing & select.columns):
            raise not_remembered("it reads a virtual column that can change with no write")


def _require_current(database: Database, used: Mapping[str, ViewDefinition]) -> None:
    for name, view in used.items():
        if views.current(database, name) != view:
            raise not_remembered(f"the view {name} has just been changed")
