from django_redis_index import Leaderboard, RedisIndexMixin, SetIndex, SortedIndex, UniqueIndex
from example_project.flights.columns import FlightColumns


class Flight(RedisIndexMixin, FlightColumns):
    class RedisIndex:
        indexes = [
            UniqueIndex("code"),
            SetIndex("carrier"),
            SetIndex("origin"),
            SortedIndex("dest", "scheduled"),
            SortedIndex("dep_delay"),
            Leaderboard("dest"),
        ]
