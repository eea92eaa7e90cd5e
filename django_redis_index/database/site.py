"""Where a declaration's tables are and what they really are, as the catalogue tells it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django_redis_index._orm.shapes import comparisons
from django_redis_index.columns.codecs import can_copy, kind_of, overrides, value_field
from django_redis_index.columns.dialect import Dialect, UniqueKeys, plain_name
from django_redis_index.models import Batch, Change, Feed
from django_redis_index.schema.declaration import Declaration, Source
from django_redis_index.schema.layout import digest

LOG = FEED, CHANGE, BATCH = [model._meta.db_table for model in (Feed, Change, Batch)]
ABOUT_VIEWS = "A view needs no entry in the settings: its answers are cached if its tables are watched."
REPLICA = 'This is a replica. Name its primary in REDIS_INDEX["REPLICAS"].'


@dataclass(frozen=True)
class Site:
    dialect: Dialect
    schema: str
    tables: dict[str, str]  # db_table -> its name in SQL, whatever the search path; the log's too
    origin: str | None  # see `origin.py`
    refusal: str = ""  # why these tables cannot be mirrored
    snapshots: bool = False  # the server's default isolation is above READ COMMITTED
    timeline_sql: str = "''"
    shapes: dict[str, Any] = field(default_factory=dict)  # db_table -> what else its triggers depend on
    server: str = ""  # the same after a failover; empty where the database has no such name

    @cached_property
    def polled_tables(self) -> list[str]:
        """The names in SQL of the log's changes and of the declaration's tables."""
        return [self.tables[CHANGE], *(name for table, name in self.tables.items() if table not in LOG)]

    @cached_property
    def is_partitioned(self) -> bool:
        return "partitioned" in self.shapes.values()

    def feed(self, declaration: Declaration) -> str:
        return f"{self.schema}.{declaration.label}" if self.schema else declaration.label

    def trigger(self, feed: str, source: Source) -> str:
        """What the names of a table's triggers start with. A changed definition has a new name."""
        definition = (
            self.tables[source.table],
            source.key,
            self.tables[CHANGE],
            self.shapes.get(source.table),
        )
        return trigger_prefix(feed) + digest(*definition)


def trigger_prefix(feed: str) -> str:
    return f"dri_{digest(feed)}_"


def wanted_tables(declaration: Declaration) -> list[str]:
    return [*(source.table for source in declaration.sources), FEED, CHANGE, BATCH]


def all_tables(declarations: Iterable[Declaration]) -> list[str]:
    return list(dict.fromkeys(table for each in declarations for table in wanted_tables(each)))


def grouped(rows: Iterable[Sequence[Any]]) -> dict[Any, list[Sequence[Any]]]:
    """By their first value, and without it."""
    found = defaultdict(list)
    for row in rows:
        found[row[0]].append(row[1:])
    return dict(found)


def unique_keys(rows: Iterable[tuple[Any, ...]]) -> dict[str, UniqueKeys]:
    """From rows of table, index and column. An index on an expression, whose column is None, is left out."""
    indexes: dict[tuple[str, object], set[str]] = defaultdict(set)
    for table, index, column in rows:
        indexes[table, index].add(plain_name(column))
    found: dict[str, UniqueKeys] = defaultdict(frozenset)
    for (table, _), columns in indexes.items():
        if "" not in columns:
            found[table] |= {frozenset(columns)}
    return dict(found)


def by_column_type(returns: Mapping[type, str]) -> dict[str, type]:
    """What the driver makes of each type of column, from the names that are listed for each class."""
    return {name: returned for returned, names in returns.items() for name in names.split()}


def key_refusal(declaration: Declaration, dialect: Dialect) -> str:
    """Why the columns that name, choose and place the mirror's rows cannot do so, if they cannot."""
    for model in [declaration.model, *declaration.model._meta.get_parent_list()]:
        for each in model._meta.concrete_model._meta.pk_fields:
            facts, kind = dialect.facts(each), kind_of(each)
            if facts.nullable or (kind != "text" and kind not in facts.kinds):
                name = f"{model._meta.db_table}.{each.column}"
                return f"The primary key {name} is missing, allows NULL or is of another type than its field."
    for each in declaration.key_fields:
        if overrides(value_field(each), "get_placeholder", "get_placeholder_sql"):
            return f"The primary key {each} is written by SQL of its own, so a write does not tell its row."
    placing = [declaration.field(declaration.partition_by)] if declaration.partition_by else []
    for each in [*declaration.key_fields, *placing]:
        if not can_copy(each, dialect):
            return f"The mirror needs {each}, whose values cannot be copied as SQL gives them."
    tested = [each.field for each in comparisons(declaration.condition_tree)]
    for each in declaration.stored_fields if declaration.group else tested:
        if not dialect.facts(each).repeatable:
            return f"The mirror depends on {each}, a virtual column that can change with no write."
    return ""
