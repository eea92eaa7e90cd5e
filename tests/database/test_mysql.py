"""What MySQL and MariaDB bring: collations that ignore case and spaces, and the privilege for triggers."""

from contextlib import contextmanager

import pytest
from django.core.management import CommandError
from django.db import connection

from django_redis_index.capture import migrating
from django_redis_index.sync import trimming
from tests.apps.kinds.models import Grouped, Owner
from tests.apps.store.models import Category, Product
from tests.support import build, mirror_of, outside
from tests.support.aliases import LOG, STORE, alias, create_tables, run, skus
from tests.support.judge import facts, same

pytestmark = pytest.mark.only("mysql")
WORDS = ("red", "RED", "red ", "réd", "Red", "blue", "")


@pytest.fixture(autouse=True)
def long_lease(configure):
    configure(MAX_LAG=3600)


@contextmanager
def database(collation="utf8mb4_general_ci", models=STORE):
    charset = collation.partition("_")[0]
    outside(f"CREATE DATABASE spare CHARACTER SET {charset} COLLATE {collation}")
    try:
        with alias("spare", NAME="spare") as spare:
            create_tables(spare, *LOG, *models)
            yield spare
    finally:
        outside("DROP DATABASE spare")


@pytest.mark.parametrize("collation", ["default", "utf8mb4_general_ci", "utf8mb4_bin", "latin1_swedish_ci"])
def test_answers_equal_sqls_under_any_collation(collation):
    if collation == "default":
        collation = outside("SHOW COLLATION WHERE Charset = 'utf8mb4' AND `Default` = 'Yes'")[0][0]
    with database(collation):
        products = Product.objects.using("spare")
        products.bulk_create(Product(sku=f"Sku-{at}", color=word, price=at) for at, word in enumerate(WORDS))
        build(Product, using="spare")
        lookups = [{"sku": sku} for sku in ("Sku-1", "sku-1", "Sku-1 ", "Skü-1", "none")]
        lookups += [{"sku__in": ["Sku-1", "SKU-2"]}, {"sku__startswith": "sku"}, {"sku__gt": "sku-2"}]
        lookups += [{f"color__{how}": word} for how in ("exact", "iexact", "lte") for word in WORDS]
        for lookup in lookups:
            for query in (products.filter(**lookup), products.exclude(**lookup)):
                for ordered in (query.order_by("price"), query.order_by("color", "pk")):
                    assert facts(list(ordered.redis_filter())) == facts(list(ordered)), lookup
                assert query.redis_filter().count() == query.count()

        # A unique column that holds exactly this spelling can hold no other that equals it.
        assert len(same(products.filter(sku="Sku-1"))) == 1
        assert len(same(products.filter(sku__in=["Sku-1", "Sku-2"]).order_by("price"))) == 2
        assert len(same(products.order_by("price"))) == len(WORDS)
        served = products.filter(color="red").redis_explain().startswith("Redis")
        assert served == (collation != "utf8mb4_bin")


@pytest.mark.parametrize("capture", ["triggers", "signals"])
def test_a_write_that_finds_a_pk_by_another_spelling(configure, capture):
    configure(CAPTURE=capture)
    with database(models=(Owner, Grouped)):
        rows = Grouped.objects.using("spare")
        rows.bulk_create(Grouped(pk=pk, rest=0, big=at) for at, pk in enumerate(("one", "two", "three")))
        build(Grouped, using="spare")
        for write, expected in (
            (lambda: rows.filter(pk="ONE ").update(rest=5), [("one", 5), ("two", 0), ("three", 0)]),
            (lambda: rows.filter(pk="TWO").delete(), [("one", 5), ("three", 0)]),
            (lambda: rows.filter(pk="three").update(id="THREE"), [("one", 5), ("THREE", 0)]),
        ):
            write()
            assert sorted(rows.redis_required().values_list("pk", "rest")) == sorted(expected)


@pytest.mark.parametrize("rights", ["SELECT, INSERT, UPDATE, DELETE", "ALL"])
def test_a_user_who_may_not_create_triggers_is_told_the_remedies(configure, caplog, rights):
    if rights == "ALL" and outside("SELECT @@log_bin") == [(0,)]:
        pytest.skip("only binary logging keeps such a user from creating triggers")
    with database():
        outside("CREATE USER clerk@'127.0.0.1'")
        try:
            outside(f"GRANT {rights} ON spare.* TO clerk@'127.0.0.1'")
            with alias("clerk", NAME="spare", USER="clerk"):
                migrating.after_migrate("clerk")
                assert "may not create triggers" in caplog.text
                with pytest.raises(CommandError, match=r"TRIGGER.*log_bin_trust_function_creators.*signals"):
                    build(Product, using="clerk")
                Product.objects.using("clerk").create(sku="first")
                assert Product.objects.using("clerk").redis_get().sku == "first"

                configure(CAPTURE="signals")
                build(Product, using="clerk")
                Product.objects.using("clerk").create(sku="second")
                assert skus("clerk") == ["first", "second"]
        finally:
            outside("DROP USER clerk@'127.0.0.1'")


@pytest.mark.parametrize("capture", ["triggers", "signals"])
def test_a_procedures_results_are_left_for_its_caller(configure, capture):
    configure(CAPTURE=capture)
    with database() as spare:
        Product.objects.using("spare").create(sku="old")
        build(Product, using="spare")
        outside(
            "CREATE PROCEDURE spare.p() BEGIN UPDATE store_product SET sku = 'new'; SELECT 1; SELECT 2; END"
        )
        trimming._turns.clear()
        with spare.cursor() as cursor:
            cursor.execute("CALL p()")
            assert cursor.fetchall() == ((1,),)
            assert cursor.nextset()
            assert cursor.fetchall() == ((2,),)
        assert skus("spare") == ["new"]


def test_a_raw_transaction_that_ends_without_a_statement():
    build(Product)
    run(connection, "BEGIN")
    Product.objects.create(sku="first")
    connection.commit()
    Product.objects.create(sku="second")
    assert skus("default") == ["first", "second"]


def test_another_user_may_have_created_the_triggers():
    with database():
        build(Product, using="spare")
        outside("CREATE USER clerk@'127.0.0.1'")
        try:
            outside("GRANT SELECT, INSERT, UPDATE, DELETE, TRIGGER ON spare.* TO clerk@'127.0.0.1'")
            with alias("clerk", NAME="spare", USER="clerk"):
                build(Product, using="clerk")
                Product.objects.using("clerk").create(sku="first")
                assert skus("clerk") == ["first"]
        finally:
            outside("DROP USER clerk@'127.0.0.1'")


def test_a_table_without_transactions_is_refused():
    with database(models=(Category,)) as spare:
        run(spare, "ALTER TABLE store_category ENGINE = MyISAM")
        with pytest.raises(CommandError, match="InnoDB"):
            build(Category, using="spare")


def test_a_connection_that_sees_uncommitted_rows_is_refused():
    with (
        alias("dirty", {"isolation_level": "read uncommitted"}),
        pytest.raises(CommandError, match="uncommitted"),
    ):
        build(Product, using="dirty")


def test_a_read_only_server_is_taken_for_a_replica():
    outside("SET GLOBAL read_only = 1")
    try:
        with pytest.raises(CommandError, match="REPLICAS"):
            build(Product)
    finally:
        outside("SET GLOBAL read_only = 0")


def test_another_programs_truncate_is_missed_until_reindex():
    Grouped.objects.create(pk="gone", rest=0)
    build(Grouped)
    outside("TRUNCATE kinds_grouped")
    mirror_of(Grouped).store.void()
    assert Grouped.objects.redis_required().count() == 1
    build(Grouped)
    assert Grouped.objects.redis_required().count() == 0
