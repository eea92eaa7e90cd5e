"""A flight's columns, apart from the model, so that the benchmarks can also use them without a mirror."""

from django.db import models


class FlightColumns(models.Model):
    code = models.CharField(max_length=32, unique=True, help_text="Carrier, number, origin and local time.")
    carrier = models.CharField(max_length=2)
    number = models.IntegerField()
    tailnum = models.CharField(max_length=6, blank=True)
    origin = models.CharField(max_length=3)
    dest = models.CharField(max_length=3)
    scheduled = models.DateTimeField()
    dep_delay = models.IntegerField(null=True, blank=True, help_text="Minutes. Empty if cancelled.")
    arr_delay = models.IntegerField(null=True, blank=True, help_text="Minutes.")
    air_time = models.IntegerField(null=True, blank=True, help_text="Minutes.")
    distance = models.IntegerField(help_text="Miles.")

    class Meta:
        abstract = True

    def __str__(self):
        return self.code
