"""The facts about one database that decide how its values compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from functools import cached_property
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple
from unicodedata import category

from django_redis_index.columns.folding import Folding

#: What UPPER() makes of each letter, for `str.translate()`.
Uppers = Mapping[int, str]
UniqueKeys = frozenset[frozenset[str]]
_ASCII_UPPERS = str.maketrans(ascii_lowercase, ascii_uppercase)


class TextRules(NamedTuple):
    """Which comparisons on a text column are provably those of its UTF-8 bytes."""

    equal: bool = False
    ordered: bool = False
    prefix: bool = False  # startswith
    upper: bool = False  # iexact and istartswith, on the database's own UPPER() of the column


class ColumnFacts(NamedTuple):
    """What a column really is, whatever its field says."""

    kinds: tuple[str, ...] = ()  # the codecs that compare as its type does
    nullable: bool = True
    text: TextRules = TextRules()
    computed: bool = False  # an UPDATE may change it without naming it
    uppers: Uppers | None = None  # under its collation, where an index needs that
    returns: type | None = None  # what the driver makes of its values, where that is certain
    repeatable: bool = True  # false if it may change with no write, as by the clock
    folding: Folding | None = None  # where its collation finds other spellings equal, and we know which


def plain_name(column: str | None) -> str:
    return (column or "").strip('"`').lower()


@dataclass(frozen=True)
class Dialect:
    vendor: str
    zone: tzinfo | None = None  # the connection's time zone; None without USE_TZ
    native_uuid: bool = False
    memoryviews: bool = False  # psycopg2 returns binary values as memoryview
    columns: Mapping[tuple[str, str], ColumnFacts] = field(default_factory=dict)  # by table and plain name
    unique: Mapping[str, UniqueKeys] = field(default_factory=dict)  # by table
    uppers: Uppers | None = None  # for a parameter
    narrow: bool = False  # the database's encoding may lack a letter that is not ASCII

    def facts(self, model_field: Any) -> ColumnFacts:
        return self.columns.get(
            (model_field.model._meta.db_table, plain_name(model_field.column)), ColumnFacts()
        )

    def is_unique(self, *fields: Any) -> bool:
        """Whether the database keeps two rows from having the same values in these fields of one table."""
        columns = {plain_name(each.column) for each in fields}
        return any(key <= columns for key in self.unique.get(fields[0].model._meta.db_table, ()))

    @cached_property
    def unrepeatable(self) -> set[str]:
        """The plain names of the columns that may change with no write."""
        return {name for (_, name), facts in self.columns.items() if not facts.repeatable}

    @property
    def nulls_last(self) -> bool:
        return self.vendor == "postgresql"

    def upper(self, text: str, model_field: Any = None) -> str | None:
        """The database's UPPER() of a parameter, or of a value in this column. None if it is uncertain."""
        if self.vendor == "sqlite" or text.isascii():
            return text.translate(_ASCII_UPPERS)
        uppers = self.facts(model_field).uppers if model_field else self.uppers
        # What becomes of an accent may depend on its letter. The database may know letters that we do not.
        doubtful = any("\u0300" <= each <= "\u036f" or category(each) == "Cn" for each in text)
        return None if uppers is None or doubtful else text.translate(uppers)
