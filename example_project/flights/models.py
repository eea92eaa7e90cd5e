from django.db import models

from django_redis_index import Leaderboard, RedisIndexMixin, SetIndex, SortedIndex, UniqueIndex
from example_project.flights.columns import FlightColumns


class Flight(RedisIndexMixin, FlightColumns):
    class Meta:
        # SQL gets a B-tree for each Redis index, so that timings compare like with like.
        indexes = [
            models.Index(fields=["carrier", "origin"], name="flight_carrier_origin"),
            models.Index(fields=["origin"], name="flight_origin"),
            models.Index(fields=["dest", "scheduled", "id"], name="flight_dest_scheduled"),
            models.Index(fields=["dep_delay", "id"], name="flight_dep_delay"),
        ]

    class RedisIndex:
        indexes = [
            UniqueIndex("code"),
            SetIndex("carrier"),
            SetIndex("origin"),
            SortedIndex("dest", "scheduled"),
            SortedIndex("dep_delay"),
            Leaderboard("dest"),
        ]
