"""A PostgreSQL session's search path, role and settings. Statements tell us when to ask the server."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar

from django_redis_index._orm import connections as orm
from django_redis_index._process import owned
from django_redis_index.database import backends, functions, wrappers
from django_redis_index.database.connection import Database
from django_redis_index.database.session import START, Session

_PATH, _ROLE, _ZONE = "search_path", "role", "timezone"
_SET = re.compile(
    rf"{START}(?:RE)?SET\s+(?:SESSION\s+(?!AUTH)|LOCAL\s+)?\"?(TIME\s+ZONE|SESSION\s+AUTH|[\w.]+)",
    re.IGNORECASE,
)
_SET_CONFIG = re.compile(r"set_config\s*\(\s*(?:(?:'([\w.]+)'|(%s))\s*,)?", re.IGNORECASE)
_UNDOES = re.compile(rf"{START}(RESET|DISCARD|ROLLBACK|ABORT|COMMIT|END)\b(\s+ALL)?", re.IGNORECASE)
_SPELLINGS = {
    "schema": _PATH,
    "time zone": _ZONE,
    "names": "client_encoding",
    **dict.fromkeys(("session auth", "session_authorization"), _ROLE),
}
#: Whatever is not listed here may change an answer. Isolation is for `Database` to follow.
_HARMLESS = re.compile(
    r"all|constraints|transaction|characteristics|(default_)?transaction_\w+|\w+_timeout|\w*work_mem|jit\w*"
    r"|application_name|client_min_messages|synchronous_commit|session_replication_role|log_\w+"
    r"|(pghistory|pgtrigger)\..+"
)
#: Under any other value, even a plain column's values differ.
_STANDARD: dict[str, Callable[[str, Any], bool]] = {
    _ZONE: lambda value, connection: value.lower() == str(connection.timezone_name).lower(),
    "datestyle": lambda value, connection: value.startswith("ISO"),
    "intervalstyle": lambda value, connection: value == "postgres",
    "extra_float_digits": lambda value, connection: int(value) > 0,
    "client_encoding": lambda value, connection: value == "UTF8",
}
_CHANGED = """
SELECT lower(name) FROM pg_settings WHERE source = 'session' AND (name, setting) <> ('TimeZone', %s)
UNION ALL SELECT 'role' WHERE current_user <> coalesce(%s, session_user)
"""
_STATE = """
SELECT concat(current_schemas(false), current_user), current_user::text,
       ARRAY(SELECT coalesce(current_setting(name, true), '') FROM unnest(%s::text[]) name)
"""


def names_set(sql: str, params: object = None) -> Iterator[str | None]:
    """The settings that a statement may change. None stands for one whose name it does not tell."""
    found: list[object] = [*_SET.findall(sql)]
    for call in _SET_CONFIG.finditer(sql):
        at = sql.count("%s", 0, call.start())
        given = params[at : at + 1] if call[2] and isinstance(params, list | tuple) else ()
        found.append(call[1] or next(iter(given), None))
    for each in found:
        name = " ".join(each.lower().split()) if isinstance(each, str) else None
        if not (name and _HARMLESS.fullmatch(name)):
            yield name and _SPELLINGS.get(name, name)


class PostgreSQLSession(Session):
    #: Per alias, the settings that this process has seen changed. A pool keeps them when Django reconnects.
    changed: ClassVar[dict[str, frozenset[str]]] = owned(defaultdict(frozenset), lasting=True)
    #: Per kind of execute wrapper, the settings that it changes, as django-pgtrigger's does the search path.
    _by_wrapper: ClassVar[dict[object, frozenset[str]]] = owned({}, lasting=True)

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._find_tenant = backends.tenant_finder(self.connection)
        self._state: dict[str, str] = {}
        self._until: Callable[[], None] | None = None  # a commit hook, with which the state is gone
        self._stale = False
        self._unexamined: set[str] = set()

    def connected(self) -> None:
        self._state, self._stale, self._unexamined = {}, orm.has_foreign_receivers(), set()

    def observe(self, sql: str, params: object) -> None:
        names = set(names_set(sql, params))
        if self._find_tenant:  # it sets the path for each cursor
            names.discard(_PATH)
        for undoing in _UNDOES.finditer(sql):
            self._state = {}
            names |= {_ZONE, _ROLE} if undoing[2] else set()  # Django has set these two
        self._stale |= None in names or "pg_settings" in sql
        self._note({*filter(None, names)})

    def _note(self, names: set[str]) -> None:
        if names:
            self.changed[self.connection.alias] |= names
            self.changed_aliases.add(self.connection.alias)
            self._state = {}

    def observe_rewritten(self, given: str, sent: str, params: object) -> None:
        self.observe(sent, params)
        if added := _names_in(sent, params) - _names_in(given, params):
            for wrapper in orm.other_wrappers(self.connection):
                self._by_wrapper[wrappers.kind_of(wrapper)] = self._set_by(wrapper) | added

    def mark_stale(self) -> None:
        self._stale = True

    def observe_query(self, sql: str) -> None:
        self._stale = self._stale or not functions.defer(self._unexamined, sql)

    def is_per_thread(self) -> bool:
        return super().is_per_thread() or self._find_tenant is not None

    def tenant(self) -> Hashable:
        names = self._names()
        if not self._find_tenant or _PATH in self._wrapped():
            return self._ask(names)[_PATH] if _PATH in names or _ROLE in names else None
        tenant = self._find_tenant(self.connection)
        return (tenant, self._ask(names)[_ROLE]) if _ROLE in names else tenant

    def settings(self) -> str:
        if not (names := self._names()) - {_PATH, _ROLE}:
            return ""
        state = self._ask(names)
        return repr([(name, state[name]) for name in sorted(names - {_PATH, _ROLE})])

    def why_values_differ(self) -> str:
        if (names := self._names()).isdisjoint(_STANDARD):
            return ""
        state = self._ask(names)
        odd = (
            name
            for name, test in _STANDARD.items()
            if name in names and not test(state[name], self.connection)
        )
        return next(map(self._not_standard, odd), "")

    def run(self, sql: str, params: Sequence[Any] = ()) -> list[Any]:
        """Run a query under the settings that the application's own would have."""
        if not self._wrapped():
            return self.database.execute(sql, params)
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def _set_by(self, wrapper: object) -> frozenset[str]:
        """Until we have seen it at work, the SQL in its code is all that there is to go by."""
        kind = wrappers.kind_of(wrapper)
        if kind not in self._by_wrapper:
            self._by_wrapper[kind] = frozenset().union(*map(_names_in, wrappers.texts_of(wrapper)))
        return self._by_wrapper[kind]

    def _wrapped(self) -> frozenset[str]:
        return frozenset().union(*map(self._set_by, orm.other_wrappers(self.connection)))

    def _names(self) -> frozenset[str]:
        connection = self.connection
        if self._unexamined and connection.connection is not None:
            self._stale = self._stale or any(
                functions.effect_of(self.database, each)[1] for each in self._unexamined
            )
            self._unexamined.clear()
        if self._stale and connection.connection is not None:
            expected = [connection.timezone_name, connection.settings_dict["OPTIONS"].get("assume_role")]
            found = {name for (name,) in self.database.execute(_CHANGED, expected)}
            self._stale, self._state = False, {}
            self._note({name for name in found if not _HARMLESS.fullmatch(name)})
        names = self.changed[connection.alias]
        return names | self._wrapped() if len(connection.execute_wrappers) > 1 else names

    def _ask(self, names: frozenset[str]) -> dict[str, str]:
        connection, wrapped = self.connection, self._wrapped()
        valid = connection.connection is not None and (
            not self._until or orm.has_hook(connection, self._until)
        )
        if valid and not wrapped and names <= self._state.keys():
            return self._state
        ((path, role, values),) = self.run(_STATE, [asked := sorted(names)])
        state = dict(zip(asked, values, strict=True)) | {_PATH: path, _ROLE: role}
        self._state, self._until = {} if wrapped else state, None
        # The end of a transaction can undo a SET without a statement that we see.
        if orm.in_own_atomic_block(connection) and not wrapped:
            self._until = lambda: None
            orm.hook_first(connection, self._until)
        elif self.database.in_transaction():
            self._state = {}
        return state


def _names_in(sql: str, params: object = None) -> frozenset[str]:
    return frozenset(name or _PATH for name in names_set(sql, params))
