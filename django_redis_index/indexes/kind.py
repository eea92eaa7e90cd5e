"""What a kind of index must say. The planner, writes, the drift check and memory figures follow from it.

A kind is the class that users list, and the structure that it binds to. Redis holds three structures:
`Sorted`, `Facet` and `Board`. A new kind derives its own from one of them, with other entries and matches.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from django_redis_index.columns.codecs import ModelField
from django_redis_index.columns.column import Column
from django_redis_index.indexes.predicates import TRUE, Predicate, Term
from django_redis_index.indexes.structures import Structure


class Columns(Protocol):
    pk: tuple[Column, ...]

    def named(self, name: str, upper: bool = False) -> Column: ...


class Need(NamedTuple):
    """What a query wanted, and no index gave."""

    pk: tuple[Column, ...]
    present: Sequence[Structure]
    predicate: Predicate = TRUE
    order: Sequence[Term] = ()
    grouped: Column | None = None
    summed: Column | None = None
    links: str = ""  # a many-to-many field


class Index(ABC):
    """Its members start with an underscore because users see the class, and they are not for users."""

    #: The fields that it needs stored, and those that it needs in upper case too.
    _names: Sequence[str]
    _upper_names: Sequence[str] = ()
    _takes_links = False  # its field may be a many-to-many one

    def _faults(self, field: Callable[[str], ModelField]) -> Iterator[tuple[str, str]]:
        """How it does not fit its fields, as messages and hints."""
        return iter(())

    @abstractmethod
    def _bind(self, columns: Columns) -> Structure: ...

    @classmethod
    def _advise(cls, need: Need) -> list["Index"]:
        """The indexes of this kind that would serve the query."""
        return []

    def _name(self, value: object) -> str:
        if not isinstance(value, str) or not value.isidentifier():
            raise ValueError(f'{type(self).__name__} takes field names, such as "price", not {value!r}.')
        return value
