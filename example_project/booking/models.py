from django.db import models

from django_redis_index import CacheGroup, RedisIndexMixin

HOURS = {hour: f"{hour:02}:00" for hour in range(8, 19)}


class Therapist(RedisIndexMixin, models.Model):
    name = models.CharField(max_length=100)

    def __str__(self):
        return self.name


class Booking(models.Model):
    therapist = models.ForeignKey(Therapist, models.CASCADE)
    date = models.DateField()
    hour = models.PositiveSmallIntegerField(choices=HOURS)
    postcode = models.PositiveIntegerField()
    #: Each page that is shown has its own. It tells a double click from another visitor's click.
    page_token = models.UUIDField(null=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["therapist", "date", "hour"], name="one_at_a_time")]

    def __str__(self):
        return f"{self.therapist}, {self.date} at {self.get_hour_display()}"


# Here, so that every process that can write a booking knows of it.
diary = CacheGroup("diary", timeout=3600, expire_on={"booking.Booking": ("therapist_id", "date")})
