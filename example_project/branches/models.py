"""Plain models, as in an app that someone else wrote. The settings mirror them."""

from django.db import models


class Region(models.Model):
    name = models.CharField(max_length=50, unique=True)

    def __str__(self):
        return self.name


class Branch(models.Model):
    region = models.ForeignKey(Region, models.CASCADE, related_name="branches")
    name = models.CharField(max_length=100)
    latitude = models.FloatField()
    longitude = models.FloatField()

    class Meta:
        verbose_name_plural = "branches"

    def __str__(self):
        return self.name
