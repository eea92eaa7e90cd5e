from django.db import models

from django_redis_index import RedisIndexMixin, SetIndex


class Product(models.Model):
    """It has too many rows for a wildcard to copy."""

    colour = models.IntegerField()
    price = models.IntegerField()


class Tag(models.Model):
    pass


class Article(RedisIndexMixin):
    sku = models.CharField(max_length=20)
    listed = models.BooleanField()

    class RedisIndex:
        condition = models.Q(listed=True)


class Post(RedisIndexMixin):
    tags = models.ManyToManyField(Tag)

    class RedisIndex:
        indexes = [SetIndex("tags")]


class Review(models.Model):
    stars = models.IntegerField()
    length = models.IntegerField()

    class Meta:
        indexes = []


class Coupon(models.Model):
    """Nothing reads it, but its admin needs it to be mirrored."""


class Archive(models.Model):
    """Nothing reads it."""


class Draft(RedisIndexMixin):
    """Nothing reads it, but the code uses its manager."""

    state = models.IntegerField(default=0)

    class RedisIndex:
        indexes = [SetIndex("state")]


DRAFTS = Draft.objects.redis_filter(state=0)
