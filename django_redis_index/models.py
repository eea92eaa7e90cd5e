"""The change log's tables. Private: `database.log` reads and writes them."""

from django.db import models
from django.utils.translation import gettext_lazy

from django_redis_index._orm.instances import NeverSaved


class _Unlisted(models.Manager[models.Model]):
    """Hides the log from `dumpdata`: loaded elsewhere, it would overwrite that database's own."""

    def get_queryset(self) -> models.QuerySet[models.Model]:
        return super().get_queryset().none()


class _LogTable(NeverSaved, models.Model):
    """`dumpdata --all` finds the rows all the same, so `loaddata` passes over them."""

    unlisted = _Unlisted()

    class Meta:
        abstract = True
        default_permissions = ()


class Feed(_LogTable):
    """One mirrored model's part of the log. Its row is the lock for sealing."""

    name = models.CharField(primary_key=True, max_length=255)
    tables = models.TextField()  # JSON: the tables that have its triggers
    last_batch = models.BigIntegerField()
    token = models.CharField(max_length=32)  # of the last batch
    wanted = models.BooleanField()  # `reindex` has run for it or its kin, so it may be built unasked
    paused = models.BooleanField()  # a migration took the triggers away

    class Meta(_LogTable.Meta):
        verbose_name = gettext_lazy("Redis mirror")
        verbose_name_plural = gettext_lazy("Redis mirrors")
        permissions = (
            ("view_mirrors", "Can view the status of Redis mirrors"),
            ("manage_mirrors", "Can check, repair and rebuild Redis mirrors"),
        )

    def __str__(self) -> str:
        return self.name


class Change(_LogTable):
    """Rows that were written, recorded in the writer's transaction."""

    id = models.BigAutoField(primary_key=True)
    feed = models.CharField(max_length=255)
    row_key = models.TextField(null=True)  # pks as JSON arrays, with commas between; NULL: "any row"

    class Meta(_LogTable.Meta):
        indexes = (models.Index(fields=["feed", "id"], name="redis_index_change_feed"),)

    def __str__(self) -> str:
        return f"{self.feed} {self.row_key}"


class Batch(_LogTable):
    """Sealed changes. Unlike changes, batches become visible in the order of their numbers."""

    id = models.BigAutoField(primary_key=True)
    feed = models.CharField(max_length=255)
    number = models.BigIntegerField()
    previous = models.CharField(max_length=32)  # the token of the batch before
    token = models.CharField(max_length=32)
    row_keys = models.TextField(null=True)  # JSON array of row keys; NULL means "any row": rebuild
    sealed = models.BigIntegerField()  # Unix time, by the database's clock

    class Meta(_LogTable.Meta):
        constraints = (models.UniqueConstraint(fields=["feed", "number"], name="redis_index_batch_number"),)

    def __str__(self) -> str:
        return f"{self.feed} {self.number}"
