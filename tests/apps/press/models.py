"""Someone else's app: it knows nothing of ours."""

from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models


class Publisher(models.Model):
    name = models.CharField(max_length=20, unique=True)
    rank = models.IntegerField(default=0)

    class Meta:
        ordering = ["-rank", "id"]


class Author(models.Model):
    name = models.CharField(max_length=20)
    age = models.IntegerField(null=True)
    publisher = models.ForeignKey(Publisher, models.SET_NULL, null=True, related_name="authors")


class Account(models.Model):
    author = models.OneToOneField(Author, models.CASCADE, related_name="account")
    api_key = models.CharField(max_length=40, default="", db_index=True)
    credits = models.IntegerField(default=0)


class Remark(models.Model):
    content_type = models.ForeignKey(ContentType, models.CASCADE, db_constraint=False)  # migrated later
    object_id = models.BigIntegerField()
    about = GenericForeignKey()
    stars = models.IntegerField(default=0)

    class Meta:
        indexes = [models.Index(fields=["content_type", "object_id"])]


class Book(models.Model):
    title = models.CharField(max_length=40)
    pages = models.IntegerField(default=0)
    price = models.DecimalField(max_digits=6, decimal_places=2, default=1)
    listed = models.BooleanField(default=True, db_index=True)
    details = models.JSONField(default=dict)
    published = models.DateTimeField(null=True)
    publisher = models.ForeignKey(Publisher, models.CASCADE, related_name="books")
    authors = models.ManyToManyField(Author, related_name="books")
    remarks = GenericRelation(Remark, related_query_name="book")


class Shop(models.Model):
    name = models.CharField(max_length=20)
    latitude = models.FloatField(null=True)
    longitude = models.FloatField(null=True)
    books = models.ManyToManyField(Book, through="Stock", related_name="shops")


class Stock(models.Model):
    shop = models.ForeignKey(Shop, models.CASCADE)
    book = models.ForeignKey(Book, models.CASCADE)
    copies = models.IntegerField(default=0)

    class Meta:
        unique_together = [("shop", "book")]


class Pass(models.Model):
    token = models.CharField(max_length=40, primary_key=True)
