"""Each model has one oddity, and a column `note` that plain Django can write and read."""

import sys
from datetime import time, timedelta

from django.db import connection, models
from django.db.models import F, Q
from django.db.models.functions import Lower

from django_redis_index import RedisIndexMixin


class Refused(Exception):
    pass


def raising(method, base=models.CharField, **attributes):
    """A field whose method raises when our package calls it, and works for Django."""

    def refuse(self, *args, **kwargs):
        if sys._getframe(1).f_globals["__name__"].startswith("django_redis_index"):
            raise Refused(method)
        return getattr(base, method)(self, *args, **kwargs)

    return type("Odd", (base,), {method: refuse, **attributes})(max_length=10, default="x")


class Aimed(models.CharField):
    target_field = "name"


class Untyped(models.CharField):
    def get_internal_type(self):
        return None

    def db_type(self, connection):
        return "varchar(10)"


class Strange(models.Field):
    def db_type(self, connection):
        return "varchar(10)"


class Virtual(models.Field):
    def get_attname_column(self):
        return self.name, None

    def db_type(self, connection):
        return None

    def contribute_to_class(self, cls, name, private_only=False):
        super().contribute_to_class(cls, name, private_only=True)


class Noted(models.Model):
    note = models.CharField(max_length=20, default="")

    class Meta:
        abstract = True


class Plain(Noted):
    pass


class WithTarget(Noted):
    odd = Aimed(max_length=10)


class NoInternalType(Noted):
    odd = Untyped(max_length=10)


class NoDeconstruct(Noted):
    odd = raising("deconstruct")


class BadDbType(Noted):
    odd = raising("db_type", Strange)


class BadInternalType(Noted):
    odd = raising("get_internal_type")
    plains = models.ManyToManyField(Plain)


class BadColumn(Noted):
    odd = raising("get_col")


class BadChild(BadColumn):
    pass


class NextToBad(Noted):
    bad = models.ForeignKey(BadColumn, models.CASCADE, null=True)


class Declared(RedisIndexMixin, Noted):
    odd = raising("get_internal_type")


class Joined(Noted):
    number = models.BigIntegerField(default=1)
    plain = models.ForeignObject(Plain, models.DO_NOTHING, ["number"], ["id"], related_name="+")
    virtual = Virtual()


class Swapped(Noted):
    plains = models.ManyToManyField(Plain, related_name="+")

    class Meta:
        swappable = "ODD_SWAPPED_MODEL"


class Twin(Noted):
    class Meta:
        db_table, managed = "odd_plain", False


class Shuffled(Noted):
    class Meta:
        ordering = ["?"]


class ByExpression(Noted):
    class Meta:
        ordering = [F("note").desc(nulls_last=True), Lower("note")]
        indexes = [
            models.Index(Lower("note"), name="odd_lower"),
            models.Index(fields=["note"], condition=Q(note="a"), name="odd_partial"),
        ]
        constraints = [models.UniqueConstraint(Lower("note"), "id", name="odd_unique")]


class Ordered(Noted):
    plain = models.ForeignKey(Plain, models.CASCADE, default=1)

    class Meta:
        order_with_respect_to = "plain"


class Quoted(Noted):
    class Meta:
        db_table = connection.ops.quote_name("Odd Quoted")


if connection.vendor == "postgresql":

    class InSchema(Noted):
        class Meta:
            db_table = '"public"."odd_in_schema"'


class ByFlag(Noted):
    id = models.BooleanField(primary_key=True, default=True)


class ByDuration(Noted):
    id = models.DurationField(primary_key=True, default=timedelta(days=1))


class ByAddress(Noted):
    id = models.GenericIPAddressField(primary_key=True, default="10.0.0.1")


class ByFloat(Noted):
    id = models.FloatField(primary_key=True, default=0.5)


class ByTime(Noted):
    id = models.TimeField(primary_key=True, default=time(9))


class Left(models.Model):
    left_id = models.BigAutoField(primary_key=True)


class Right(Noted):
    right_id = models.BigAutoField(primary_key=True)


class Both(Left, Right):
    pass
