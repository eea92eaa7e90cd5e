"""With VERIFY, a share of the served reads is compared, and new shapes go first."""

from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction

from django_redis_index import NotServed, _process, conf, read_scope
from django_redis_index.query import references
from django_redis_index.query.verifying import sampling
from django_redis_index.sync import tally
from tests.apps.press.models import Book
from tests.apps.store.models import Category, Product
from tests.support import build, child, make_products, redis_client
from tests.support.admin_site import spoil
from tests.support.press import in_scope
from tests.support.verifying import evidence

RARELY = pytest.mark.redis_index(VERIFY=1e-12)


def book(pk=1):
    return Book.objects.get(pk=pk)


def test_nothing_is_compared_unless_it_is_set(press, outcomes):
    in_scope(book)
    with redis_client() as client:
        assert (outcomes, list(client.scan_iter("*verify*"))) == ([], [])


@pytest.mark.parametrize("share", [-0.1, 1.5, "0.1", True, float("nan")])
@pytest.mark.only("sqlite")
def test_a_bad_share_is_named(configure, share):
    configure(VERIFY=share)
    with pytest.raises(ImproperlyConfigured, match=r"'VERIFY'.* must be a share from 0 to 1"):
        conf.settings()


@RARELY
def test_each_shape_is_compared_once_per_source_by_all_processes_together(press, outcomes):
    for pk in (1, 2, 1, 2):
        in_scope(lambda pk=pk: book(pk))
    in_scope(Book.objects.count)
    assert outcomes == [("indexes", "same"), ("memory", "same"), ("indexes", "same")]
    _process.reset()
    in_scope(book), in_scope(book), in_scope(Book.objects.only("title").first)
    assert len(outcomes) == 4


@pytest.mark.redis_index(VERIFY=0.2)
def test_new_shapes_take_their_comparisons_out_of_the_share(press, outcomes, monkeypatch):
    draws = iter([False] * 2 + [True] * 3)
    monkeypatch.setattr(sampling, "is_drawn", lambda: next(draws))
    counts = []
    for _ in range(5):
        in_scope(book), counts.append(len(outcomes))
    assert counts == [1, 2, 2, 2, 3]


@RARELY
def test_a_flood_of_new_shapes_is_not_all_compared(press, outcomes, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ADVANCE", 2)
    for name in ("title", "pages", "price", "listed"):
        in_scope(Book.objects.values(name).first)
    assert len(outcomes) == 2


@pytest.mark.redis_index(VERIFY=0.1)
def test_the_share_of_the_reads_is_compared(press, outcomes):
    sampling._random().seed(1)
    with read_scope():
        for _ in range(1000):
            book()
    assert 70 <= len(outcomes) == evidence()["compared_reads"] <= 130


@pytest.mark.redis_index(VERIFY=1)
def test_our_answer_is_served_if_sql_fails(press, monkeypatch, outcomes):
    usual = references.fetch
    monkeypatch.setattr(
        references, "fetch", lambda using, sql, *rest, **named: usual(using, "no", (), **named)
    )
    assert in_scope(book) == {"indexes"}
    if connection.vendor != "sqlite":
        with transaction.atomic():
            assert in_scope(book) == {"memory"}  # and the transaction goes on
    assert outcomes == []


@pytest.mark.redis_index(VERIFY=1)
def test_or_if_a_wrapper_forbids_queries(press, monkeypatch):
    monkeypatch.setattr(references, "fetch", Mock(side_effect=PermissionError))
    assert in_scope(book) == {"indexes"}


@pytest.mark.redis_index(VERIFY=1)
def test_a_read_that_was_compared_has_saved_no_statement(press):
    in_scope(book), tally.counters.clear()
    for _ in range(5):
        in_scope(book)
    found = evidence()
    assert (found["served_share"], found["compared_reads"], found["saved_statements"]) == (1, 5, 0)


@pytest.fixture
def spoiled(configure, long_lease):
    configure(VERIFY=1)
    product = make_products(3)[1]
    build(Product, Category)
    spoil(product, "Product 1", "wrong")


def test_an_async_read_is_compared(spoiled, outcomes):
    assert async_to_sync(Product.objects.redis_filter().aredis_get)(sku="A-0").name == "Product 0"
    assert (
        async_to_sync(Product.objects.redis_filter().select_related("category").afirst)().name == "Product 0"
    )
    assert async_to_sync(Product.objects.redis_filter().aredis_get)(sku="A-1").name == "Product 1"
    assert [outcome for _, outcome in outcomes] == ["same", "same", "differs"]


def test_a_required_read_that_differs_raises(spoiled):
    for _ in range(2):
        with pytest.raises(NotServed, match="has differed") as raised:
            Product.objects.redis_required().get(sku="A-1")
        assert raised.value.code == "differed"


def test_another_process_knows_the_shape_by_the_same_name(spoiled, configure, alarms):
    code = """
        from django_redis_index import read_scope
        from tests.apps.store.models import Product
        with read_scope():
            print(Product.objects.only("name", "sku", "color").get(sku="A-1").name)
    """
    assert child(code) == "Product 1"
    configure(VERIFY=0)
    assert in_scope(lambda: Product.objects.only("color", "sku", "name").get(sku="A-2")) == {"differed"}
    assert not alarms
