"""The mirrors that a statement can change, and which of their rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from django_redis_index._logging import FAULTS
from django_redis_index.capture import statements
from django_redis_index.capture.statements import Keys, ParsedWrite
from django_redis_index.database.connection import Database
from django_redis_index.database.table import UniqueValue
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import Key
from django_redis_index.sync.mirror import Mirror, locate

Fed = Mapping[str, list[tuple[Declaration, Source | None]]]
#: A row that was written, by its pk or by another unique key.
Written = Key | UniqueValue


class Target(NamedTuple):
    mirror: Mirror
    source: Source | None  # None: by a way inside the database, such as a cascade or a trigger

    def keys(self, statement: ParsedWrite, params: object) -> Keys:
        """The rows that the statement names, spelled as they are stored. None if it does not tell."""
        if self.source is None:
            return None
        # Where the database ignores case, WHERE may find a pk by another spelling than the stored one.
        if statement.verb != "insert" and not all(column.codec.equal for column in self.mirror.layout.pk):
            return None
        return statement.keys(self.source.key, params)

    def written(
        self, statement: ParsedWrite, params: object, rows: int, pks: Sequence[Key] | None
    ) -> Sequence[Written] | None:
        """What is left to sync after a statement that wrote so many rows. None if that is not known."""
        mirror, source = self
        if source not in mirror.declaration.own_sources or not statement.columns or mirror.declaration.group:
            return pks
        if statement.table.lower() in mirror.database.side_effects().triggered:
            return pks
        if not mirror.layout.depends_on(source.table, statement.columns):
            return []
        for key in mirror.layout.unique_keys if pks is None else ():
            own = all(each.field.model._meta.db_table == source.table for each in key)
            named = statement.keys(tuple(each.field.column or "" for each in key), params) if own else None
            with suppress(*FAULTS):
                if named and len(values := {mirror.layout.parse(key, each) for each in named}) == rows:
                    return [UniqueValue(key, each) for each in values]
        return pks


def fed_tables() -> Fed:
    """The registry's feeds, by the bare names of their tables."""
    return registry.feeds_by(statements.bare)


def concerns_mirrors(database: Database, table: str) -> bool:
    fed = fed_tables()
    return bool(fed) and (table in fed or table in database.side_effects().links)


def targets_of(database: Database, statement: ParsedWrite, sql: str) -> list[Target]:
    fed, deleting = fed_tables(), statement.verb not in ("insert", "update")
    if not fed:
        return []
    effects = database.side_effects()
    if statement.table:
        named = [statement.table.lower()]
    else:
        known = {*fed, *effects.links}
        named = [table for table in known if statement.verb == "any" or statements.mentions(sql, table)]
    feeds = [each for table in named for each in fed.get(table, ()) if each[1] or deleting]
    for table in filter(effects.links.__contains__, named):
        reached = (other for other in fed if effects.reaches(table, deleting, other))
        feeds += ((declaration, None) for other in reached for declaration, source in fed[other] if source)
    targets = []
    for declaration, source in dict.fromkeys(feeds):
        with suppress(NotServed):  # not migrated yet
            targets.append(Target(locate(declaration, database), source))
    return targets


def parse_pks(mirror: Mirror, keys: Keys) -> list[Key] | None:
    try:
        return None if keys is None else [mirror.layout.parse_pk(key) for key in keys if None not in key]
    except FAULTS:
        return None
