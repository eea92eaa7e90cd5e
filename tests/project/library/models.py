from django.db import models

from django_redis_index import CacheGroup, RedisIndexMixin, UniqueIndex

reviews = CacheGroup("reviews", timeout=60, expire_on={"library.Book": ("title",)})


class Book(RedisIndexMixin, models.Model):
    title = models.CharField(max_length=50, unique=True)

    class RedisIndex:
        indexes = [UniqueIndex("title")]
