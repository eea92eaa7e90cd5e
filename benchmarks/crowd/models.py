from django.conf import settings
from django.db import models


class Columns(models.Model):
    slug = models.SlugField(unique=True)
    title = models.CharField(max_length=100)
    price = models.IntegerField(default=0, db_index=True)

    class Meta:
        abstract = True

    def __str__(self):
        return self.slug


SMALL = [
    type(f"Small{number}", (Columns,), {"__module__": __name__}) for number in range(settings.SMALL_TABLES)
]
LARGE = [type(f"Large{number}", (Columns,), {"__module__": __name__}) for number in range(2)]


class Event(Columns):
    pass
