"""Every built-in field keeps its value and type, and compares and sorts as the database does."""

from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import pairwise
from uuid import UUID

import pytest
from django.db import models
from django.db.models import Count, Max, Min, QuerySet, Sum
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from django_redis_index import Leaderboard, NotServed, SetIndex, SortedIndex, check_drift
from django_redis_index.columns import ordering
from tests.apps.kinds.models import Grouped, Value
from tests.support import VENDOR, build, expire_lease, outside
from tests.support.judge import Rows, same

TEXTS = [
    "",
    " ",
    "0",
    "007",
    "a",
    "a ",
    "A",
    "a:b",
    "{a}",
    "*",
    "\x01",
    "\x02\x03",
    '"\\',
    "null",
    "é",
    "日本",
    "😀",
    "'); return 1 --",
]
VALUES = {
    "integer": [0, -1, 9, 10, 2**53, 2**53 + 1, 10**14 + 1, 2**63 - 1, -(2**63)],
    "positive": [0, 2**31 - 1],
    "small": [-32768, 0, 32766],
    "boolean": [False, True],
    "real": [
        0.0,
        0.1,
        -0.1,
        1e308,
        5e-324,
        2.0**53,
        *([] if VENDOR == "mysql" else [float("inf"), float("-inf")]),
    ],
    "decimal": [
        Decimal(each) for each in ("0", "9", "10", "-9", "-10", "1e-10", "12345678901234567890.0123456789")
    ],
    "char": TEXTS,
    "text": ["line\nbreak", "x" * 900],
    "slug": ["a-b"],
    "url": ["https://example.com/?a=b"],
    "file": ["", "folder/name.txt"],
    "path": ["/srv/file"],
    "suit": [Value.Suit.HEARTS],
    "date": [date(1000, 1, 1), date(2024, 2, 29), date(9999, 12, 31)],
    "time": [time(0), time(0, 0, 0, 1), time(23, 59, 59, 999999)],
    "datetime": [
        datetime(1900, 1, 1, tzinfo=UTC),
        datetime(2024, 6, 1, 12, 0, 0, 1, tzinfo=UTC),
        datetime(2024, 6, 1, 13, 0, 0, 123456, tzinfo=timezone(timedelta(hours=5, minutes=45))),
    ],
    "duration": [timedelta(0), timedelta(microseconds=-1), timedelta(days=40_000, microseconds=1)],
    "uuid": [UUID(int=1, version=4), UUID(int=2**127, version=4)],
    "binary": [b"", b"\x00", b"\x00\x01\xff", b"text"],
    "json": [{}, [], {"b": [1, 2.5, None], "a": 2**60}, "text", "", 0, 1.5, True],
    "address": ["10.0.0.1", "9.0.0.1", "::1", "::ffff:10.0.0.1"],
    "custom": ["ab", "ba"],
}
UNORDERED = ("binary", "json", *{"postgresql": ["address"], "mysql": ["uuid"]}.get(VENDOR, []))


@pytest.mark.parametrize("name", VALUES)
def test_values_survive_and_compare(name):
    values = VALUES[name]
    Value.objects.bulk_create(Value(**{name: value}) for value in [*values[::2], None])
    build(Value)
    for value in values[1::2]:
        Value.objects.create(**{name: value})
    served = Rows(Value).filter
    assert len(same(served())) == len(same(served().values_list(name))) == len(values) + 1
    values = [each for each in values if each not in (float("inf"), float("-inf"))]  # left to SQL in lookups
    if name != "json":
        assert len(same(served(**{name: None}))) == (name != "file")  # which stores None as ""
        for value in values:
            assert same(served(**{name: value})), value
    if name not in UNORDERED:
        assert same(served().order_by(f"-{name}")[:50])
        for value in values:
            assert same(served(**{f"{name}__gte": value}).order_by(name))
            same(served(**{f"{name}__lt": value}))


def test_a_generated_field_holds_what_the_database_computed():
    build(Value)
    Value.objects.create(small=4)
    assert same(Rows(Value).filter(doubled=5))


def test_an_all_digit_text_pk_stays_text():
    build(Grouped)
    for pk in ("7", "007", "7.0"):
        Grouped.objects.create(pk=pk, rest=0)
    assert [each.pk for each in same(Rows(Grouped).filter(pk=7))] == ["7"]
    assert [each.pk for each in same(Rows(Grouped).filter().order_by("pk"))] == ["007", "7", "7.0"]


def test_without_time_zones(settings):
    settings.USE_TZ = False
    build(Value)
    moment = datetime(2024, 3, 1, 12, 0, 0, 5)
    Value.objects.create(datetime=moment)
    assert [each.datetime for each in same(Rows(Value).filter(datetime__gte=moment))] == [moment]


@pytest.mark.only("postgresql")
def test_not_a_number_sorts_as_postgresql_sorts_it():
    Value.objects.bulk_create(Value(real=each) for each in (float("nan"), float("inf"), -0.0, None))
    build(Value)
    assert len(same(Rows(Value).filter(real__gte=0.0).order_by("real"))) == 3


@pytest.mark.only("sqlite")
def test_a_value_of_the_wrong_type_is_never_served(configure):
    configure(MAX_LAG=0.001)
    row = Value.objects.create(integer=1)
    build(Value)
    outside("UPDATE kinds_value SET integer = 'many'")
    configure(MAX_LAG=0.001)
    with pytest.raises(NotServed, match=r"kinds\.Value\.integer holds a value that does not fit"):
        Value.objects.redis_required().get(pk=row.pk)
    assert Value.objects.redis_get(pk=row.pk).integer == "many"


@pytest.mark.parametrize(
    ("key", "values"),
    [
        (ordering.integer, st.integers(-(2**64), 2**64)),
        (ordering.real, st.floats(allow_nan=False)),
        (ordering.decimal, st.decimals(allow_nan=False)),
        (ordering.text, st.text("\0\1\2\3ab\x7fé😀")),
        (ordering.binary, st.binary()),
        (ordering.instant, st.datetimes()),
        (ordering.day, st.dates()),
        (ordering.clock, st.times()),
        (ordering.duration, st.timedeltas()),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_order_keys_sort_as_their_values_and_can_be_joined(key, values):
    @seed(0)
    @settings(max_examples=30, deadline=None, database=None)
    @given(st.lists(values, min_size=2, unique=True))
    def run(drawn):
        for low, high in pairwise(map(key, sorted(drawn))):
            assert ordering.VALUES[0] <= low < ordering.after(low) <= high < ordering.VALUES[1]
            assert ordering.invert(high) + b"\xff" < ordering.invert(low)

    run()


def outcome(start, test):
    try:
        return [each.pk for each in start(**test).order_by("pk")]
    except Exception as error:
        return type(error)


def at(**offset):
    return timezone(timedelta(**offset))


EXTREMES = {
    "datetime": [
        *(datetime(2024, 1, 1, tzinfo=zone) for zone in (at(hours=16), at(hours=-23), at(seconds=57599))),
        datetime(2024, 1, 1, tzinfo=at(microseconds=1)),
        datetime.min.replace(tzinfo=at(hours=1)),
        datetime.min.replace(tzinfo=UTC),
        datetime.max.replace(tzinfo=at(hours=-1)),
    ],
    "time": [time(1, tzinfo=at(hours=16)), time(1, tzinfo=UTC)],
    "date": [date.min, date.max],
    "duration": [timedelta.min, timedelta.max, timedelta(days=99_999_999)],
    "char": ["\ud800", "a\udfff", "\0", "\uffff", "x" * 5000],
    "address": ["\ud800", "1.2.3", "1.2.3.4/8", "fe80::1%eth0"],
    "integer": [2**63, -(2**63) - 1, 10**5000],
    "real": [float("nan"), float("inf"), 1.7976931348623157e308, -5e-324],
    "decimal": [Decimal(each) for each in ("1e-50", "-1e-39", "1e59", "1e-20000", "1e200000", "0e-70")]
    + [Decimal("0." + "0" * 45 + "1" * 40), Decimal("9." + "0" * 50 + "1"), Decimal("8." + "9" * 50)],
}


@pytest.mark.parametrize("name", EXTREMES)
def test_an_extreme_value_gets_the_databases_answer_or_its_error(name):
    Value.objects.bulk_create(Value(**{name: value}) for value in VALUES[name])
    build(Value)
    for index, value in enumerate(EXTREMES[name]):
        for lookup, operand in (("exact", value), ("gt", value), ("in", [value])):
            same(Rows(Value).filter(**{name: VALUES[name][0]}))  # so that a kept plan is tried too
            test = {f"{name}__{lookup}": operand}
            found, expected = outcome(Value.objects.redis_filter, test), outcome(QuerySet(Value).filter, test)
            assert found == expected, (index, lookup)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    "indexes", [[], [SortedIndex("term"), SetIndex("term"), Leaderboard("term")]], ids=len
)
def test_intervals_with_months_and_years(scratch, long_lease, indexes):
    model = scratch.create(scratch.model("Lease", term=models.DurationField(null=True)))
    outside(
        "INSERT INTO scratch_lease (term) VALUES ('11 mons 32 days'), ('1 mon -1 day'), ('30 days'), (NULL)"
    )
    leases = scratch.mirror(model, indexes=indexes)
    reads = [
        lambda rows: list(rows.filter(term__gte=timedelta(365)).values_list("pk").order_by("pk")),
        lambda rows: rows.filter(term=timedelta(360)).count(),
        lambda rows: rows.filter(term=None).count(),
        lambda rows: list(rows.order_by("term", "pk").values_list("pk", "term")),
        lambda rows: list(rows.order_by("-term", "-pk").values_list("pk")[:2]),
        lambda rows: rows.aggregate(Max("term"), Min("term"), Count("term")),
        lambda rows: rows.aggregate(Sum("term")),
        lambda rows: list(rows.values_list("term").annotate(Count("pk")).order_by("term")),
    ]
    for change in (
        "INSERT INTO scratch_lease VALUES (9, '1 year')",
        "DELETE FROM scratch_lease WHERE id = 9",
    ):
        outside(change)
        expire_lease(model)
        assert same(leases.filter(pk=1))
        assert [read(leases.redis_filter()) for read in reads] == [read(QuerySet(model)) for read in reads]
        assert check_drift(model)[0].clean
    assert len(same(leases.order_by("term" if indexes else "pk"))) == 4
