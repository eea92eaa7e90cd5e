"""SQLite keeps every digit of a whole number, and whether Django then rounds it depends on its version."""

from decimal import Decimal

import pytest
from django.db.models import DecimalField, Max, Min, QuerySet

from django_redis_index import SortedIndex
from tests.support.judge import facts
from tests.support.press import in_scope

pytestmark = pytest.mark.small_tables


@pytest.mark.parametrize(
    "read",
    [
        lambda rows: list(rows.order_by("amount")),
        lambda rows: list(rows.filter(amount__gt=10**15).order_by("pk").values_list("amount")),
        lambda rows: rows.aggregate(Min("amount"), Max("amount")),
    ],
    ids=["instances", "values", "extremes"],
)
def test_a_decimal_of_more_than_15_digits_is_loaded_as_django_does(scratch, read):
    ledger = scratch.create(scratch.model("Ledger", amount=DecimalField(max_digits=22, decimal_places=2)))
    amounts = ("9999999999999999", "1234567890123456789", "-1234567890123456789", "12345678901234.56", "0.1")
    ledger.objects.bulk_create(ledger(amount=Decimal(each)) for each in amounts)
    manager = scratch.mirror(ledger, indexes=[SortedIndex("amount")])
    assert facts(read(manager.redis_required())) == facts(read(QuerySet(ledger)))
    assert in_scope(lambda: read(QuerySet(ledger))) == {"indexes"}
