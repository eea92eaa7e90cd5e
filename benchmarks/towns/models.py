from django.apps import apps
from django.db import models


class Columns(models.Model):
    name = models.CharField(max_length=200)
    country = models.CharField(max_length=2, db_index=True)
    latitude = models.FloatField()
    longitude = models.FloatField()

    class Meta:
        abstract = True

    def __str__(self):
        return self.name


class Town(Columns):
    pass


class Tenth(Columns):
    """Every tenth town."""


class Long(Columns):
    """Each name is filled up to 20 characters with the next ones."""


if apps.is_installed("django_redis_index"):
    from django_redis_index import GeoIndex, SetIndex, TextIndex, register

    _MAP = [GeoIndex("latitude", "longitude"), SetIndex("country")]
    MIRRORED = {
        Town: register(Town, indexes=[TextIndex("name"), *_MAP]),
        Tenth: register(Tenth, indexes=_MAP),
        Long: register(Long, indexes=[TextIndex("name")]),
    }
