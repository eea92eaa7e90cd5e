"""Models that are written in roundabout ways: inheritance, a proxy, a through model, and `register()`."""

from django.db import models

from django_redis_index import RedisIndexMixin, SetIndex, SortedIndex, register


class Guest(models.Model):
    name = models.CharField(max_length=20)


guests = register(Guest, indexes=[SortedIndex("name")])


class Place(RedisIndexMixin, models.Model):
    name = models.CharField(max_length=20)
    host = models.ForeignKey(Guest, models.SET_DEFAULT, null=True, default=None, related_name="+")
    guests = models.ManyToManyField(Guest, through="Visit")

    class RedisIndex:
        indexes = [SortedIndex("name"), SetIndex("guests")]


class Visit(models.Model):
    place = models.ForeignKey(Place, models.CASCADE)
    guest = models.ForeignKey(Guest, models.CASCADE)


class Landmark(Place):
    class Meta:
        proxy = True


class Cafe(Place):
    seats = models.IntegerField(default=0, db_default=0)

    class RedisIndex:
        indexes = [SortedIndex("name"), SortedIndex("seats")]


class Serial:
    def __init__(self, number):
        self.number = number


class SerialField(models.BigAutoField):
    """Loads a value that its own get_prep_value() rejects."""

    def from_db_value(self, value, expression, connection):
        return Serial(value)


class Voucher(RedisIndexMixin, models.Model):
    id = SerialField(primary_key=True)
