from datetime import date

from django.db import connection, models

from django_redis_index import CacheGroup, Leaderboard, RedisIndexMixin, SetIndex, SortedIndex

#: A collation that does not sort by bytes, as most databases' default does not.
LINGUISTIC = {"postgresql": "und-x-icu", "sqlite": "NOCASE", "mysql": "utf8mb4_general_ci"}[connection.vendor]


class Ranked(RedisIndexMixin, models.Model):
    author = models.IntegerField(default=1)
    topic = models.CharField(max_length=20, null=True)
    room = models.IntegerField(null=True)
    likes = models.BigIntegerField(default=0)
    tip = models.DecimalField(max_digits=30, decimal_places=2, null=True)
    visible = models.BooleanField(default=True)
    body = models.TextField(default="")

    class RedisIndex:
        indexes = [
            Leaderboard("author"),
            Leaderboard("room"),
            Leaderboard("topic"),
            Leaderboard("author", within="room"),
            Leaderboard("author", sum="likes"),
            Leaderboard("room", sum="tip", within="author"),
            Leaderboard("author", sum="tip"),
            SetIndex("visible"),
            SortedIndex("author", "likes"),
        ]
        defer = ["body"]

    class Meta:
        abstract = True


class Post(Ranked):
    pass


class SpreadPost(Ranked):
    class RedisIndex(Ranked.RedisIndex):
        partitions = 3
        condition = models.Q(visible=True)


class OwnedPost(Ranked):
    class RedisIndex(Ranked.RedisIndex):
        partitions = 3
        partition_by = "author"


class Sample(RedisIndexMixin, models.Model):
    """A leaderboard for each type of value."""

    token = models.UUIDField(null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    span = models.DurationField(null=True)
    ratio = models.FloatField(null=True)
    price = models.DecimalField(max_digits=40, decimal_places=2, null=True)
    word = models.CharField(max_length=20, null=True, db_collation=LINGUISTIC)
    flag = models.BooleanField(null=True)
    number = models.BigIntegerField(null=True)

    class RedisIndex:
        indexes = list(
            map(Leaderboard, ("token", "day", "moment", "span", "ratio", "price", "word", "flag", "number"))
        )


class Therapist(RedisIndexMixin, models.Model):
    name = models.CharField(max_length=20, default="")


class Booking(models.Model):
    """Not mirrored, except for what `diary` needs."""

    therapist = models.ForeignKey(Therapist, models.CASCADE, null=True)
    cover = models.ForeignKey(Therapist, models.SET_NULL, null=True, related_name="covered")
    date = models.DateField(default=date(2030, 1, 1))
    hour = models.IntegerField(default=9)


diary = CacheGroup("diary", expire_on={"boards.Booking": ("therapist_id", "date"), Therapist: "pk"})
