"""A column that Redis cannot hold as SQL gives it is left out, and the rest of its model is served."""

from datetime import UTC, datetime, timedelta

import pytest
from django.contrib.postgres.fields import ArrayField
from django.core.management import CommandError
from django.db import connection, models
from django.db.models import F, Q, QuerySet
from django.db.models.expressions import Col
from django.db.models.functions import Cast, Concat, Length, Lower, Now

from django_redis_index import SortedIndex
from django_redis_index.columns.codecs import kind_of
from tests.support import VENDOR, mirror_of, outside
from tests.support.judge import facts, same
from tests.support.press import in_scope

pytestmark = pytest.mark.usefixtures("long_lease")


class Choices(ArrayField):
    pass


def typed(base, declared, **options):
    return type("Custom", (base,), {"db_type": lambda self, connection: declared})(**options)


def assert_left_out(rows, name, **lookup):
    plain = QuerySet(rows.model).order_by("pk")
    assert same(rows.values_list("pk"))
    assert "kept out of Redis" in rows.redis_filter().values_list(name).redis_explain()
    expected = [getattr(each, name) for each in plain]
    assert facts([getattr(each, name) for each in rows.redis_required().order_by("pk")]) == facts(expected)
    assert list(rows.redis_filter(**lookup).order_by("pk")) == list(plain.filter(**lookup)) != []


@pytest.mark.only("postgresql")
def test_a_subclass_of_array_field_is_an_array(scratch):
    model = scratch.create(scratch.model("Poll", answers=Choices(models.CharField(max_length=40))))
    model.objects.create(answers=["yes", "no"])
    assert [each.answers for each in same(scratch.mirror(model).all())] == [["yes", "no"]]


@pytest.mark.parametrize(
    ("field", "kind"),
    [
        (typed(models.Field, "varchar(40)"), "text"),
        (typed(models.Field, "VARCHAR(40) COLLATE nocase"), "text"),
        (typed(models.Field, "varchar(40)[]"), None),
        (typed(models.Field, "varchar(40) ARRAY"), None),
        (typed(models.Field, "integer[3]"), None),
        (typed(models.Field, None), None),
        (typed(ArrayField, "text", base_field=models.IntegerField()), "text"),
        (Choices(models.JSONField()), None),
        (type("ArrayField", (models.Field,), {})(), None),
        (type("DecimalField", (models.Field,), {"db_type": lambda self, connection: "money"})(), None),
    ],
)
def test_a_name_or_the_start_of_a_type_misleads_nobody(field, kind):
    assert kind_of(field) == kind


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize(
    ("base", "declared", "stored"),
    {
        "postgresql": [
            (models.TextField, "text[]", "'{a,b}'"),
            (models.TextField, "int4range", "'[1,5)'"),
            (models.TextField, "json", "'{}'"),
            (models.IntegerField, "numeric(30)", "7"),
        ],
        "mysql": [(models.TextField, "blob", "'a'"), (models.IntegerField, "decimal(30)", "7")],
        "sqlite": [],
    }[VENDOR],
)
def test_a_column_whose_values_are_not_of_its_fields_type(scratch, base, declared, stored):
    model = scratch.create(scratch.model("Odd", value=typed(base, declared)))
    outside(f"INSERT INTO scratch_odd (value) VALUES ({stored})")
    assert_left_out(scratch.mirror(model, indexes=[SortedIndex("value")]), "value", value__isnull=False)


class Shouting(models.CharField):
    def select_format(self, compiler, sql, params):
        return f"UPPER({sql})", params


class UpperCol(Col):
    def as_sql(self, compiler, connection):
        sql, params = super().as_sql(compiler, connection)
        return f"UPPER({sql})", params


class Decoded(models.CharField):
    def get_col(self, alias, output_field=None):
        return UpperCol(alias, self, output_field)


@pytest.mark.parametrize(("field", "asked"), [(Shouting, "quiet"), (Decoded, "QUIET")])
def test_a_field_with_sql_of_its_own(scratch, field, asked):
    model = scratch.create(scratch.model("Word", text=field(max_length=10)))
    model.objects.create(text="quiet")
    words = scratch.mirror(model, indexes=[SortedIndex("text")])
    assert list(words.redis_filter(text=asked).values_list("text")) == [("QUIET",)]
    assert mirror_of(model).layout.uncopied == [model._meta.get_field("text")]
    assert same(words.values_list("pk"))


class Lowered(models.CharField):
    def get_placeholder(self, value, compiler, connection):
        return "LOWER(%s)"

    def get_placeholder_sql(self, value, compiler, connection):  # takes its place from Django 6.1
        return "LOWER(%s)", (value,)

    def cast_db_type(self, connection):
        return "char(1)"


@pytest.mark.parametrize(("field", "why"), [(Shouting, "as SQL gives them"), (Lowered, "SQL of its own")])
def test_a_primary_key_with_sql_of_its_own(scratch, field, why):
    model = scratch.create(scratch.model("Word", text=field(max_length=10, primary_key=True)))
    with pytest.raises(CommandError, match=why):
        scratch.mirror(model)


def test_a_field_that_changes_what_is_written_or_cast(scratch):
    words = scratch.mirror(scratch.create(scratch.model("Word", text=Lowered(max_length=10, unique=True))))
    words.create(text="LOUD")
    assert [each.text for each in same(words.all())] == ["loud"]
    words.filter(text="loud").update(text="OTHER")
    assert [each.text for each in same(words.all())] == ["other"]
    cast = Cast("text", Lowered(max_length=10))
    assert list(words.redis_filter().values_list(cast)) == list(QuerySet(words.model).values_list(cast))


def virtual(expression, output):
    return models.GeneratedField(expression=expression, output_field=output, db_persist=False)


@pytest.fixture
def offer(scratch):
    if not getattr(connection, "mysql_is_mariadb", False):
        pytest.skip("only MariaDB lets a column use the clock")
    model = scratch.model(
        "Offer",
        name=models.CharField(max_length=10, default="Sale"),
        ends=models.DateTimeField(),
        running=virtual(Q(ends__gt=Now()), models.BooleanField()),
        over=virtual(~F("running"), models.BooleanField()),
        slug=virtual(Concat(Lower("name"), models.Value("now() @")), models.CharField(max_length=20)),
        size=virtual(Length("name") * 1.5, models.FloatField()),
    )
    scratch.create(model).objects.create(ends=datetime.now(UTC) + timedelta(hours=1))
    yield model
    set_the_clock("DEFAULT")


def set_the_clock(moment):
    with connection.cursor() as cursor:
        cursor.cursor.execute(f"SET timestamp = {moment}")


@pytest.mark.only("mysql")
def test_a_virtual_column_that_follows_the_clock(scratch, offer):
    offers = scratch.mirror(offer, indexes=[SortedIndex("running")])
    set_the_clock("unix_timestamp() + 7200")
    assert_left_out(offers, "running", running=False)
    assert_left_out(offers, "over", over=True)
    assert same(offers.values_list("slug", "size")) == [("salenow() @", 6.0)]


@pytest.mark.only("mysql")
def test_a_condition_that_follows_the_clock(scratch, offer):
    with pytest.raises(CommandError, match="can change with no write"):
        scratch.mirror(offer, condition=Q(running=True))


@pytest.mark.only("mysql")
def test_no_answer_is_remembered_that_reads_such_a_column(scratch, offer):
    scratch.mirror(offer)
    reads = [
        lambda: list(QuerySet(offer).values_list("running")),
        lambda: QuerySet(offer).filter(over=True).count(),
    ]
    for moment in ("DEFAULT", "unix_timestamp() + 7200"):
        set_the_clock(moment)
        assert set().union(*map(in_scope, reads)) <= {"unsupported", "no-index"}
