"""A scope that has seen a commit in one table sees it in the others. Here a shop opens with its stock."""

from contextlib import ExitStack

import pytest
from django.db import transaction
from django.db.models import QuerySet

from django_redis_index import read_scope
from django_redis_index.query import versions
from django_redis_index.query.queryset import _with_redis
from django_redis_index.sync import catchup
from tests.apps.press.models import Author, Pass, Shop, Stock
from tests.support import expire_lease, outside
from tests.support.openings import catch_up, opens, opens_outside
from tests.support.press import listening
from tests.support.staging import stopped

pytestmark = pytest.mark.usefixtures("press")


@pytest.fixture(autouse=True)
def versions_are_held(monkeypatch):
    monkeypatch.setattr(versions, "HELD_SECONDS", 600)


def stock_of_the_newest(rows=QuerySet):
    shop = rows(Shop).order_by("-pk").first()
    return shop.pk, rows(Stock).filter(shop=shop).count()


def asking_redis(model):
    return _with_redis(QuerySet(model)).redis_filter()


def page(read=stock_of_the_newest, *args):
    with listening() as sources, read_scope():
        return read(*args), set(sources) - {"memory", "indexes"}


def polls(statements):
    return sum("last_batch, token, paused" in each for each in statements)


@pytest.mark.parametrize("rows", [QuerySet, asking_redis])
@pytest.mark.parametrize("atomic", [False, True])
def test_a_table_that_has_caught_up_alone_takes_the_others_along(rows, atomic):
    assert page(stock_of_the_newest, rows) == ((3, 6), set())
    opens_outside()
    catch_up(Shop)
    with ExitStack() as stack:
        if atomic:  # which cannot catch up
            stack.enter_context(transaction.atomic())
        found, refusals = page(stock_of_the_newest, rows)
    assert (found, bool(refusals)) == ((9, 2), atomic)
    assert page(stock_of_the_newest, rows) == ((9, 2), set())


def test_tables_that_one_poll_has_seen_need_no_other(statements):
    page()
    opens_outside()
    catch_up(Shop, Stock)
    statements.clear()
    assert (page(), statements) == (((9, 2), set()), [])


def test_what_is_sealed_after_the_poll_is_not_that_polls(monkeypatch):
    page()
    for pk in range(10, 120):
        outside(f"INSERT INTO press_shop (id, name) VALUES (-{pk}, 'old')")  # too many to leave unsealed
    seal = catchup.trimming.seal

    def late(mirror):
        monkeypatch.setattr(catchup.trimming, "seal", seal)
        opens_outside()
        return seal(mirror)

    monkeypatch.setattr(catchup.trimming, "seal", late)
    catch_up(Shop, Stock)
    assert page() == ((9, 2), set())


def test_a_commit_that_is_half_delivered():
    page()
    with stopped(opens, after="write"):
        assert page() == ((9, 2), set())


def test_a_commit_that_is_delivered_whole_costs_no_poll(statements):
    page()
    opens()
    statements.clear()
    assert (page(), statements) == (((9, 2), set()), [])
    catch_up(Shop)  # it finds nothing that Redis lacks
    statements.clear()
    assert (page(), statements) == (((9, 2), set()), [])


FIRST_SHOP = {
    "indexes": lambda: Shop.objects.get(pk=1),
    "sql": lambda: Shop.objects.filter(name__regex=".").get(pk=1),
    "beside a table without a mirror": lambda: Shop.objects.exclude(name__in=Pass.objects.values("pk")).get(
        pk=1
    ),
    "in a writer": lambda: Shop.objects.get_or_create(pk=1)[0],
}


@pytest.mark.parametrize("how", FIRST_SHOP)
def test_a_newer_answer_ends_the_versions_that_the_scope_holds(how):
    @transaction.atomic
    def restock():
        Shop.objects.filter(pk=1).update(name="restocked")
        Stock.objects.create(shop_id=1, book_id=20)

    def read():
        before = Stock.objects.filter(shop=1).count()
        Shop.objects.count()
        with stopped(restock, before="news"):
            pass
        return FIRST_SHOP[how]().name, Stock.objects.filter(shop=1).count() - before

    assert page(read)[0] == ("restocked", 1)


def test_a_join_during_which_a_transaction_arrives():
    @transaction.atomic
    def rename():
        Stock.objects.filter(pk=1).update(copies=77)
        Shop.objects.filter(pk=2).update(name="has 77")

    def read():
        with read_scope():
            stock = Stock.objects.select_related("shop").get(pk=1)
        found.append((stock.copies, stock.shop.name))

    found = []
    with stopped(read, after="fetch"):
        rename()
    assert found == [(77, "has 77")]


def test_a_join_beside_a_write_to_one_table_is_served():
    def read():
        found.append(page(lambda: Stock.objects.select_related("shop").get(pk=1).shop.name))

    found = []
    with stopped(read, after="fetch"):
        Shop.objects.filter(pk=2).update(name="renamed")
    assert found == [("renamed", set())]


def test_after_sql_has_answered_for_a_table_that_others_are_writing():
    def read():
        shop = Shop.objects.filter(name__regex=".").order_by("-pk").first()
        return shop.pk, Stock.objects.filter(shop=shop).count(), Author.objects.count()

    opens_outside(8, books=1)
    catch_up(Shop, Stock, Author)
    opens_outside()
    with listening() as sources, read_scope():
        assert read() == (9, 2, 8)
    assert sources == ["unsupported", "scope", "indexes"]


def test_after_sql_has_answered_for_a_table_that_is_catching_up():
    page()
    opens_outside()
    expire_lease(Shop)
    with stopped(page, after="look"):
        assert page() == ((9, 2), {"lease", "scope"})


def test_djangos_own_writes_keep_no_table_on_sql():
    page()
    Shop.objects.filter(name__contains="shop").update(name="renamed")
    Stock.objects.filter(copies=1).update(copies=2)
    assert page() == ((3, 6), set())
    read = Shop.objects.filter(name__regex=".").count, Stock.objects.count
    assert page(lambda: [each() for each in read]) == ([3, 18], {"unsupported"})
