"""The facts about one database that decide how its values compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple


class TextRules(NamedTuple):
    """Which comparisons on a text column are provably those of its UTF-8 bytes."""

    equal: bool = False
    ordered: bool = False
    prefix: bool = False  # startswith
    upper: bool = False  # iexact and istartswith, on the database's own UPPER() of the column


@dataclass(frozen=True)
class Dialect:
    vendor: str
    zone: tzinfo | None = None  # the connection's time zone; None without USE_TZ
    native_uuid: bool = False
    memoryviews: bool = False  # psycopg2 returns binary values as memoryview
    text: Mapping[tuple[str, str], TextRules] = field(default_factory=dict)  # by table and column

    @property
    def nulls_last(self) -> bool:
        return self.vendor == "postgresql"
