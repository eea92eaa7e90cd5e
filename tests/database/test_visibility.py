"""No source answers a connection that would see something else than the mirrors hold, in any table."""

import unittest

import pytest
from asgiref.sync import async_to_sync
from django.db import OperationalError, connection, models, transaction
from django.db.backends.signals import connection_created
from django.db.models import Max, QuerySet
from django.db.transaction import TransactionManagementError
from django.test import TestCase

from django_redis_index import NotServed, RedisIndexQuerySet, SortedIndex, read_scope
from tests.apps.boards.models import Post
from tests.apps.press.models import Book, Publisher
from tests.apps.store.models import Category, Product, Seller
from tests.support import VENDOR, build, make_products
from tests.support.aliases import alias, run
from tests.support.press import elsewhere, in_scope, listening
from tests.support.staging import declared

pytestmark = pytest.mark.small_tables
SNAPSHOTS = {
    "sqlite": {"transaction_mode": None},
    "postgresql": {"isolation_level": 3},
    "mysql": {"isolation_level": "repeatable read"},
}[VENDOR]


def replica(options=None, **changes):
    return alias("replica", options, TEST={"MIRROR": "default"}, **changes)


def asked(read, using="default", model=Book):
    """Who answers `read` as a `redis_filter()`. The answer must be plain Django's."""
    with listening() as sources:
        assert read(RedisIndexQuerySet(model, using=using).redis_filter()) == read(
            QuerySet(model, using=using)
        )
    return sources


def title(books):
    return books.get(pk=1).title


def rank(books):
    return books.select_related("publisher").get(pk=1).publisher.rank


def test_a_replicas_transaction_that_reads_from_a_snapshot(press):
    with replica(SNAPSHOTS):
        assert asked(title, "replica") == ["indexes"]
        with transaction.atomic("replica"):
            Book.objects.using("replica").get(pk=1)
            Book.objects.filter(pk=1).update(title="later")
            assert asked(title, "replica") == ["transaction"]
            assert "snapshot" in RedisIndexQuerySet(Book, using="replica").redis_filter().redis_explain()
            with pytest.raises(NotServed) as refusal:
                RedisIndexQuerySet(Book, using="replica").redis_required().count()
    assert refusal.value.hint == (
        'Set OPTIONS["transaction_mode"] to "IMMEDIATE".' if VENDOR == "sqlite" else ""
    )


def test_a_replicas_transaction_that_has_written(press):
    with replica(), transaction.atomic("replica"):
        assert asked(title, "replica") == ["indexes"]
        Book.objects.using("replica").filter(pk=1).update(title="uncommitted")
        assert asked(title, "replica") == ["transaction"]


def test_a_ranking_over_a_replica_whose_transaction_has_written():
    build(Post), build(Post, using="other")
    with replica(), transaction.atomic("replica"):
        Post.objects.using("replica").create(author=1)
        assert Post.objects.redis_top("author", using=["other", "replica"]) == [(1, 1)]


@pytest.mark.only("sqlite")
def test_a_replica_that_lacks_one_of_the_tables(press, tmp_path):
    reads = [rank, lambda books: books.filter(publisher__name__regex="1").count()]
    with replica():
        for read in reads:
            in_scope(lambda read=read: read(Book.objects))
            assert elsewhere(lambda read=read: read(Book.objects.using("replica"))) <= {
                "indexes",
                "remembered",
            }
    run(connection, "VACUUM INTO %s", [str(tmp_path / "copy")])
    with replica(NAME=str(tmp_path / "copy")) as copy:
        copy.cursor().cursor.execute("ALTER TABLE press_publisher RENAME TO gone")
        assert asked(title, "replica") == ["indexes"]
        for read in reads:
            with read_scope(), pytest.raises(OperationalError, match="no such table"):
                read(RedisIndexQuerySet(Book, using="replica").redis_filter())


@pytest.mark.only("sqlite")
def test_a_replica_that_lacks_a_table_of_a_plan_that_is_made_anew(long_lease, tmp_path):
    def read(using):
        products = RedisIndexQuerySet(Product, using=using).redis_filter()
        return list(products.select_related("category", "seller").order_by("pk"))

    make_products(3)
    build(Product, Category, Seller)
    assert read("default")
    run(connection, "VACUUM INTO %s", [str(tmp_path / "copy")])
    with replica(NAME=str(tmp_path / "copy")) as copy, declared(Category, indexes=[SortedIndex("-name")]):
        copy.cursor().cursor.execute("ALTER TABLE store_seller RENAME TO gone")
        build(Category)
        with pytest.raises(OperationalError, match="no such table"):
            read("replica")


def test_a_transaction_that_has_written_a_joined_table(press):
    with transaction.atomic():
        assert asked(rank) == ["indexes"]
        Publisher.objects.update(rank=77)
        assert (asked(title), asked(rank)) == (["indexes"], ["transaction"])


def test_a_joined_table_whose_mirror_has_been_replaced(long_lease):
    def names(products):
        return [each.category.name for each in products.select_related("category").order_by("pk")]

    make_products(3)
    build(Product, Category)
    assert asked(names, model=Product) == ["indexes"]
    with declared(Category, indexes=[SortedIndex("-name")]):
        build(Category)
        Category.objects.filter(pk=Product.objects.first().category_id).update(name="renamed")
        assert asked(names, model=Product) == ["indexes"]


@pytest.mark.parametrize("using", ["default", "replica"])
def test_a_transaction_that_has_failed(press, using):
    with replica(), transaction.atomic(using):
        transaction.set_rollback(True, using)
        with pytest.raises(TransactionManagementError):
            title(RedisIndexQuerySet(Book, using=using).redis_filter())


def test_a_test_case(press):
    class Case(TestCase):
        def runTest(self):
            found.extend(asked(title))

    found, result = [], unittest.TestResult()
    unittest.TestSuite([Case()]).run(result)
    assert (found, result.errors, result.failures) == (["transaction"], [], [])


def test_a_package_that_is_switched_off(press, configure):
    configure(ENABLED=False)
    assert asked(title) == asked(lambda books: books.filter(pk=1).count()) == ["disabled"]


def test_an_event_loop_asks_the_thread_whose_connection_may_be_another(press):
    def shadow(connection, **kwargs):
        if connection.alias == "default" and opening:
            run(connection, "CREATE TEMPORARY TABLE press_book (id integer)")

    async def count():
        return await RedisIndexQuerySet(Book).redis_filter().acount()

    opening = False
    assert async_to_sync(count)() == 20
    connection_created.connect(shadow)
    try:
        opening = True
        connection.close()
        assert async_to_sync(count)() == Book.objects.count() == 0
    finally:
        connection_created.disconnect(shadow)
        connection.close()


def test_a_converter_is_given_the_connection_that_django_would_read_from(scratch, long_lease):
    class Placed(models.IntegerField):
        def from_db_value(self, value, expression, connection):
            return value, connection.alias

    model = scratch.create(scratch.model("Box", size=Placed()))
    model.objects.create(size=1)
    scratch.mirror(model, indexes=[SortedIndex("size")])
    with replica():
        for read in (lambda boxes: boxes.get().size, lambda boxes: boxes.aggregate(Max("size"))):
            assert asked(read, "replica", model) == ["indexes"]
            assert in_scope(lambda read=read: read(QuerySet(model, using="replica"))) == {"indexes"}


@pytest.mark.only("postgresql")
def test_a_role_under_row_level_security_while_another_keeps_the_lease(press, scratch):
    scratch.sql("CREATE ROLE reader", "DROP OWNED BY reader; DROP ROLE reader")
    scratch.sql("GRANT ALL ON ALL TABLES IN SCHEMA public TO reader")
    scratch.sql("CREATE POLICY few ON press_book TO reader USING (id < 3)", "DROP POLICY few ON press_book")
    assert asked(lambda books: books.count()) == ["indexes"]
    security = "ALTER TABLE press_book {} ROW LEVEL SECURITY"
    scratch.sql(security.format("ENABLE"), security.format("DISABLE"))
    run(connection, "SET ROLE reader")
    try:
        assert asked(lambda books: books.count()) == ["database"]
    finally:
        connection.close()
