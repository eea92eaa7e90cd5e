"""django-money binds methods to each queryset, and wraps the manager that a model has when it is defined."""

import pytest
from djmoney.money import Money

from tests.packages.catalog.models import Invoice
from tests.support import build, child, child_environment


@pytest.fixture(autouse=True)
def invoices():
    for owner, total in ((1, Money(5, "EUR")), (2, Money(5, "USD"))):
        Invoice.objects.create(pk=owner, owner=owner, total=total)
    build(Invoice)


def owners(queryset):
    return [each.owner for each in queryset]


def test_update_keeps_to_the_filter():
    assert Invoice.objects.redis_filter(owner=2).update(paid=True) == 1
    assert owners(Invoice.objects.filter(paid=True)) == [2]


def test_delete_keeps_to_the_filter():
    Invoice.objects.redis_filter(owner=2).filter(paid=False).delete()
    assert owners(Invoice.objects.all()) == [1]


@pytest.mark.parametrize("enabled", [True, False])
def test_reads_keep_to_the_filter(configure, enabled):
    configure(ENABLED=enabled)
    second = Invoice.objects.redis_filter(owner=2)
    assert owners(second.order_by("pk")) == owners([second.first()]) == owners([second.get()]) == [2]


@pytest.mark.parametrize("money_first", ["", "1"])
def test_a_filter_by_money_minds_the_currency_in_either_order_of_imports(money_first):
    output = child(
        """
        from djmoney.money import Money
        from tests.packages.catalog.models import Invoice
        rows, five = Invoice.objects, Money(5, "EUR")
        print([each.total == five for each in rows.filter(total=five)])
        print([each.total == five for each in rows.redis_filter(total=five).redis_required()])
        print(rows.redis_get(total=five).owner, rows.redis_filter(owner=2).update(paid=True))
        """,
        env=child_environment() | {"MONEY_FIRST": money_first},
    )
    assert output.splitlines() == ["[True]", "[True]", "1 1"]
