"""Odd queries get Django's own answer or exception, whoever serves them."""

import asyncio

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import FieldError
from django.db import connection
from django.db.models import Count, Func, Max, Min, Q, QuerySet
from django.test.utils import CaptureQueriesContext

from django_redis_index.query.execution import steps
from django_redis_index.sync import mirror
from tests.apps.store.models import Product
from tests.support import build, make_products


@pytest.fixture(autouse=True)
def products(long_lease):
    made = make_products(60)
    build(Product)
    return made


def test_an_order_that_splits_groups_is_counted():
    def count(rows):
        return rows.values("color").annotate(n=Count("pk")).order_by("price")[:50].count()

    assert count(Product.objects.redis_filter()) == count(QuerySet(Product)) > 5


def test_a_generator_in_an_async_lookup_that_falls_back(reads):
    names = (name for name in ["Product 7"])
    assert async_to_sync(Product.objects.redis_filter().aget)(Q(Q(name__in=names))).sku == "A-7"
    assert reads == ["no-index"]


def test_an_aggregate_that_hides_a_column():
    with pytest.raises(FieldError, match="is an aggregate"):
        Product.objects.redis_filter().aggregate(price=Min("price"), hi=Max("price"))


@pytest.mark.parametrize(
    "query",
    [
        lambda rows: rows.annotate(n=Func("pk", function="COUNT")).values("n"),
        lambda rows: rows.filter(stock=3)[:20],
    ],
)
def test_a_query_with_no_order_that_redis_never_serves_keeps_its_sql(query):
    with CaptureQueriesContext(connection) as statements:
        assert list(query(Product.objects.redis_filter())) == list(query(QuerySet(Product)))
    assert statements[0]["sql"] == statements[1]["sql"]


def test_what_django_answers_by_itself_needs_no_database(django_db_blocker):
    mirror.invalidate()
    with django_db_blocker.block():
        assert (
            list(Product.objects.redis_filter().none()) == list(Product.objects.redis_filter(pk__in=[])) == []
        )
        assert Product.objects.redis_filter().none().count() == 0
        with pytest.raises(FieldError, match="Invalid field name"):
            list(Product.objects.redis_filter().select_related("nothing"))


def test_a_sync_read_on_an_event_loop_works_and_warns_once(caplog):
    async def view():
        return [Product.objects.redis_filter().count() for _ in range(2)]

    Product.objects.redis_required().count()
    steps._warn_of_blocking.cache_clear()
    assert asyncio.run(view()) == [60, 60]
    assert caplog.text.count("A synchronous read ran on an event loop") == 1
