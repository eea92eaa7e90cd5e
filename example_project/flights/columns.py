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
        # SQL gets one B-tree for each Redis index, so that timings compare like with like.
        indexes = [
            models.Index(fields=["carrier"], name="%(app_label)s_carrier"),
            models.Index(fields=["origin"], name="%(app_label)s_origin"),
            models.Index(fields=["dest", "scheduled", "id"], name="%(app_label)s_dest_scheduled"),
            models.Index(fields=["dep_delay", "id"], name="%(app_label)s_dep_delay"),
            models.Index(fields=["dest"], name="%(app_label)s_dest"),
        ]

    def __str__(self):
        return self.code
