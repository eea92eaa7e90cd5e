from django.apps import apps
from django.db import models


class Columns(models.Model):
    slug = models.SlugField(unique=True)
    title = models.CharField(max_length=100)
    price = models.IntegerField(default=0, db_index=True)
    views = models.IntegerField(default=0)

    class Meta:
        abstract = True

    def __str__(self):
        return self.slug


SMALL = [type(f"Small{number}", (Columns,), {"__module__": __name__}) for number in range(100)]


class Large(Columns):
    pass


#: Per model, what reads it: the mirror's manager, or else Django's.
ROWS = {model: model.objects.filter for model in (*SMALL, Large)}

if apps.is_installed("django_redis_index"):
    from django_redis_index import SortedIndex, UniqueIndex, register

    for model in ROWS:
        ROWS[model] = register(
            model, indexes=[UniqueIndex("slug"), SortedIndex("price")], defer=["views"]
        ).redis_filter
