"""An error in the package's own code costs a read its speed. The application's own exceptions pass."""

import logging
import signal
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import FieldError
from django.core.signals import request_finished
from django.db import DatabaseError, connection, connections, transaction
from django.db.models import Func, Q, QuerySet
from django.test.utils import CaptureQueriesContext

from django_redis_index import CacheGroup, NotServed, read_scope
from django_redis_index.capture import delivery, statements
from django_redis_index.query import reporting, shared_cache
from django_redis_index.query.execution import finding
from django_redis_index.signals import read_served
from django_redis_index.store import pool
from django_redis_index.store.transport import Transport
from django_redis_index.sync import tally
from tests.apps.press.models import Book, Shop
from tests.apps.store.models import Product
from tests.support import build, make_products
from tests.support.press import in_scope

pytestmark = pytest.mark.usefixtures("boundary", "long_lease")
products = Product.objects


def broken(*args, **kwargs):
    raise KeyError("a fault of ours")


def errors(caplog):
    return [each.exc_info[0] for each in caplog.records if each.levelno >= logging.ERROR]


@pytest.fixture
def store():
    make_products(5)
    build(Product)


READS = {
    "get": lambda rows: rows.get(sku="A-1"),
    "page": lambda rows: list(rows.order_by("price", "pk")[:3]),
    "compiled": lambda rows: list(rows.exclude(color="red").order_by("pk")),
    "count": lambda rows: rows.count(),
    "async": lambda rows: async_to_sync(rows.aget)(sku="A-1"),
}


@pytest.mark.parametrize("name", READS)
def test_sql_answers_and_the_error_is_logged_once(store, monkeypatch, caplog, reads, name):
    read = READS[name]
    monkeypatch.setattr(finding, "_ask", broken)
    for _ in range(2):
        assert read(products.redis_filter()) == read(QuerySet(Product))
        assert in_scope(lambda: read(QuerySet(Product))) == {"error"}
    assert (set(reads), errors(caplog)) == ({"error"}, [KeyError])
    with pytest.raises(NotServed, match="KeyError"):
        read(products.redis_required())


def test_a_ranking(store, monkeypatch, reads):
    expected = products.redis_top("color")
    monkeypatch.setattr(Transport, "run", broken)
    assert (products.redis_top("color"), reads[-1]) == (expected, "error")


def test_an_error_after_sql_has_answered(press, monkeypatch, caplog):
    monkeypatch.setattr(shared_cache, "_keep", broken)
    monkeypatch.setattr(reporting, "_count_sql", broken)
    in_scope(Book.objects.filter(details__has_key="tags").count)
    assert set(errors(caplog)) == {KeyError}


def test_an_error_after_the_response(press, monkeypatch, caplog):
    in_scope(Book.objects.count)
    monkeypatch.setattr(tally, "flush_if_due", broken)
    request_finished.send(None)
    assert errors(caplog) == [KeyError]


@pytest.mark.parametrize(("module", "name"), [(statements, "parse"), (statements.ParsedWrite, "keys")])
@pytest.mark.parametrize("atomic", [False, True])
def test_a_write_runs_once_and_is_seen(press, monkeypatch, caplog, module, name, atomic):
    def write():
        Shop.objects.create(pk=9)

    assert in_scope(Shop.objects.count) == {"indexes"}
    with monkeypatch.context() as patch:
        patch.setattr(module, name, broken)
        (transaction.atomic(write) if atomic else write)()
    assert (in_scope(Shop.objects.count), Shop.objects.count()) == ({"indexes"}, 4)
    assert errors(caplog) == [KeyError]


def test_an_error_after_the_commit(press, monkeypatch, caplog):
    assert in_scope(Shop.objects.count) == {"indexes"}
    monkeypatch.setattr(delivery, "_sync", broken)
    with transaction.atomic():
        Shop.objects.create(pk=9)
    assert (in_scope(Shop.objects.count), errors(caplog)) == ({"indexes"}, [KeyError])


def test_a_query_that_is_at_fault_raises_its_own_error_and_runs_once(press, caplog):
    in_scope(Book.objects.count)
    with read_scope():
        with pytest.raises(FieldError, match="nowhere"):
            list(Book.objects.select_related("nowhere"))
        with CaptureQueriesContext(connection) as captured, pytest.raises(DatabaseError):
            list(Book.objects.values_list(Func("pages", "pages", function="ABS")))
    assert (len(captured), errors(caplog)) == (1, [])


class TimeLimit(Exception):
    pass


@pytest.mark.parametrize("kind", [TimeLimit, KeyboardInterrupt, ValueError, RuntimeError])
def test_an_interruption_passes_whatever_its_class(store, monkeypatch, caplog, kind):
    def time_is_up(*args):
        raise kind

    usual = signal.signal(signal.SIGUSR1, time_is_up)
    monkeypatch.setattr(finding, "_ask", lambda *args: signal.raise_signal(signal.SIGUSR1))
    try:
        with pytest.raises(kind):
            products.redis_get(sku="A-1")
        with pytest.raises(kind), read_scope():
            products.get(sku="A-1")
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert errors(caplog) == []


def test_an_interruption_passes_through_a_receiver(store):
    def time_is_up(number, frame):
        raise TimeLimit

    def receiver(**details):
        signal.raise_signal(signal.SIGUSR1)

    usual = signal.signal(signal.SIGUSR1, time_is_up)
    read_served.connect(receiver)
    try:
        with pytest.raises(TimeLimit):
            products.redis_get(sku="A-1")
    finally:
        read_served.disconnect(receiver)
        signal.signal(signal.SIGUSR1, usual)


def test_the_packer_is_given_no_number(store, monkeypatch):
    """hiredis crashes the process if a signal's handler raises while it writes one out."""
    pack, kinds = pool._pack, set()
    monkeypatch.setattr(pool, "_pack", lambda words: kinds.update(map(type, words)) or pack(words))
    products.create(sku="new")
    assert len(products.redis_required().filter(color="red").order_by("price")[:2]) > 0
    assert kinds <= {bytes, str} and kinds


def test_conditions_that_are_nested_deeply(store, settings, reads):
    settings._REDIS_INDEX_RAISES = True
    deep = Q(sku="A-1")
    for _ in range(400):
        deep = Q(deep)
    assert list(products.redis_filter(deep)) == list(QuerySet(Product).filter(deep)) != []


def test_threads_may_share_a_block(store):
    block, inside, first_left = read_scope(), Barrier(2), Barrier(2)

    def work(first):
        try:
            first or inside.wait(20)
            with block:
                first and inside.wait(20)
                inside.wait(20)
                first or first_left.wait(20)
                found = products.count()
            first and first_left.wait(20)
            return found
        finally:
            connections.close_all()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, (True, False))) == [5, 5]


def test_a_cache_group_computes_its_value(monkeypatch, caplog):
    monkeypatch.setattr(Transport, "run", broken)
    assert CacheGroup("bypassed").get_or_set((), "key", lambda: 7) == 7
    assert errors(caplog) == [KeyError]
