"""Models for comparing queries and values with SQL: each kind of field, key, index and partitioning."""

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Upper

from django_redis_index import (
    Leaderboard,
    RedisIndexManager,
    RedisIndexMixin,
    RedisIndexQuerySet,
    SetIndex,
    SortedIndex,
    UniqueIndex,
)


class Owner(RedisIndexMixin, models.Model):
    email = models.CharField(max_length=50, unique=True)
    level = models.IntegerField(null=True)
    boss = models.ForeignKey("self", models.SET_NULL, null=True)

    class RedisIndex:
        indexes = [UniqueIndex("email"), SortedIndex("level")]


class Label(models.Model):
    pass


INDEXES = [
    SetIndex("size"),
    SetIndex("color"),
    SetIndex("flag"),
    SortedIndex("big"),
    SortedIndex("price"),
    SortedIndex("-ratio"),
    SortedIndex("word"),
    SortedIndex(Upper("word")),
    SortedIndex("moment"),
    SortedIndex("size", "price"),
    SortedIndex("color", "-moment"),
    SortedIndex("owner", "day", "-big"),
    SortedIndex("size", "-word", "pk"),
    Leaderboard("color"),
    Leaderboard("owner", sum="rest"),
    Leaderboard("size", within="color"),
]


class Fields(RedisIndexMixin, models.Model):
    size = models.SmallIntegerField(null=True)
    color = models.CharField(max_length=10, null=True)
    flag = models.BooleanField(null=True)
    big = models.BigIntegerField(null=True)
    price = models.DecimalField(max_digits=12, decimal_places=3, null=True)
    ratio = models.FloatField(null=True)
    word = models.CharField(max_length=20, null=True)
    moment = models.DateTimeField(null=True)
    day = models.DateField(null=True)
    span = models.DurationField(null=True)
    rest = models.IntegerField()
    owner = models.ForeignKey(Owner, models.SET_NULL, null=True)

    class Meta:
        abstract = True


class Item(Fields):
    labels = models.ManyToManyField(Label)

    class RedisIndex:
        indexes = [*INDEXES, SetIndex("labels")]


class Spread(Fields):
    id = models.UUIDField(primary_key=True)
    labels = models.ManyToManyField(Label)

    class Meta:
        ordering = ["-price"]

    class RedisIndex:
        indexes = [*INDEXES, SetIndex("labels")]
        partitions = 3


class Grouped(Fields):
    id = models.CharField(primary_key=True, max_length=20)

    class RedisIndex:
        indexes = INDEXES
        partitions = 2
        partition_by = "size"


class Pair(Fields):
    pk = models.CompositePrimaryKey("left", "right")
    left = models.IntegerField()
    right = models.CharField(max_length=20)

    class RedisIndex:
        indexes = INDEXES[:12]


class Listed(Fields):
    class RedisIndex:
        indexes = INDEXES
        condition = Q(rest__gte=2)


class Reversed(models.CharField):
    """Stored backwards."""

    def from_db_value(self, value, expression, connection):
        return value and value[::-1]

    def get_prep_value(self, value):
        return value and value[::-1]


class EncryptedField(Reversed):
    pass


class Value(RedisIndexMixin, models.Model):
    """One column per built-in field class."""

    class Suit(models.TextChoices):
        HEARTS = "h"

    integer = models.BigIntegerField(null=True)
    positive = models.PositiveIntegerField(null=True)
    small = models.SmallIntegerField(null=True)
    boolean = models.BooleanField(null=True)
    real = models.FloatField(null=True)
    decimal = models.DecimalField(max_digits=30, decimal_places=10, null=True)
    char = models.CharField(max_length=100, null=True)
    text = models.TextField(null=True)
    slug = models.SlugField(null=True)
    url = models.URLField(null=True, max_length=100)
    file = models.FileField(null=True)
    path = models.FilePathField(null=True)
    suit = models.CharField(max_length=1, choices=Suit, null=True)
    date = models.DateField(null=True)
    time = models.TimeField(null=True)
    datetime = models.DateTimeField(null=True)
    duration = models.DurationField(null=True)
    uuid = models.UUIDField(null=True)
    binary = models.BinaryField(null=True)
    json = models.JSONField(null=True)
    address = models.GenericIPAddressField(null=True)
    custom = Reversed(max_length=20, null=True)
    doubled = models.GeneratedField(
        expression=F("small") + 1, output_field=models.IntegerField(null=True), db_persist=True, null=True
    )

    class RedisIndex:
        indexes = [
            *map(SortedIndex, ("integer", "positive", "small", "boolean", "real", "decimal", "char", "text")),
            *map(
                SortedIndex, ("slug", "url", "file", "path", "suit", "date", "time", "datetime", "duration")
            ),
            *map(SortedIndex, ("uuid", "binary", "address", "custom", "doubled")),
            SetIndex("char"),
        ]


class NoteQuerySet(RedisIndexQuerySet):
    def long(self):
        return self.filter(length__gt=10)


class VisibleManager(RedisIndexManager):
    def get_queryset(self):
        return super().get_queryset().filter(hidden=False)


class Note(RedisIndexMixin, models.Model):
    title = models.CharField(max_length=50)
    body = models.TextField(default="")
    password = models.CharField(max_length=50, default="")
    pin = EncryptedField(max_length=50, default="")
    length = models.IntegerField(default=0)
    hidden = models.BooleanField(default=False)

    objects = NoteQuerySet.as_manager()
    visible = VisibleManager()

    class RedisIndex:
        indexes = [SortedIndex("length"), SetIndex("hidden")]
        defer = ["body"]


class LoudNote(Note):
    class Meta:
        proxy = True

    @classmethod
    def from_db(cls, *args, **kwargs):
        note = super().from_db(*args, **kwargs)
        note.shout = note.title.upper()
        return note
