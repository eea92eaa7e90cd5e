"""The queries that Redis carries, and that SQL could answer only by reading a whole table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from django.core.exceptions import FieldDoesNotExist
from django.db import Error

from django_redis_index._orm.callers import is_installed
from django_redis_index._wording import plural
from django_redis_index.adviser.boundary import advice_on
from django_redis_index.adviser.todo import RESTART, Step, Todo, command
from django_redis_index.exceptions import NotServed
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.tallies import Listed
from django_redis_index.sync.mirror import database_for, locate

#: Reading a table of up to so many rows hurts nobody.
SMALL_ROWS = 10_000
#: Of all reads, for a query to be worth a piece of advice.
_LEAST_SHARE = 0.01


@dataclass
class BTree:
    model: str
    query: str
    reads: int
    line: str


def _leading_columns(declaration: Declaration) -> set[str] | None:
    """Those that one of the database's indexes starts with. None for a small table."""
    database = database_for(declaration.model)
    connection = database.connection
    if locate(declaration, database).table.count(database, SMALL_ROWS + 1) <= SMALL_ROWS:
        return None
    with connection.cursor() as cursor:
        found = [
            each
            for source in declaration.own_sources
            for each in connection.introspection.get_constraints(cursor, source.table).values()
        ]
    return {
        each["columns"][0]
        for each in found
        if each["columns"] and (each["index"] or each["unique"] or each["primary_key"])
    }


def todos(found: Iterable[BTree], declared: Mapping[str, Declaration], all_reads: int) -> Iterator[Todo]:
    for each in found:
        # The migrations of an installed package are not the site's to make.
        in_package = is_installed(declared[each.model].model._meta.app_config.path)
        if in_package or each.reads < _LEAST_SHARE * all_reads:
            continue
        gain = (
            "It saves nothing while Redis answers. But whenever Redis cannot, the database would read its "
            f"whole table for `{each.query}`, which was asked {plural(each.reads, 'time')} in the last day."
        )
        build = command("makemigrations", each.model.partition(".")[0]), command("migrate")
        steps = [
            Step(f"Add this to `Meta.indexes` of {each.model}.", each.line),
            Step(
                "Make the migration and run it. It may block writes to the table meanwhile.", "\n".join(build)
            ),
            Step(
                "The mirror may follow the table's indexes, so bring it up to date.",
                command("redis_index_worker --once"),
            ),
            RESTART,
        ]
        note = (
            "If the mirror follows the new index, it is built anew. Redis then holds two copies of the table "
            "until `redis_index_remove --old` removes the old one."
        )
        yield Todo("btree", f"Give the table of {each.model} an index in the database", gain, steps, [note])


def missing(shapes: Mapping[Listed, Counter[str]], declared: Mapping[str, Declaration]) -> Iterator[BTree]:
    """One for each index, the most read first."""
    leading_columns, named = cache(_leading_columns), set()
    for listed, counts in sorted(shapes.items(), key=lambda pair: -pair[1]["indexes"]):
        declaration = declared.get(listed.model)
        if not (declaration and listed.btree and counts["indexes"]) or (declaration, listed.btree) in named:
            continue
        with advice_on(listed.model), suppress(NotServed, Error, FieldDoesNotExist):
            columns = {declaration.field(name).column for name in listed.btree[: listed.tested or 1]}
            if (leading := leading_columns(declaration)) is not None and not leading & columns:
                named.add((declaration, listed.btree))
                fields = ", ".join(f'"{name}"' for name in listed.btree)
                line = f"models.Index(fields=[{fields}])"
                yield BTree(listed.model, listed.query, counts["indexes"] + counts["memory"], line)
