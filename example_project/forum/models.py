from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Upper
from django.utils import timezone

from django_redis_index import Leaderboard, RedisIndexMixin, SortedIndex, UniqueIndex, register

users = register(User, indexes=[UniqueIndex("username"), SortedIndex(Upper("email"))], defer=["password"])


class Category(RedisIndexMixin, models.Model):
    name = models.CharField(max_length=50, unique=True)

    class Meta:
        verbose_name_plural = "categories"

    def __str__(self):
        return self.name


class Post(RedisIndexMixin, models.Model):
    author = models.ForeignKey(User, models.CASCADE)
    category = models.ForeignKey(Category, models.CASCADE)
    title = models.CharField(max_length=200)
    body = models.TextField()
    likes = models.PositiveIntegerField(default=0)
    created = models.DateTimeField(default=timezone.now)

    class RedisIndex:
        indexes = [
            SortedIndex("created"),
            SortedIndex("author", "created"),
            SortedIndex("category", "created"),
            Leaderboard("category"),
            Leaderboard("author"),
            Leaderboard("author", within="category"),
            Leaderboard("author", sum="likes"),
            Leaderboard("author", sum="likes", within="category"),
        ]
        defer = ["body"]

    def __str__(self):
        return self.title
