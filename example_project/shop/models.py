from django.db import models

from django_redis_index import RedisIndexMixin, SetIndex, SortedIndex, TextIndex, UniqueIndex

Category = models.TextChoices("Category", "bags boots coats gloves hats scarves shirts socks")
Color = models.TextChoices("Color", "black blue brown green grey red white")


class Product(RedisIndexMixin, models.Model):
    sku = models.SlugField("SKU", unique=True)
    name = models.CharField(max_length=100)
    category = models.CharField(max_length=20, choices=Category)
    color = models.CharField(max_length=20, choices=Color)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    published = models.BooleanField(default=True)

    class RedisIndex:
        indexes = [
            UniqueIndex("sku"),
            TextIndex("name"),
            SetIndex("category"),
            SetIndex("color"),
            SortedIndex("price"),
            SortedIndex("category", "price"),
            SortedIndex("color", "price"),
        ]
        condition = models.Q(published=True)

    def __str__(self):
        return self.name
