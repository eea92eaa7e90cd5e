"""Two queries that differ in anything never share an answer, in this process or in Redis."""

from datetime import UTC, date, datetime, timedelta

import pytest
from django.db import connection
from django.utils import timezone

from tests.apps.press.models import Book
from tests.support.press import elsewhere, in_scope

pytestmark = [pytest.mark.usefixtures("press"), pytest.mark.small_tables]
books = Book.objects.order_by("pk")
#: The same rows, by a lookup that no index serves.
searched = books.filter(title__regex="book")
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
