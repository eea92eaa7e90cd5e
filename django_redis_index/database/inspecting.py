"""Finds a declaration's tables in the catalogue, which is read for all declarations at once.

A process keeps a mirror's Site for as long as it runs. So a Site from a recent look is no worse than that of
a mirror that was located at the time: fingerprint and signature guard both, and a rebuild looks afresh.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import NamedTuple

from django.apps import apps
from django.db import Error

from django_redis_index._process import owned
from django_redis_index.database.connection import Catalogue, Database
from django_redis_index.database.site import Site, all_tables
from django_redis_index.exceptions import NotServed
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration

KEPT_SECONDS = 60.0
#: No more are taken in that time. Further tenants' tables are looked at one by one, as they are needed.
MAX_KEPT = 8
#: Any other name might fail the statement that asks for all of them.
_ORDINARY = re.compile(r"""(["`])[\w$ .-]+\1(\.\1[\w$ .-]+\1)?""", re.ASCII)


class _Look(NamedTuple):
    expires: float
    definitions: int  # `Database.definitions` from before it
    covered: Collection[Declaration]
    catalogue: Catalogue | None

    def site_of(self, database: Database, declaration: Declaration) -> Site | None:
        covers = declaration in self.covered
        return self.catalogue.site_of(database, declaration) if self.catalogue and covers else None


#: By alias and session key.
_recent: dict[tuple[str, Hashable], _Look] = owned({})
_held: dict[Database, _Look] = owned({})


def site_of(database: Database, declaration: Declaration, *, afresh: bool) -> Site | None:
    """None while one of its tables is missing. Without `afresh`, a recent look at the catalogue will do."""
    if (held := _held.get(database)) and declaration in held.covered:
        return held.site_of(database, declaration)
    look = None if afresh else _recent_look(database, declaration)
    site = look.site_of(database, declaration) if look else None
    # Bad news may be outdated, and a write to a table that is taken for missing would not be delivered.
    if site and not site.refusal and site.origin is not None:
        return site
    return database.inspect([declaration]).site_of(database, declaration)


@contextmanager
def one_look(database: Database, declarations: Sequence[Declaration]) -> Iterator[None]:
    """Read the catalogue now. Within the block, that counts as a fresh look at each of these."""
    try:
        _held[database] = _look_at(database, declarations, database.inspect)
        yield
    finally:
        _held.pop(database, None)


def forget() -> None:
    """The tables may have changed, as in a migration."""
    _recent.clear()


def _recent_look(database: Database, declaration: Declaration) -> _Look | None:
    """Takes one if there is room. One that DDL has outdated keeps its place, so migrations take few."""
    if not apps.models_ready or database.has_own_catalogue():
        return None
    for key, look in _recent.copy().items():
        if monotonic() > look.expires:
            _recent.pop(key, None)
    key = (database.connection.alias, database.session_key())
    found = _recent.get(key)
    if found is None and len(_recent) < MAX_KEPT and declaration in (declarations := registry.everything()):
        found = _recent[key] = _look_at(database, declarations, database.glance)
    return found if found and found.definitions == database.definitions[0] else None


def _look_at(
    database: Database,
    declarations: Sequence[Declaration],
    read: Callable[[Sequence[Declaration]], Catalogue],
) -> _Look:
    nothing = _Look(monotonic() + KEPT_SECONDS, database.definitions[0], (), None)
    if covered := _ordinary(database, [each for each in declarations if not each.faults]):
        with suppress(Error, NotServed):  # the look at a single declaration will say what is wrong
            return nothing._replace(covered=set(covered), catalogue=read(covered))
    return nothing


def _ordinary(database: Database, declarations: Sequence[Declaration]) -> list[Declaration]:
    """Names that differ only in case are left out too, since MySQL may or may not tell them apart."""
    tables = all_tables(declarations)
    spellings = Counter(map(str.lower, tables))
    fit = {
        each for each in tables if _ORDINARY.fullmatch(database.quote(each)) and spellings[each.lower()] == 1
    }
    return [each for each in declarations if all(source.table in fit for source in each.sources)]
