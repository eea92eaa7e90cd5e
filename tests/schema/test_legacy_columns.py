"""Columns and values that Django would not have made, which the driver loads as if it had."""

from datetime import UTC, date, datetime, timedelta
from uuid import UUID

import pytest
from django.db import models
from django.db.models import F, QuerySet
from django.db.models.functions import Now

from django_redis_index import SortedIndex
from tests.support import VENDOR, outside
from tests.support.operating import run
from tests.support.press import in_scope

pytestmark = [pytest.mark.usefixtures("long_lease"), pytest.mark.small_tables]
KEY = UUID(int=2**127 + 0xABC)
MALFORMED = {
    "sqlite": [
        (models.DateTimeField, "2020-01-01T00:00:00"),
        (models.DateTimeField, 1577836800),
        (models.DateField, "2020-1-1"),
        (models.TimeField, "01:00"),
        (models.UUIDField, str(KEY)),
        (models.BooleanField, 2),
    ],
    "mysql": [(models.DateTimeField, "0000-00-00 00:00:00"), (models.DateField, "2020-00-10")],
}


def typed(field, column_type):
    return type(field.__name__, (field,), {"db_type": lambda self, connection: column_type})


@pytest.mark.parametrize(("field", "stored"), MALFORMED.get(VENDOR, []))
def test_a_value_that_is_loaded_as_another_is_not_copied(scratch, field, stored):
    model = scratch.create(scratch.model("Legacy", value=field(null=True)))
    model.objects.create(pk=7)
    outside(f"UPDATE {'IGNORE' * (VENDOR == 'mysql')} scratch_legacy SET value = %s", [stored])
    if outside("SELECT 1 FROM scratch_legacy WHERE value IS NULL"):
        pytest.skip("this server stores no such value")
    scratch.register(model)
    assert "(it is not in Django's format), in the row 7" in run("redis_index_reindex", "scratch").error


def test_the_databases_own_clock_writes_a_value_that_is_copied(scratch):
    model = scratch.create(scratch.model("Stamped", at=models.DateTimeField(db_default=Now())))
    model.objects.create()
    scratch.mirror(model)
    assert in_scope(QuerySet(model).get) == {"indexes"}


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("collation", ["collate nocase", "COLLATE\nNOCASE", "COLLATE NOCASE"])
def test_a_collation_however_it_is_spelled(scratch, collation):
    model = scratch.create(scratch.model("Word", text=typed(models.TextField, f"text {collation}")()))
    model.objects.bulk_create([model(text="b"), model(text="B")])
    scratch.mirror(model, indexes=[SortedIndex("text")])
    assert in_scope(QuerySet(model).filter(text="b").count) == {"unsupported"}


@pytest.mark.only("sqlite")
def test_a_collation_in_a_definition_of_several_lines(scratch):
    scratch.table("scratch_word", "(id integer PRIMARY KEY,\n text text NOT NULL COLLATE NOCASE\n)")
    model = scratch.model("Word", text=models.TextField())
    model.objects.bulk_create([model(text="b"), model(text="B")])
    scratch.mirror(model)
    assert in_scope(QuerySet(model).filter(text="b").count) == {"unsupported"}


@pytest.mark.only("postgresql")
def test_the_day_of_a_timestamp_without_a_zone(scratch, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    model = scratch.create(scratch.model("Naive", at=typed(models.DateTimeField, "timestamp")()))
    model.objects.create(at=datetime(2020, 1, 1, tzinfo=UTC))
    scratch.mirror(model)
    assert "indexes" not in in_scope(QuerySet(model).filter(at__date=date(2020, 1, 1)).count)


def test_the_year_of_a_field_that_changes_its_values(scratch):
    class Shifted(models.DateField):
        def get_db_prep_value(self, value, connection, prepared=False):
            return super().get_db_prep_value(value + timedelta(1), connection, prepared)

    model = scratch.create(scratch.model("Late", day=Shifted()))
    model.objects.create(day=date(2020, 12, 31))
    scratch.mirror(model)
    assert in_scope(QuerySet(model).filter(day__year=2020).count) == {"unsupported"}


@pytest.mark.only("sqlite", "mysql")
def test_a_duration_that_calls_itself_an_integer(scratch):
    kind = type("Span", (models.DurationField,), {"get_internal_type": lambda self: "BigIntegerField"})
    model = scratch.create(scratch.model("Timed", span=kind()))
    model.objects.create(span=timedelta(1))
    scratch.mirror(model)
    assert in_scope(QuerySet(model).get) == {"indexes"}


def test_an_annotation_of_a_field_with_converters_of_its_own(scratch):
    class Doubled(models.IntegerField):
        def get_db_converters(self, connection):
            return [lambda value, *context: 2 * value]

    model = scratch.create(scratch.model("Twice", number=Doubled()))
    model.objects.create(number=1)
    scratch.mirror(model)
    assert in_scope(QuerySet(model).annotate(again=F("number")).get) == {"unsupported"}
