from decimal import Decimal

from django.db import models
from django.db.models.functions import Upper
from django.utils import timezone

from django_redis_index import Leaderboard, RedisIndexMixin, SetIndex, SortedIndex, UniqueIndex


class Category(RedisIndexMixin, models.Model):
    name = models.CharField(max_length=50, unique=True)

    class RedisIndex:
        indexes = [UniqueIndex("name")]


class Tag(models.Model):
    """Not mirrored."""

    name = models.CharField(max_length=50)


class Seller(RedisIndexMixin, models.Model):
    email = models.EmailField(unique=True)
    name = models.CharField(max_length=50, default="")

    class RedisIndex:
        indexes = [UniqueIndex("email"), SortedIndex(Upper("email")), SortedIndex("name")]


class Product(RedisIndexMixin, models.Model):
    sku = models.CharField(max_length=50, unique=True)
    name = models.CharField(max_length=100, default="")
    color = models.CharField(max_length=20, null=True)
    price = models.DecimalField(max_digits=10, decimal_places=2, default=Decimal(1))
    stock = models.IntegerField(default=0)
    created = models.DateTimeField(default=timezone.now)
    category = models.ForeignKey(Category, models.CASCADE, null=True, related_name="products")
    seller = models.ForeignKey(Seller, models.SET_NULL, null=True, related_name="products")
    tags = models.ManyToManyField(Tag, related_name="products")

    class RedisIndex:
        indexes = [
            UniqueIndex("sku"),
            SetIndex("color"),
            SetIndex("category"),
            SetIndex("tags"),
            SortedIndex("price"),
            SortedIndex("category", "created"),
            SortedIndex("seller", "-price"),
            Leaderboard("category"),
            Leaderboard("seller", sum="price"),
        ]

    def __str__(self):
        return self.sku
