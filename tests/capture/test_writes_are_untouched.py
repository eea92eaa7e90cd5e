"""Whatever happens to our tables, roles or schema, the application's writes do what they would without us."""

import subprocess
from io import StringIO

import pytest
from django.core import checks
from django.core.management import call_command
from django.db import OperationalError, connection, transaction

from django_redis_index.sync import trimming
from example_project.servers import Postgres
from tests.apps.store.models import Category, Product, Tag
from tests.apps.writing.models import Voucher
from tests.support import VENDOR, build, eventually, expire_lease, mirror_of, need, outside
from tests.support.aliases import LOG, STORE, alias, create_tables, run, skus

pytestmark = pytest.mark.usefixtures("long_lease")
CHANGE = "django_redis_index_change"


def migrate(using="default"):
    call_command("migrate", database=using, verbosity=0, skip_checks=True)


def shown(using="default"):
    """The products as a site would read them."""
    return sorted(each.sku for each in Product.objects.using(using).redis_filter())


def test_a_primary_key_that_does_not_take_back_what_it_loaded():
    build(Voucher)
    made = Voucher.objects.create()
    assert [each.pk.number for each in Voucher.objects.redis_required()] == [made.pk.number]


@pytest.mark.parametrize("capture", ["triggers", "signals"])
def test_a_log_that_is_gone_for_a_while(configure, capture):
    configure(CAPTURE=capture)
    Product.objects.create(sku="before")
    build(Product)
    back = [(f"ALTER TABLE elsewhere RENAME TO {CHANGE}",)]
    if VENDOR == "sqlite":  # its triggers would follow a new name
        back = outside("SELECT sql FROM sqlite_master WHERE tbl_name = %s", [CHANGE])
    outside(f"DROP TABLE {CHANGE}" if VENDOR == "sqlite" else f"ALTER TABLE {CHANGE} RENAME TO elsewhere")
    try:
        with transaction.atomic():
            Product.objects.create(sku="during")
        assert shown() == ["before", "during"]
    finally:
        for (statement,) in back:
            outside(statement)
        configure(CAPTURE="triggers")
        migrate()
    build(Product)
    assert skus("default") == ["before", "during"]


@pytest.mark.only("postgresql")
def test_a_write_that_could_not_be_logged_is_noticed():
    Product.objects.create(sku="before")
    build(Product)
    outside(
        f"ALTER TABLE {CHANGE} RENAME TO elsewhere; UPDATE store_product SET sku = 'unseen';"
        f"ALTER TABLE elsewhere RENAME TO {CHANGE}"
    )
    expire_lease(Product)
    assert skus("default") == ["unseen"]


@pytest.mark.only("postgresql")
def test_a_renamed_key_column(scratch):
    build(Category)
    scratch.sql("ALTER TABLE store_category RENAME id TO key", "ALTER TABLE store_category RENAME key TO id")
    assert outside("INSERT INTO store_category (name) VALUES ('new') RETURNING name") == [("new",)]


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("log", [LOG, ()], ids=["own log", "shared log"])
def test_a_renamed_schema(scratch, log):
    scratch.callback(migrate)
    scratch.sql("CREATE SCHEMA first", "DROP SCHEMA IF EXISTS first, second CASCADE")
    with alias("tenant") as tenant:
        run(tenant, "SET search_path = first")
        create_tables(tenant, *STORE, *log)
        run(tenant, "SET search_path = first, second, public")
        products = Product.objects.using("tenant")
        products.create(sku="A")
        build(Product, using="tenant")

        outside("ALTER SCHEMA first RENAME TO second")
        outside("UPDATE second.store_product SET sku = 'B'")
        outside("ALTER SCHEMA second RENAME TO first")
        expire_lease(Product, "tenant")
        assert skus("tenant") == ["B"]

        run(tenant, "ALTER SCHEMA first RENAME TO second; SET search_path = second, public")
        products.create(sku="C")
        assert shown("tenant") == ["B", "C"]
        build(Product, using="tenant")
        products.create(sku="D")
        assert skus("tenant") == ["B", "C", "D"]
        assert run(tenant, f"SELECT count(*) FROM {CHANGE} WHERE feed LIKE 'first%%'", ()) == [(0,)]


@pytest.mark.only("postgresql")
def test_a_dropped_tenant_that_had_mirrored_a_shared_table(scratch):
    scratch.sql("CREATE SCHEMA guest", "DROP SCHEMA IF EXISTS guest CASCADE")
    with alias("tenant") as tenant:
        run(tenant, "SET search_path = guest")
        create_tables(tenant, *LOG)
        run(tenant, "SET search_path = guest, public")
        build(Product, using="tenant")
    outside("DROP SCHEMA guest CASCADE")
    Product.objects.create(sku="A")
    assert shown() == ["A"]


@pytest.mark.only("postgresql")
def test_the_owner_adds_a_partition_to_a_table_whose_triggers_another_role_installed(scratch):
    scratch.sql("CREATE ROLE keeper", "DROP OWNED BY keeper; DROP ROLE keeper")
    scratch.sql("GRANT CREATE ON SCHEMA public TO keeper")
    scratch.sql("SET ROLE keeper; CREATE TABLE scratch_event (id bigint PRIMARY KEY) PARTITION BY RANGE (id)")
    rows = scratch.mirror(scratch.model("Event"))
    outside(
        "SET ROLE keeper; CREATE TABLE first_events PARTITION OF scratch_event FOR VALUES FROM (0) TO (9);"
        "INSERT INTO scratch_event VALUES (1)"
    )
    expire_lease(rows.model)
    assert rows.redis_required().count() == 1


@pytest.mark.only("postgresql")
def test_the_triggers_owner_loses_its_rights_on_the_log(scratch):
    rows = scratch.mirror(scratch.create(scratch.model("Event")))
    ((function,),) = outside(
        "SELECT DISTINCT tgfoid::regproc::text FROM pg_trigger WHERE tgrelid = 'scratch_event'::regclass"
    )
    scratch.sql("CREATE ROLE former", "DROP OWNED BY former CASCADE; DROP ROLE former")
    outside(f"ALTER FUNCTION {function} OWNER TO former")
    outside("INSERT INTO scratch_event VALUES (1)")
    expire_lease(rows.model)
    assert rows.redis_required().count() == 1


@pytest.mark.only("postgresql")
def test_a_read_makes_no_serializable_writers_conflict():
    Product.objects.create(sku="A")
    strict = {"options": "-c default_transaction_isolation=serializable"}
    with alias("strict", strict), alias("first", strict) as first, alias("second", strict) as second:
        build(Product, using="strict")
        tags = Tag.objects.bulk_create([Tag(name="x")])
        # One reads what the other writes. That is harmless, unless a third has read what the first writes.
        with first.cursor() as one, second.cursor() as two:
            one.cursor.execute("BEGIN; SELECT * FROM store_tag")
            two.cursor.execute("UPDATE store_tag SET name = 'y' WHERE id = %s", [tags[0].pk])
            expire_lease(Product, "strict")
            assert skus("strict") == ["A"]
            one.cursor.execute("UPDATE store_product SET stock = 5")
            one.cursor.execute("COMMIT")
    assert Product.objects.get().stock == 5


@pytest.mark.only("postgresql")
def test_a_table_in_another_schema_by_its_db_table(scratch):
    scratch.sql("CREATE SCHEMA sales", "DROP SCHEMA sales CASCADE")
    outside("CREATE TABLE sales.item (id bigint PRIMARY KEY)")
    rows = scratch.register(scratch.model("Item", {"db_table": '"sales"."item"'}))
    later = scratch.register(scratch.create(scratch.model("Later")))
    migrate()
    assert all(mirror_of(each.model).log.head(mirror_of(Product).database).complete for each in (rows, later))
    build(rows.model)
    rows.create(pk=1)
    assert rows.redis_required().get().pk == 1


@pytest.mark.only("mysql")
def test_the_user_that_made_the_triggers_is_dropped(scratch):
    name = connection.settings_dict["NAME"]
    model = scratch.create(scratch.model("Event"))
    rows = scratch.register(model)
    scratch.sql("CREATE USER passing@'127.0.0.1'", "DROP USER IF EXISTS passing@'127.0.0.1'")
    outside("GRANT ALL ON *.* TO passing@'127.0.0.1'")
    with alias("passing", USER="passing", NAME=name):
        build(model, using="passing")
    (warning,) = [each for each in checks.run_checks(databases=["default"]) if each.id.endswith("W013")]
    assert "passing@127.0.0.1" in warning.msg
    outside("DROP USER passing@'127.0.0.1'")
    migrate()
    rows.create()
    build(model)
    assert rows.redis_required().count() == 1


@pytest.mark.only("mysql")
def test_locked_tables_stay_locked():
    Product.objects.create(pk=1, sku="A")
    build(Product)
    run(connection, "FLUSH TABLES")  # or MariaDB fails any trigger whose target was opened before
    run(connection, "LOCK TABLES store_product WRITE, django_redis_index_feed WRITE")
    try:
        trimming._turns.clear()
        Product.objects.update(stock=1)
        assert shown() == ["A"]
        with pytest.raises(OperationalError, match="was not locked"):
            run(connection, "SELECT 1 FROM store_tag")
    finally:
        run(connection, "UNLOCK TABLES")


def test_a_dump_of_everything_is_loaded_later(tmp_path):
    Product.objects.create(pk=1, sku="dumped")
    build(Product)
    dump = tmp_path / "all.json"
    call_command("dumpdata", "store", "django_redis_index", all=True, output=dump, stdout=StringIO())
    for sku in ("later", "latest"):
        Product.objects.update(sku=sku)
        assert skus("default") == [sku]
    call_command("loaddata", dump, verbosity=0)
    assert skus("default") == ["dumped"]


def test_a_feed_that_was_set_back_is_rebuilt():
    Product.objects.create(pk=1, sku="A")
    build(Product)
    for sku in "BC":
        Product.objects.update(sku=sku)
        assert skus("default") == [sku]
    outside("UPDATE django_redis_index_feed SET last_batch = last_batch - 2 WHERE name LIKE '%store.Product'")
    Product.objects.update(sku="D")
    assert skus("default") == ["D"]


@pytest.mark.slow
@pytest.mark.only("postgresql")
def test_logical_replication_of_all_tables():
    with Postgres(wal_level="logical") as publisher, Postgres(wal_retrieve_retry_interval=50) as subscriber:  # noqa: SIM117
        with alias("published", **publisher.settings("site")) as published:
            create_tables(published, *STORE, *LOG)
            build(Product, using="published")
            run(published, "CREATE PUBLICATION everything FOR ALL TABLES")
            source = f"host=127.0.0.1 port={publisher.port} user=postgres dbname=site"
            schema = subprocess.check_output([need("pg_dump"), "--schema-only", "--no-publications", source])
            with alias("copy", **subscriber.settings("site")) as copy:
                target = source.replace(str(publisher.port), str(subscriber.port))
                subprocess.run(
                    [need("psql"), "--quiet", target], input=schema, check=True, capture_output=True
                )
                run(copy, f"CREATE SUBSCRIPTION following CONNECTION '{source}' PUBLICATION everything")
                eventually(
                    lambda: not run(copy, "SELECT 1 FROM pg_subscription_rel WHERE srsubstate <> 'r'"), 90
                )
                for sku in "AB":
                    Product.objects.using("published").create(sku=sku)
                eventually(lambda: shown("copy") == ["A", "B"])

                # Once it takes over, its sequence is behind the log that it was sent.
                run(copy, "DROP SUBSCRIPTION following")
                Product.objects.using("copy").create(pk=9, sku="C")
                assert shown("copy") == ["A", "B", "C"]
