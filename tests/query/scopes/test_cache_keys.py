"""Two queries that differ in anything never share an answer, in this process or in Redis."""

import sqlite3
from datetime import UTC, date, datetime, time, timedelta
from ipaddress import IPv4Interface, ip_address
from json import JSONEncoder

import pytest
from django.db import connection, models
from django.db.models import Exists, OuterRef, QuerySet, Value
from django.utils import timezone
from django.utils.safestring import SafeString
from psycopg.dbapi20 import Binary
from psycopg.types.json import Json, Jsonb
from psycopg.types.range import Range

from django_redis_index.query.cache_keys import exact_text
from tests.apps.press.models import Book
from tests.apps.store.models import Product
from tests.support import build
from tests.support.press import elsewhere, in_scope

pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.small_tables]
books = Book.objects.order_by("pk")
#: The same rows, by a lookup that no index serves.
searched = books.filter(title__regex="book")
RANGE = "isempty", "lower", "upper", "lower_inc", "upper_inc"
SECOND_BOOK = datetime(2024, 1, 3, 23, tzinfo=UTC)


def each_has_its_own_answer(reads, first_source):
    """Every read gives what SQL does, from `first_source` at first and then from each cache."""
    for source in (first_source, "memory"):
        assert [in_scope(each) for each in reads] == [{source}] * len(reads)
    if first_source != "indexes":
        assert [elsewhere(each) for each in reads] == [{"remembered"}] * len(reads)


def rows_of(queryset):
    return lambda: list(queryset.all())


from_each_source = pytest.mark.parametrize(
    ("rows", "first_source"), [(books, "indexes"), (searched, "unsupported")], ids=["indexes", "sql"]
)


@from_each_source
def test_each_page_of_a_list(rows, first_source):
    slices = [rows[:5], rows[:6], rows[5:10], rows[6:10], rows[5:11], rows[5:], rows[6:], rows]
    each_has_its_own_answer([rows_of(each) for each in slices], first_source)


@from_each_source
def test_each_datetime(rows, first_source):
    steps = [timedelta(0), timedelta(microseconds=1), timedelta(hours=-1), timedelta(days=3)]
    moments = [SECOND_BOOK + step for step in steps]
    each_has_its_own_answer([rows_of(rows.filter(published__gte=each)) for each in moments], first_source)


@from_each_source
@pytest.mark.parametrize("lookup", [{"published__date": date(2024, 1, 4)}, {"published__year": 2023}])
def test_each_time_zone(rows, first_source, lookup):
    if "published__date" in lookup and not connection.features.has_zoneinfo_database:
        pytest.skip("The database has no time zones")
    Book.objects.filter(pk=1).update(published=datetime(2023, 12, 31, 23, tzinfo=UTC))
    reads = [timezone.override(zone)(rows_of(rows.filter(**lookup))) for zone in ("UTC", "Asia/Tokyo")]
    assert reads[0]() != reads[1]()
    each_has_its_own_answer(reads, first_source)


@from_each_source
def test_each_list_and_each_kind_of_text(rows, first_source):
    lookups = [
        *({"pages__in": each} for each in ([100, 200], [200, 300], [100200], [10, 200])),
        *({"pages__range": each} for each in ((100, 200), (100, 300))),
        *({"title__in": each} for each in (["book 1", "book 2"], ["book 1','book 2"])),
        *({"title": each} for each in (SafeString("book 1"), SafeString("book 2"), "book 3")),
    ]
    each_has_its_own_answer([rows_of(rows.filter(**each)) for each in lookups], first_source)


def selecting(value):
    """The driver gets this very value, and the database gives back what it has made of it."""
    return rows_of(books.filter(pk=1).values_list(Value(value, models.Field())))


@pytest.mark.only("sqlite")
def test_each_type_that_the_driver_adapts_in_its_own_way(monkeypatch):
    samples, values = {int: (1,), str: ("1",), list: ([1],), time: (1,)}, []
    for base, arguments in samples.items():
        for module, name in (("billing", "Code"), ("billing", "Key"), ("shipping", "Code")):
            kind, adapted = type(name, (base,), {"__module__": module}), f"{module} {name} {base.__name__}"
            monkeypatch.setitem(sqlite3.adapters, (kind, sqlite3.PrepareProtocol), lambda _, own=adapted: own)
            values.append(kind(*arguments))
    each_has_its_own_answer([selecting(each) for each in values], "unsupported")


@pytest.mark.only("sqlite")
def test_a_value_counts_and_not_how_it_prints(monkeypatch):
    class Number(int):
        def __repr__(self):
            return "hidden"

    class Unknown:
        def __init__(self, content):
            self.content = content

        def __repr__(self):
            return "hidden"

    monkeypatch.setitem(sqlite3.adapters, (Unknown, sqlite3.PrepareProtocol), lambda each: each.content)
    each_has_its_own_answer([selecting(Number(each)) for each in (1, 2)], "unsupported")
    assert [in_scope(selecting(Unknown(each))) for each in (1, 2, 1)] == [{"unsupported"}] * 3


def test_each_value_that_only_other_drivers_take():
    values = [
        *(kind(text) for kind in (bytearray, memoryview, Binary) for text in (b"a", b"b")),
        *(kind(text) for kind in (ip_address, IPv4Interface) for text in ("192.0.2.1", "192.0.2.2")),
        *(kind(content) for kind in (Json, Jsonb) for content in (1, 2)),
        *(Range(1, 2), Range(1, 3), Range(0, 2), Range(1, 2, "[]"), Range(1, 2, "()"), Range(empty=True)),
        *({"a": 1}, {"a": 2}, {"b": 1}),
    ]
    assert len({exact_text([each]) for each in values}) == len(values)
    with pytest.raises(TypeError, match="OwnRange"):
        exact_text([type("OwnRange", (), dict.fromkeys(RANGE))()])


def test_raw_and_a_queryset_with_the_same_sql():
    rows = books.filter(title__regex="book")
    sql, params = rows.query.sql_with_params()
    each_has_its_own_answer([rows_of(rows), lambda: list(Book.objects.raw(sql, params))], "unsupported")


def test_a_number_with_more_digits_than_python_writes_out():
    for pages in (100, 200):
        assert in_scope(rows_of(books.filter(pk__lt=10**5000, pages=pages))) <= {"indexes", "unsupported"}


@pytest.mark.only("postgresql")
def test_each_json_value_as_its_encoder_writes_it():
    class Shifting(JSONEncoder):
        def encode(self, value):
            return super().encode({"tags": [value["tags"][0] + 5]})

    fields = [models.JSONField(), models.JSONField(encoder=Shifting)]
    values = [Value({"tags": [at]}, field) for field in fields for at in (1, 2)]
    each_has_its_own_answer([rows_of(books.filter(details=each)) for each in values], "unsupported")


@pytest.mark.parametrize(
    ("lookup", "first_source"), [({"stock": 0}, "indexes"), ({"sku__regex": "."}, "unsupported")]
)
def test_each_database(lookup, first_source):
    aliases = ("default", "other")
    for using in aliases:
        Product.objects.using(using).create(sku=using)
        build(Product, using=using)
    reads = [rows_of(Product.objects.using(each).filter(**lookup)) for each in aliases]
    each_has_its_own_answer(reads, first_source)


def test_each_tenant_of_a_field_that_changes_its_values_wherever_it_is_compared(scratch):
    class Keyed(models.CharField):
        def get_db_prep_value(self, value, connection, prepared=False):
            return value if ":" in value else f"{tenant}:{value}"

    class Shifted(models.ForeignKey):
        def get_db_prep_value(self, value, connection, prepared=False):
            return value + (tenant == "south")

    tenant = "north"
    member = scratch.model("Member", name=Keyed(max_length=20, unique=True), team=models.IntegerField())
    team = scratch.model(
        "Team",
        captain=models.ForeignKey(member, models.CASCADE, to_field="name", related_name="+"),
        rival=Shifted("self", models.CASCADE),
    )
    scratch.create(member, team)
    for pk, name in enumerate(("north:ann", "south:ann"), 1):
        team.objects.create(pk=pk, rival_id=pk, captain=member.objects.create(name=name, team=pk))
    scratch.mirror(member), scratch.mirror(team)
    teams, anns = QuerySet(team).order_by("pk"), QuerySet(member).filter(name="ann")
    has_ann = Exists(anns.filter(team=OuterRef("pk")))
    for rows in (
        teams.filter(captain="ann"),
        teams.filter(rival=1),
        teams.filter(has_ann),
        teams.filter(pk__in=anns.values("team")),
        teams.annotate(has_ann=has_ann),
        teams.values_list("pk", has_ann),
    ):
        for tenant in ("north", "south"):  # noqa: B007
            assert in_scope(rows_of(rows)) == {"indexes"}
