"""Creates and fills the tables. These functions run in a side's process."""

from dataclasses import dataclass

from django.db import connection
from django.db.models import Count

from benchmarks.sides import here
from example_project.flights import data

PLAIN_TABLE = "plain_flight"


@dataclass(frozen=True)
class Sample:
    """The values that the queries ask for, the same for every side."""

    rows: int
    codes: list[str]
    #: Busiest first.
    destinations: list[str]
    deep_offset: int


def execute(*statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def fill(rows, copies):
    """Each further copy of the flights is moved on by a year."""
    moved = {
        "code": "overlay(code placing (2013 + n)::text from length(code) - 12)",
        "scheduled": "scheduled + n * interval '1 year'",
    }
    with connection.schema_editor() as editor:  # which builds the B-trees as it exits
        editor.create_model(here.model)
        data.load(rows, table=PLAIN_TABLE)
        execute(
            f"INSERT INTO {PLAIN_TABLE} ({', '.join(data.COLUMNS)}) "
            f"SELECT {', '.join(moved.get(name, name) for name in data.COLUMNS)} "
            f"FROM generate_series(1, {copies - 1}) n, {PLAIN_TABLE} ORDER BY n, id"
        )
    vacuum()
    flights = here.model.objects
    codes = (
        flights.filter(pk__in=range(1, rows + 1, rows // 200)).order_by("pk").values_list("code", flat=True)
    )
    busiest = flights.values_list("dest").annotate(n=Count("*")).order_by("-n", "dest")[:20]
    return Sample(rows, list(codes), [dest for dest, _ in busiest], 10_000 * rows // data.ROWS)


def vacuum():
    execute(f"VACUUM ANALYZE {here.model._meta.db_table}")


def disconnect():
    connection.close()
