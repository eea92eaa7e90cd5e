"""What PostgreSQL brings: schemas, roles, row-level security, partitions, replicas and PgBouncer."""

import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.core.management import CommandError
from django.db import ProgrammingError, connections, transaction
from django.db.backends.signals import connection_created

from django_redis_index import NotServed
from django_redis_index.capture import migrating
from django_redis_index.database import feeds
from django_redis_index.database.vendors import database_of
from django_redis_index.sync import upkeep
from example_project.servers.databases import PgBouncer, PostgresReplica
from tests.apps.store.models import Product, Tag
from tests.support import build, eventually, make_products, mirror_of, need, outside
from tests.support.aliases import LOG, STORE, ToReplica, alias, create_tables, run, skus
from tests.support.judge import same

pytestmark = pytest.mark.only("postgresql")
TENANTS = ("north", "South Side")


@pytest.fixture(autouse=True)
def long_lease(configure):
    configure(MAX_LAG=3600)


@pytest.fixture
def schemas():
    """Each tenant has the store's tables and one product, under the same pk. They share the log."""
    for name in TENANTS:
        outside(f'CREATE SCHEMA "{name}"')
        with alias("setup") as connection:
            run(connection, f'SET search_path = "{name}"')
            create_tables(connection, *STORE)
            Product.objects.using("setup").create(sku=name)
    yield
    database = database_of(connections["default"])
    for name in TENANTS:
        outside(f'DROP SCHEMA "{name}" CASCADE')
    for feed in feeds.tables_by_feed(database):
        if feed.startswith(TENANTS):
            feeds.remove(database, feed)


@pytest.fixture(params=["SET", "set_config", "backend"])
def tenants(request, schemas, monkeypatch):
    """The alias, and a function that enters a tenant."""

    class DatabaseWrapper(type(connections["default"])):
        """As django-tenants does it: on the driver's cursor, and only once a query needs it."""

        schema_name = "public"

        def create_cursor(self, name=None):
            self.connection.execute(f'SET search_path = "{self.schema_name}", public')
            return super().create_cursor(name)

    monkeypatch.setitem(sys.modules, "tenanted.base", SimpleNamespace(DatabaseWrapper=DatabaseWrapper))
    using = f"by {request.param}"
    with alias(using, **{"ENGINE": "tenanted"} if request.param == "backend" else {}) as connection:

        def enter(name):
            if request.param == "SET":
                run(connection, f'SET search_path = "{name}", public')
            elif request.param == "set_config":
                run(connection, "SELECT set_config(%s, %s, false)", ["search_path", f'"{name}", public'])
            else:
                connection.schema_name = name

        for name in TENANTS:
            enter(name)
            build(Product, using=using)
        yield using, enter


def test_a_tenant_sees_only_its_own_rows(tenants):
    using, enter = tenants
    products = Product.objects.using(using)
    for name in TENANTS:
        enter(name)
        assert skus(using) == [name]
        assert async_to_sync(products.redis_required().aget)(pk=1).sku == name

    # The commit comes when the connection has moved on to the next tenant.
    with transaction.atomic(using):
        for name in TENANTS:
            enter(name)
            products.filter(pk=1).update(sku=f"new in {name}")
    for name in TENANTS:
        enter(name)
        assert skus(using) == [f"new in {name}"]

    enter("public")
    assert list(products.redis_filter()) == []


def test_a_rollback_takes_back_the_search_path(schemas):
    with alias("roaming") as connection:
        for name in TENANTS:
            run(connection, f'SET search_path = "{name}", public')
            build(Product, using="roaming")
        with transaction.atomic("roaming"):
            run(connection, "SET search_path = north, public")
            assert skus("roaming") == ["north"]
            transaction.set_rollback(True, "roaming")
        assert skus("roaming") == ["South Side"]

        # One tenant's migration leaves the other's mirror alone.
        migrating.before_migrate("roaming", [])
        run(connection, "ALTER TABLE store_product RENAME id TO number")
        run(connection, "ALTER TABLE store_product RENAME number TO id")
        with pytest.raises(NotServed, match="migration"):
            skus("roaming")
        run(connection, "SET search_path = north, public")
        mirror_of(Product, "roaming").store.void()
        assert skus("roaming") == ["north"]


def test_a_tenant_may_have_a_log_of_its_own(schemas):
    with alias("own log", {"options": "-c search_path=north"}) as connection:
        create_tables(connection, *LOG)
        build(Product, using="own log")
        outside("UPDATE north.store_product SET sku = 'changed'")
        assert outside("SELECT count(*) FROM north.django_redis_index_change") == [(1,)]
        mirror_of(Product, "own log").store.void()
        assert skus("own log") == ["changed"]


def test_a_receiver_of_a_new_connection_may_choose_the_tenant(schemas):
    def enter(connection, **kwargs):
        run(connection, f'SET search_path = "{name}", public')

    built = set()
    connection_created.connect(enter)
    try:
        for name in TENANTS * 2:
            with alias("per request"):
                if name not in built:
                    build(Product, using="per request")
                    built.add(name)
                assert skus("per request") == [name]
    finally:
        connection_created.disconnect(enter)


@pytest.fixture
def clerk():
    """A role with no rights on the log."""
    outside("CREATE ROLE clerk LOGIN")
    yield
    outside("DROP OWNED BY clerk; DROP ROLE clerk")


def test_another_roles_writes_succeed_and_are_seen(clerk):
    outside("GRANT ALL ON store_product, store_product_tags TO clerk")
    Product.objects.create(sku="ours")
    build(Product)
    for statement, expected in (
        ("SET ROLE clerk; SET search_path = ''; UPDATE public.store_product SET sku = 'a'", ["a"]),
        ("SET session_replication_role = replica; UPDATE store_product SET sku = 'b'", ["b"]),
        ("SET ROLE clerk; TRUNCATE store_product, store_product_tags", []),
    ):
        outside(statement)
        mirror_of(Product).store.void()
        assert skus("default") == expected


def test_a_role_that_may_not_read_the_table_gets_sqls_error(clerk):
    with alias("roaming") as connection:
        Product.objects.create(sku="secret")
        build(Product, using="roaming")
        assert skus("roaming") == ["secret"]
        run(connection, "SET ROLE clerk")
        with pytest.raises(ProgrammingError, match="permission denied"):
            Product.objects.using("roaming").redis_get(sku="secret")
        run(connection, "RESET ROLE")
        assert skus("roaming") == ["secret"]


def test_row_level_security_is_left_to_sql(clerk, reads):
    outside("GRANT ALL ON ALL TABLES IN SCHEMA public TO clerk")
    outside("GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO clerk")
    Product.objects.bulk_create([Product(sku="open"), Product(sku="secret")])
    with alias("restricted", USER="clerk"):
        build(Product, using="restricted")
        assert skus("restricted") == ["open", "secret"]
        outside("CREATE POLICY few ON store_product TO clerk USING (sku = 'open')")
        outside("ALTER TABLE store_product ENABLE ROW LEVEL SECURITY")
        try:
            mirror_of(Product, "restricted").store.void()
            for _ in range(2):
                assert [each.sku for each in Product.objects.using("restricted").redis_filter()] == ["open"]
            assert "row-level security" in Product.objects.using("restricted").redis_explain()
            with pytest.raises(CommandError, match="row-level security"):
                build(Product, using="restricted")
        finally:
            outside("ALTER TABLE store_product DISABLE ROW LEVEL SECURITY; DROP POLICY few ON store_product")
    assert reads.count("redis") == 1


def test_a_partitioned_table():
    outside(
        """CREATE SCHEMA parted;
        CREATE TABLE parted.store_product (LIKE store_product INCLUDING DEFAULTS) PARTITION BY RANGE (id);
        CREATE TABLE parted.low PARTITION OF parted.store_product FOR VALUES FROM (0) TO (10);
        CREATE TABLE parted.high PARTITION OF parted.store_product FOR VALUES FROM (10) TO (20)"""
    )
    try:
        with alias("parted", {"options": "-c search_path=parted,public"}):
            build(Product, using="parted")
            Product.objects.using("parted").bulk_create(Product(pk=pk, sku=str(pk)) for pk in (1, 2, 11))
            for statement, count in (
                ("UPDATE parted.store_product SET id = 12 WHERE id = 2", 3),
                ("DELETE FROM parted.high WHERE id = 11", 2),
                ("TRUNCATE parted.low", 1),
                ("ALTER TABLE parted.store_product DETACH PARTITION parted.high", 0),
            ):
                outside(statement)
                mirror_of(Product, "parted").store.void()
                assert len(same(Product.objects.using("parted"))) == count
    finally:
        feeds.remove(database_of(connections["default"]), "parted.store.Product")
        outside("DROP SCHEMA parted CASCADE")


@pytest.mark.slow
def test_a_lagging_replica_never_feeds_the_mirror(settings, configure):
    product = Product.objects.create(sku="old")
    build(Product)
    with (
        PostgresReplica(connections["default"].settings_dict["PORT"]) as server,
        alias("replica", PORT=server.port) as replica,
    ):
        run(replica, "SELECT pg_wal_replay_pause()")
        eventually(lambda: run(replica, "SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        settings.DATABASE_ROUTERS = [ToReplica("replica")]

        product.sku = "saved"
        product.save()
        assert skus(None) == ["saved"]
        Product.objects.filter(sku="saved").update(sku="updated")
        assert skus(None) == ["updated"]
        build(Product)
        assert skus(None) == ["updated"]
        assert Product.objects.get().sku == "old"

        # Asked for by name, it has no mirror until it is known as a replica.
        assert Product.objects.using("replica").redis_get().sku == "old"
        with pytest.raises(CommandError, match="REPLICAS"):
            build(Product, using="replica")
        configure(REPLICAS={"replica": "default"})
        assert skus("replica") == ["updated"]


@pytest.mark.slow
def test_pgbouncer_in_transaction_mode():
    need("pgbouncer")
    with (
        PgBouncer(connections["default"].settings_dict["PORT"]) as server,
        alias("pooled", PORT=server.port, DISABLE_SERVER_SIDE_CURSORS=True) as pooled,
    ):
        name = pooled.settings_dict["NAME"]
        with server.connect(name) as a, server.connect(name) as b, a.transaction(), b.transaction():
            a.execute("SELECT 1")
            b.execute("SELECT 1")
        assert len({run(pooled, "SELECT pg_backend_pid()")[0] for _ in range(4)}) > 1

        feeds.pause(database_of(pooled), mirror_of(Product).log.feed)  # for `reindex` to install them
        products = Product.objects.using("pooled")
        build(Product, using="pooled")
        for number in range(8):  # more often than psycopg waits before it prepares a statement
            with transaction.atomic("pooled"):
                products.create(sku=str(number)).tags.add(Tag.objects.using("pooled").create())
            products.update(stock=number)
            assert len(same(products.all())) == number + 1
        state = "SELECT current_setting('lock_timeout'), count(*) FROM pg_locks WHERE locktype = 'advisory'"
        assert {run(pooled, state)[0] for _ in range(4)} == {("0", 0)}


def test_a_lock_on_the_log_costs_only_the_reads_that_meet_it(caplog):
    make_products(3)
    build(Product)
    mirror_of(Product).store.void()
    for _ in range(40):  # too many to leave unsealed
        outside("UPDATE store_product SET stock = 77")
    with closing(connections.create_connection("default")) as other, other.cursor() as cursor:
        cursor.execute("BEGIN; LOCK django_redis_index_change IN SHARE MODE")  # as REINDEX does
        with pytest.raises(NotServed) as refusal:
            upkeep.renew(mirror_of(Product))
        cursor.execute("ROLLBACK")
    assert refusal.value.code == "lease"
    upkeep.renew(mirror_of(Product))
    assert {each.stock for each in same(Product.objects.order_by("pk"))} == {77}
    assert "failed" not in caplog.text
