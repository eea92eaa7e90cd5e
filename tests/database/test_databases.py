"""Several databases, routers, isolation levels and backends, whatever the server."""

import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from django.core import checks
from django.core.management import CommandError
from django.db import connection, connections, models, transaction
from django.db.backends.utils import CursorWrapper
from django.db.utils import ConnectionDoesNotExist
from django.http import HttpResponse
from django.test.utils import isolate_apps
from django.urls import path

from django_redis_index import NotServed, register
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from tests.apps.store.models import Product
from tests.support import VENDOR, build, mirror_of, outside
from tests.support.aliases import ToReplica, alias, create_tables, run, skus


@pytest.fixture(autouse=True)
def long_lease(configure):
    configure(MAX_LAG=3600)


@pytest.fixture
def both():
    for using in ("default", "other"):
        Product.objects.using(using).create(pk=1000_000, sku=using)
        build(Product, using=using)
        assert skus(using) == [using]


def test_each_database_has_its_own_mirror(both):
    Product.objects.using("other").update(sku="changed")
    assert (skus("default"), skus("other")) == (["default"], ["changed"])
    product = Product.objects.using("other").redis_required().get(sku="changed")
    product.delete()
    assert (skus("default"), skus("other")) == (["default"], [])


def test_a_transaction_concerns_only_its_database(both):
    with transaction.atomic():
        Product.objects.update(sku="undone")
        Product.objects.using("other").create(sku="kept")
        assert skus("other") == ["kept", "other"]
        transaction.set_rollback(True)
    assert (skus("default"), skus("other")) == (["default"], ["kept", "other"])


def test_the_router_chooses_the_mirror(settings):
    settings.DATABASE_ROUTERS = [
        SimpleNamespace(db_for_read=(other := lambda *a, **k: "other"), db_for_write=other)
    ]
    build(Product)
    Product.objects.create(sku="routed")
    Product.objects.bulk_create([Product(sku="together")])
    assert skus(None) == skus("other") == ["routed", "together"]
    with pytest.raises(NotServed, match="reindex"):
        skus("default")


def test_a_replica_is_served_from_its_primarys_mirror(both, settings, configure):
    settings.DATABASE_ROUTERS = [ToReplica("other")]
    configure(REPLICAS={"other": "default"})
    Product.objects.create(sku="new")
    assert skus(None) == skus("other") == ["default", "new"]
    with transaction.atomic():
        Product.objects.update(stock=1)
        with pytest.raises(NotServed, match="has written"):
            skus(None)


def test_a_router_that_keeps_the_log_away_is_named(settings):
    def allow_migrate(db, app_label, **hints):
        return (db == "other") == (app_label == "store")

    settings.DATABASE_ROUTERS = [SimpleNamespace(allow_migrate=allow_migrate)]
    (warning,) = [each for each in checks.run_checks(tags=["models"]) if each.id.endswith("W016")]
    assert "'other'" in warning.msg and "allow_migrate" in warning.hint


@pytest.mark.parametrize("name", ["default", "not in the settings"])
def test_a_write_through_a_copy_of_the_connection(both, monkeypatch, name):
    """The copy leads to another database, as the connection itself does for another tenant."""
    given, there = connection.settings_dict, connections["other"].settings_dict["NAME"]
    with monkeypatch.context() as patch:
        connection.close()
        patch.setitem(given, "NAME", there)
        build(Product)
        copy = connection.copy(name)
        connection.close()
    with closing(copy):
        table, stock, pk = map(copy.ops.quote_name, ("store_product", "stock", "id"))
        run(copy, f"UPDATE {table} SET {stock} = 7 WHERE {table}.{pk} = %s", [1000_000])
    with monkeypatch.context() as patch, closing(connection):
        connection.close()
        patch.setitem(given, "NAME", there)
        if name != "default":  # that alias has mirrors of its own
            mirror_of(Product).store.void()
        assert Product.objects.redis_required().values_list("sku", "stock").get() == ("other", 7)


def test_an_unknown_alias_raises_djangos_error():
    with pytest.raises(ConnectionDoesNotExist):
        Product.objects.using("nowhere").redis_get(pk=1)


def view(request):
    if request.method == "POST":
        Product.objects.create(sku=request.POST["sku"])
    found = " ".join(Product.objects.redis_filter().values_list("sku", flat=True))
    if request.POST.get("sku") == "undone":
        raise LookupError
    return HttpResponse(found)


urlpatterns = [path("", view)]


def test_atomic_requests(client, settings, monkeypatch, reads):
    settings.ROOT_URLCONF = __name__
    monkeypatch.setitem(connections.settings["default"], "ATOMIC_REQUESTS", True)
    build(Product)
    assert client.post("/", {"sku": "kept"}).text == "kept"
    with pytest.raises(LookupError):
        client.post("/", {"sku": "undone"})
    assert client.get("/").text == "kept"
    assert reads == ["transaction", "transaction", "redis"]

    # With no lease, SQL answers, and the request renews it once its transaction has ended.
    reads.clear()
    Product.objects.update(sku="changed")
    mirror_of(Product).store.void()
    assert client.get("/").text == client.get("/").text == "changed"
    assert reads == ["lease", "redis"]


def snapshot_settings():
    if VENDOR == "sqlite":
        return {"transaction_mode": None}
    return {"isolation_level": 3 if VENDOR == "postgresql" else "repeatable read"}


def assert_keeps_its_snapshot(using, begin=""):
    Product.objects.create(sku="before")
    build(Product, using=using)
    products = Product.objects.using(using)
    with transaction.atomic(using):
        if begin:
            run(connections[using], begin)
        assert products.count() == 1
        Product.objects.create(sku="during")
        mirror_of(Product, using).store.void()  # this alias has a mirror of its own
        assert products.redis_filter().count() == 1
        with pytest.raises(NotServed, match="snapshot"):
            skus(using)
    assert skus(using) == ["before", "during"]


def test_snapshot_isolation_reads_from_sql():
    with alias("isolated", snapshot_settings()):
        assert_keeps_its_snapshot("isolated")


@pytest.mark.only("postgresql")
def test_snapshot_isolation_that_one_transaction_asks_for():
    with alias("isolated"):
        assert_keeps_its_snapshot("isolated", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize("as_setting", [False, True])
def test_snapshot_isolation_that_the_session_asks_for(as_setting):
    statement = "SET SESSION {} TRANSACTION ISOLATION LEVEL REPEATABLE READ".format(
        "CHARACTERISTICS AS" * (VENDOR == "postgresql")
    )
    if as_setting and VENDOR == "postgresql":
        statement = "SET default_transaction_isolation TO 'repeatable read'"
    elif as_setting:
        name = "tx" if connection.mysql_is_mariadb else "transaction"
        statement = f"SET {name}_isolation = 'REPEATABLE-READ'"
    with alias("isolated") as isolated:
        run(isolated, statement)
        assert_keeps_its_snapshot("isolated")


@pytest.mark.only("postgresql")
def test_snapshot_isolation_that_is_the_servers_default():
    with alias("isolated", {"options": "-c default_transaction_isolation=serializable"}):
        assert_keeps_its_snapshot("isolated")


@pytest.mark.only("postgresql", "mysql")
def test_a_commit_that_comes_late_is_not_skipped():
    """The log's ids do not arrive in the order of their commits."""
    build(Product)
    with alias("slow"), transaction.atomic("slow"):
        Product.objects.using("slow").create(sku="first to write")
        Product.objects.create(sku="first to commit")
        mirror_of(Product).store.void()
        assert skus("default") == ["first to commit"]
    mirror_of(Product).store.void()
    assert skus("default") == ["first to commit", "first to write"]


def test_an_alias_without_autocommit_never_feeds_its_mirror():
    with alias("manual") as manual:
        build(Product, using="manual")
        manual.close()
        manual.settings_dict["AUTOCOMMIT"] = False
        Product.objects.using("manual").create(sku="undone")
        assert Product.objects.using("manual").redis_filter().count() == 1
        manual.rollback()
        assert Product.objects.using("manual").redis_filter().count() == 0
        assert mirror_of(Product, "manual").store.rows(mirror_of(Product, "manual").store.live) == 0


def test_a_backend_that_wraps_djangos(monkeypatch, configure):
    seen = []

    class Counting(CursorWrapper):
        def execute(self, sql, params=None):
            seen.append(sql)
            return super().execute(sql, params)

    class DatabaseWrapper(type(connections["default"])):
        def make_cursor(self, cursor):
            return Counting(cursor, self)

    monkeypatch.setitem(sys.modules, "wrapping.base", SimpleNamespace(DatabaseWrapper=DatabaseWrapper))
    with alias("wrapped", ENGINE="wrapping"):
        (warning,) = [each for each in checks.run_checks(tags=["models"]) if each.id.endswith("W015")]
        assert "make_cursor" in warning.msg and "TRUSTED_BACKENDS" in warning.hint
        with pytest.raises(CommandError, match="TRUSTED_BACKENDS"):
            build(Product, using="wrapped")
        with pytest.raises(NotServed, match="may choose a server, a role or a schema"):
            skus("wrapped")

        configure(TRUSTED_BACKENDS=["wrapping"])
        assert not [each for each in checks.run_checks(tags=["models"]) if each.id.endswith("W015")]
        build(Product, using="wrapped")
        Product.objects.using("wrapped").create(sku="ours")
        assert skus("wrapped") == ["ours"]
        Product.objects.using("wrapped").update(sku="changed")
        assert skus("wrapped") == ["changed"]
    assert any(sql.startswith("UPDATE") for sql in seen)


@pytest.mark.skipif(not hasattr(models, "DB_CASCADE"), reason="DB_CASCADE came with Django 6.1")
@pytest.mark.parametrize("capture", ["triggers", "signals"])
def test_a_cascade_inside_the_database(configure, capture):
    configure(CAPTURE=capture)
    with isolate_apps("tests.apps.writing"):
        meta = {"__module__": "tests.apps.writing.models"}
        shelf = type("Shelf", (models.Model,), dict(meta))
        box = type("Box", (models.Model,), meta | {"shelf": models.ForeignKey(shelf, models.DB_CASCADE)})
        create_tables(connection, shelf, box)
        boxes = register(box)
        try:
            if VENDOR == "mysql":
                with pytest.raises(CommandError, match="fires no trigger"):
                    build(box)
            else:
                build(box)
                box.objects.create(shelf=shelf.objects.create())
                assert boxes.redis_required().count() == 1
                shelf.objects.all().delete()
                assert boxes.redis_required().count() == 0
        finally:
            registry.remove(registry.find(box))
            feeds.remove(
                database_of(connections["default"]), f"{'public.' * (VENDOR == 'postgresql')}writing.Box"
            )
            outside("DROP TABLE writing_box")
            outside("DROP TABLE writing_shelf")
