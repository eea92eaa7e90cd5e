"""No pattern of the settings matches these."""

from django.db import models


class Town(models.Model):
    people = models.IntegerField()


class Reading(models.Model):
    value = models.IntegerField()


class Banner(models.Model):
    text = models.CharField(max_length=20)


class Visit(models.Model):
    pass
