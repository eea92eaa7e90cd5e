"""Flights with a foreign key, for the related manager. Only a side's own process imports this."""

from django.core.management import call_command
from django.db import connection, models

from benchmarks.sides import INDEX, here
from example_project.flights import data
from example_project.flights.columns import FlightColumns

_ROWS = 20_000
_MIRRORED = here.kind == INDEX
if _MIRRORED:
    from django_redis_index import RedisIndexMixin, SortedIndex


class Airport(models.Model):
    code = models.CharField(max_length=3, primary_key=True)

    class Meta:
        app_label = "plain"


class Arrival(*[RedisIndexMixin] if _MIRRORED else [], FlightColumns):
    airport = models.ForeignKey(Airport, models.CASCADE, related_name="arrivals")

    class Meta:
        app_label = "plain"
        indexes = [models.Index(fields=["airport", "scheduled", "id"], name="arrivals")]

    class RedisIndex:
        indexes = [SortedIndex("airport", "scheduled")] if _MIRRORED else []


def create():
    columns, source = ", ".join(data.COLUMNS), here.model._meta.db_table
    with connection.schema_editor() as editor:
        editor.create_model(Airport)
        editor.create_model(Arrival)
    with connection.cursor() as cursor:
        cursor.execute(f"INSERT INTO plain_airport SELECT DISTINCT dest FROM {source}")
        cursor.execute(
            f"INSERT INTO plain_arrival ({columns}, airport_id) "
            f"SELECT {columns}, dest FROM {source} ORDER BY id LIMIT {_ROWS}"
        )
        cursor.execute("VACUUM ANALYZE plain_arrival")
    if _MIRRORED:
        call_command("reindex", "plain.Arrival", verbosity=0)


def drop():
    if _MIRRORED:
        call_command("redis_index_remove", "plain.Arrival", interactive=False, verbosity=0)
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE plain_arrival, plain_airport")
