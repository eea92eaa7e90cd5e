"""`TextIndex`: the rows per group of three-letter pieces. They are candidates, and each is checked again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from zlib import crc32

from django_redis_index.columns.codecs import ModelField, kind_of
from django_redis_index.columns.column import Column, Row
from django_redis_index.indexes.kind import Columns, Index, Need
from django_redis_index.indexes.predicates import Leaf, Predicate, leaves
from django_redis_index.indexes.structures import Combined, Facet, Match, Members

#: A longer text is a candidate for every term.
MAX_LENGTH = 256
# Pieces share a fixed number of bitmaps. So a row takes the same memory whatever its script and its length.
_GROUPS = [f"{number:03x}" for number in range(1024)]
_LONG, _EDGE = "long", "\0"
_MOST_ASKED = 8  # groups per term


class Like(NamedTuple):
    column: Column
    place: Literal["contains", "startswith", "endswith"]
    term: str
    upper: str | None  # the term as it stands in the upper case of a value that matches, if that is known

    def holds(self, row: Row) -> bool | None:
        value: str | None = row[self.column.position]
        if value is None or self.place == "contains":
            return None if value is None else self.term in value
        return value.startswith(self.term) if self.place == "startswith" else value.endswith(self.term)


def _groups(text: str) -> list[str]:
    pieces = (text[at : at + 3].encode() for at in range(len(text) - 2))
    return list(dict.fromkeys(_GROUPS[crc32(each) % len(_GROUPS)] for each in pieces))


@dataclass(eq=False)
class Pieces(Facet):
    """Of the value in upper case, where the database's rules for that are known."""

    whole_values = False

    def values(self, row: Row) -> Sequence[str]:
        if (text := row[self.column.position]) is None:
            return ()
        return [_LONG] if len(text) > MAX_LENGTH else _groups(f"{_EDGE}{text}{_EDGE}")

    def weight(self, row: Row) -> int:
        return 2 * min(len(row[self.column.position] or ""), MAX_LENGTH)

    def _like(self, predicate: Predicate) -> Like | None:
        test = predicate.test if isinstance(predicate, Leaf) and not predicate.negated else None
        return test if isinstance(test, Like) and test.column.field == self.column.field else None

    def match(self, predicate: Predicate) -> Match | None:
        like = self._like(predicate)
        if like is None or (term := like.upper if self.column.upper else like.term) is None:
            return None
        groups = _groups(_EDGE * (like.place == "startswith") + term + _EDGE * (like.place == "endswith"))
        each = [
            Members(self, (self.column.key(group),))
            for group in groups[:: -(-len(groups) // _MOST_ASKED) or 1]
        ]
        if not each:
            return None
        found = Combined("all", tuple(each)) if each[1:] else each[0]
        return Match(Combined("any", (found, Members(self, (self.column.key(_LONG),)))), exact=False)

    def why_no_match(self, predicate: Predicate) -> str:
        for leaf in leaves(predicate):
            if (like := self._like(leaf)) and not self.match(leaf):
                if like.upper is None:
                    return "The case of a letter in the term is the database's own."
                return f"{self.name} needs a term of 3 characters, or of 2 at the start or the end."
        return ""


@dataclass(unsafe_hash=True, repr=False)
class TextIndex(Index):
    """Serves `contains`, `startswith` and `endswith` on one field, with and without regard to case."""

    field: str

    def __post_init__(self) -> None:
        self._names = self._upper_names = [self._name(self.field)]

    def __repr__(self) -> str:
        return f'TextIndex("{self.field}")'

    def _faults(self, field: Callable[[str], ModelField]) -> Iterator[tuple[str, str]]:
        if kind_of(field(self.field)) != "text":
            yield f"{self!r} names a field that is not text.", "Remove it."

    def _bind(self, columns: Columns) -> Pieces:
        return Pieces(repr(self), columns.named(self.field, columns.named(self.field).rules.upper))

    @classmethod
    def _advise(cls, need: Need) -> list[Index]:
        searched = (each for each in leaves(need.predicate) if each.opaque and isinstance(each.test, Like))
        return [TextIndex(each.column.field.name) for each in searched if not (each.negated or need.grouped)]
