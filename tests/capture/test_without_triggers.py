"""`"CAPTURE": "signals"`: what Python writes to the log, what forces a rebuild, and what is missed."""

import pytest
from django.conf import settings
from django.db import connection, connections, transaction
from django.test.utils import override_settings

from django_redis_index import check_drift, signals
from django_redis_index.capture import migrating
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.models import Change
from django_redis_index.sync import mirror
from tests.apps.store.models import Product
from tests.support import build, mirror_of, outside
from tests.support.write_cases import CASES, change, fill, picture, row


@pytest.fixture(scope="module", autouse=True)
def no_triggers(django_db_setup, django_db_blocker):
    database = database_of(connections["default"])
    with django_db_blocker.unblock():
        for feed in feeds.tables_by_feed(database):
            feeds.pause(database, feed)
    with override_settings(REDIS_INDEX=settings.REDIS_INDEX | {"CAPTURE": "signals", "MAX_LAG": 3600}):
        with django_db_blocker.unblock():
            migrating.after_migrate("default")
        yield
    with django_db_blocker.unblock():
        migrating.after_migrate("default")
    mirror.invalidate()


@pytest.fixture
def products():
    fill([Product])
    build(Product)
    return picture([Product], by_redis=True)


def after_max_lag(models=(Product,)):
    for model in models:
        mirror_of(model).store.void()
    return picture(models, by_redis=True)


@pytest.mark.parametrize("name", CASES)
def test_the_log_alone_brings_a_write_in(name):
    write, models, _, logged = CASES[name]
    fill(models)
    build(*models)
    before, rebuilt = picture(models, by_redis=True), []
    with override_settings(REDIS_INDEX=settings.REDIS_INDEX | {"ENABLED": False}):
        write()  # as by a process that dies after its commit
    signals.rebuild_started.connect(receiver := lambda sender, **kwargs: rebuilt.append(sender))
    try:
        assert after_max_lag(models) == picture(models, by_redis=False) != before
    finally:
        signals.rebuild_started.disconnect(receiver)
    assert bool(rebuilt) != logged


@pytest.mark.parametrize("name", ["create", "save an F()", "update everything", "set links", "raw SQL"])
def test_a_write_is_visible_at_once(products, name):
    CASES[name].write()
    assert picture([Product], by_redis=True) == picture([Product], by_redis=False) != products


def test_a_rollback_takes_the_log_with_it(products):
    with transaction.atomic():
        change(row(Product), color="undone")
        assert Change._base_manager.filter(feed__endswith="store.Product").count() == 1
        transaction.set_rollback(True)
    assert Change._base_manager.filter(feed__endswith="store.Product").count() == 0


def test_a_write_that_cannot_be_logged_does_not_commit(products, monkeypatch):
    def fail(*args):
        raise OSError

    monkeypatch.setattr(mirror_of(Product).log, "record", fail)
    with pytest.raises(OSError):
        change(row(Product), color="undone")
    assert picture([Product], by_redis=False) == products


def by_the_drivers_cursor():
    with connection.cursor() as cursor:
        cursor.cursor.execute("UPDATE store_product SET stock = 5")


def through_a_view():
    outside("CREATE VIEW goods AS SELECT * FROM store_product")
    try:
        with connection.cursor() as cursor:
            cursor.execute("UPDATE goods SET stock = 5")
    finally:
        outside("DROP VIEW goods")


@pytest.mark.parametrize(
    "write",
    [
        lambda: outside("UPDATE store_product SET stock = 5"),
        by_the_drivers_cursor,
        pytest.param(through_a_view, marks=pytest.mark.only("postgresql", "mysql")),
    ],
)
def test_what_is_missed_stays_until_it_is_repaired(products, write):
    write()
    assert after_max_lag() == products != picture([Product], by_redis=False)
    check_drift(Product, repair=True)
    assert picture([Product], by_redis=True) == picture([Product], by_redis=False)
