"""The mirrors that a statement can change, and which of their rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django_redis_index._logging import FAULTS
from django_redis_index.capture import statements
from django_redis_index.capture.statements import Keys, Statement
from django_redis_index.database.base import Database
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import Key
from django_redis_index.sync.mirror import Mirror, locate

Fed = Mapping[str, list[tuple[Declaration, Source | None]]]


class Target(NamedTuple):
    mirror: Mirror
    source: Source | None  # None: through a cascade inside the database

    def keys(self, statement: Statement, params: Any) -> Keys:
        """The rows that the statement names, spelled as they are stored. None if it does not tell."""
        if self.source is None:
            return None
        # Where the database ignores case, WHERE may find a pk by another spelling than the stored one.
        if statement.verb != "insert" and not all(column.codec.equal for column in self.mirror.layout.pk):
            return None
        return statement.keys(self.source.key, params)


_fed: tuple[object, Fed] = (None, {})


def fed_tables() -> Fed:
    """The registry's feeds, by the bare names of their tables."""
    global _fed
    feeds = registry.feeds()
    if _fed[0] is not feeds:
        found: dict[str, list[tuple[Declaration, Source | None]]] = {}
        for table, fed in feeds.items():
            found.setdefault(statements.bare(table), []).extend(fed)
        _fed = (feeds, found)
    return _fed[1]


def targets_of(database: Database, statement: Statement, sql: str) -> list[Target]:
    fed, targets = fed_tables(), []
    if statement.table:
        tables = [statement.table.lower()]
    else:
        tables = [table for table in fed if statement.verb == "any" or statements.mentions(sql, table)]
    for declaration, source in (feed for table in tables for feed in fed.get(table, ())):
        if source or statement.verb not in ("insert", "update"):
            try:
                targets.append(Target(locate(declaration, database), source))
            except NotServed:  # not migrated yet
                continue
    return targets


def parse_pks(mirror: Mirror, keys: Keys) -> list[Key] | None:
    try:
        return None if keys is None else [mirror.layout.parse_pk(key) for key in keys if None not in key]
    except FAULTS:
        return None
