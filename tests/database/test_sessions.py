"""An answer belongs to the server, role, schema, snapshot and settings of the connection that asks."""

import sys
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.contrib.postgres.search import SearchVector
from django.db import ProgrammingError, connection, connections, models, transaction
from django.db.backends.signals import connection_created
from django.db.models import Aggregate, CharField, QuerySet

from django_redis_index import NotServed, UniqueIndex, read_scope
from django_redis_index.capture.writes import writes_of
from django_redis_index.database.vendors import database_of
from example_project.servers import Postgres
from tests.apps.press.models import Book
from tests.apps.store.models import Product
from tests.support import build, child, child_environment, expire_lease, outside
from tests.support.aliases import LOG, STORE, add_schema_aside, alias, create_tables, run, skus
from tests.support.press import elsewhere, in_scope

pytestmark = pytest.mark.usefixtures("long_lease")
postgresql = pytest.mark.only("postgresql")


@pytest.fixture(autouse=True)
def new_session():
    yield
    connection.close()


@pytest.fixture
def aside(scratch):
    add_schema_aside(scratch)
    assert skus("default") == ["public"]


def sku(using="default"):
    return Product.objects.using(using).get().sku


def replica(options=None, **changes):
    return alias("replica", options, TEST={"MIRROR": "default"}, **changes)


def test_a_replica_that_sees_the_same_is_served():
    Product.objects.create(sku="same")
    build(Product)
    with replica():
        assert in_scope(lambda: sku("replica")) == {"indexes"}


@postgresql
def test_a_replica_with_a_search_path_of_its_own(aside):
    with replica({"options": "-c search_path=aside,public"}):
        assert in_scope(lambda: sku("replica")) == {"database"}
        assert Product.objects.using("replica").redis_get().sku == "aside"
    with replica() as moving:
        assert in_scope(lambda: sku("replica")) == {"indexes"}
        run(moving, "SET search_path = aside, public")
        assert in_scope(lambda: sku("replica")) == {"database"}


@postgresql
def test_a_replica_whose_role_may_not_read_the_table(aside, scratch):
    scratch.sql("CREATE ROLE guest LOGIN", "DROP ROLE guest")
    assert in_scope(sku) == {"indexes"}
    with replica(USER="guest"), read_scope(), pytest.raises(ProgrammingError, match="permission denied"):
        sku("replica")


@postgresql
@pytest.mark.parametrize(
    "options", [{"isolation_level": 3}, {"options": r"-c default_transaction_isolation=repeatable\ read"}]
)
def test_a_replicas_transaction_keeps_its_snapshot(aside, options):
    with replica(options), transaction.atomic("replica"):
        assert sku("replica") == "public"
        Product.objects.update(sku="later")
        assert in_scope(lambda: sku("replica")) == {"transaction"}


@pytest.mark.only("postgresql", "mysql")
def test_a_replicas_transaction_reads_its_own_writes():
    Product.objects.create(sku="before")
    build(Product)
    with replica(), transaction.atomic("replica"):
        Product.objects.using("replica").update(sku="uncommitted")
        assert in_scope(lambda: sku("replica")) == {"transaction"}


@postgresql
@pytest.mark.slow
def test_an_alias_that_is_pointed_at_another_server():
    with Postgres() as server, alias("moving") as moving:
        there = server.settings(moving.settings_dict["NAME"])
        Product.objects.create(sku="here")
        build(Product, using="moving")
        assert skus("moving") == ["here"]
        moving.settings_dict["PORT"] = there["PORT"]
        with pytest.raises(NotServed, match="changed since it connected"):
            skus("moving")
        moving.close()
        with alias("setup", PORT=there["PORT"]) as setup:
            create_tables(setup, *STORE, *LOG)
            Product.objects.using("setup").create(sku="there")
        assert Product.objects.using("moving").redis_get().sku == "there"
        moving.close()


@postgresql
def test_a_backend_that_chooses_the_schema_in_its_own_way(aside, monkeypatch):
    class DatabaseWrapper(type(connections["default"])):
        path = "public"

        def create_cursor(self, name=None):
            self.connection.cursor().execute(f"SET search_path = {self.path}")
            return super().create_cursor(name)

    monkeypatch.setitem(sys.modules, "own.base", SimpleNamespace(DatabaseWrapper=DatabaseWrapper))
    with alias("own", ENGINE="own", TEST={"MIRROR": "default"}) as own:
        for own.path in ("public", "aside"):
            assert in_scope(lambda: sku("own")) == {"database"}


def test_a_backend_that_only_migrates_in_its_own_way_is_served(monkeypatch):
    usual = type(connections["default"])
    editor = type("Editor", (usual.SchemaEditorClass,), {})
    module = SimpleNamespace(DatabaseWrapper=type("DatabaseWrapper", (usual,), {"SchemaEditorClass": editor}))
    monkeypatch.setitem(sys.modules, "careful.base", module)
    Product.objects.create(sku="served")
    with alias("careful", ENGINE="careful"):
        build(Product, using="careful")
        assert skus("careful") == ["served"]


@postgresql
@pytest.mark.parametrize(
    "statement",
    [
        "SELECT enter()",
        "DO $$ BEGIN PERFORM enter(); END $$",
        "/* a tenant */ set schema 'aside'",
        "SET /* a tenant */ search_path = aside",
        "UPDATE pg_settings SET setting = 'aside' WHERE name = 'search_path'",
        "callproc",
        "SELECT Set_Config('search' || '_path', 'aside', false)",
    ],
)
def test_any_statement_may_move_the_search_path(aside, scratch, statement):
    body = "BEGIN PERFORM set_config('search_path', 'aside', false); END"
    scratch.sql(
        f"CREATE FUNCTION enter() RETURNS void LANGUAGE plpgsql AS $$ {body} $$", "DROP FUNCTION enter"
    )
    if statement == "callproc":
        connection.cursor().callproc("enter")
    else:
        run(connection, statement)
    assert Product.objects.redis_get().sku == "aside"
    run(connection, "RESET search_path")
    assert skus("default") == ["public"]


@postgresql
def test_a_receiver_that_moves_only_some_connections_gets_its_turn(aside):
    def enter(connection, **kwargs):
        if tenant:
            connection.connection.cursor().execute(f"SET search_path = {tenant}")

    connection_created.connect(enter)
    try:
        for tenant in (None, "aside", None):
            connection.close()
            assert Product.objects.redis_get().sku == (tenant or "public")
            connection.close()
            assert async_to_sync(Product.objects.redis_filter().aget)().sku == (tenant or "public")
    finally:
        connection_created.disconnect(enter)


_ENTER = "SET search_path = {}"


@postgresql
def test_a_wrapper_that_sets_the_path_on_the_drivers_cursor(aside):
    def enter(cursor):
        cursor.execute(_ENTER.format("aside"))

    class Tenancy:
        def __call__(self, execute, sql, params, many, context):
            enter(context["cursor"].cursor)
            return execute(sql, params, many, context)

    with connection.execute_wrapper(Tenancy()):
        assert Product.objects.redis_get().sku == "aside"


@postgresql
def test_a_wrapper_that_is_put_first(aside):
    def enter(execute, sql, params, many, context):
        execute("SET search_path = aside", None, False, context)
        return execute(sql, params, many, context)

    connection.execute_wrappers.insert(0, enter)
    try:
        assert Product.objects.redis_get().sku == "aside"
    finally:
        connection.execute_wrappers.remove(enter)


@postgresql
def test_a_connection_that_prepares_every_statement():
    with alias("preparing", {"server_side_binding": True, "prepare_threshold": 0}):
        products = Product.objects.using("preparing")
        build(Product, using="preparing")
        products.bulk_create(Product(sku=str(at)) for at in range(300))
        assert products.redis_required().count() == 300


def test_a_wrapper_that_only_watches_or_comments_costs_nothing():
    def commenting(execute, sql, *rest):
        return execute(sql.replace(" ", " /* it's a view */ ", 1) + " -- of a site", *rest)

    Product.objects.create(sku="served")
    build(Product)
    with connection.execute_wrapper(commenting):
        assert sku() == "served"
        assert (in_scope(sku), in_scope(sku)) == ({"indexes"}, {"memory"})


def test_a_wrapper_that_was_seen_to_rewrite_a_query_keeps_reads_on_sql():
    def hiding(execute, sql, *rest):
        return execute(f"{sql} WHERE stock > 0", *rest)

    Product.objects.create(sku="sold out")
    build(Product)
    with connection.execute_wrapper(hiding):
        assert Product.objects.count() == 0
        assert in_scope(Product.objects.count) == {"database"}
    assert in_scope(Product.objects.count) == {"indexes"}


@contextmanager
def by_set(name, value):
    run(connection, f"SET {name} = '{value}'")
    yield


@contextmanager
def by_set_local(name, value):
    with transaction.atomic():
        run(connection, f"SET LOCAL {name} TO '{value}'")
        yield


@contextmanager
def by_set_config(name, value):
    run(connection, "SELECT %s, set_config(%s, %s, false)", [1, name, value])
    yield


@postgresql
@pytest.mark.parametrize("setting", [by_set, by_set_local, by_set_config])
def test_a_remembered_answer_belongs_to_the_sessions_settings(press, setting):
    def found():
        return Book.objects.annotate(words=SearchVector("title")).filter(words="books").count()

    for expected in ({"unsupported"}, {"remembered"}):
        for language, count in (("english", 20), ("simple", 0)):
            with setting("default_text_search_config", language):
                assert (elsewhere(found), found()) == (expected, count)
                assert in_scope(Book.objects.count) <= {"indexes", "memory"}


@postgresql
def test_the_session_is_asked_once_after_a_change_and_not_for_a_harmless_one(press, statements):
    def found():
        return Book.objects.filter(details__has_key="tags").count()

    in_scope(found)
    for statement, asked in (("SET statement_timeout = 9000", 0), ("SET LOCAL hnsw.ef_search = 100", 1)):
        statements.clear()
        with transaction.atomic():
            run(connection, statement)
            in_scope(found), in_scope(found)
        assert sum("current_setting(name" in each for each in statements) == asked


def test_djangos_proxy_shares_what_is_known_of_its_connection():
    own = connections["default"]
    known = writes_of(own)
    assert writes_of(connection) is known
    assert database_of(connection) is database_of(own) is known.database


@pytest.mark.only("mysql")
def test_a_remembered_answer_belongs_to_a_mysql_sessions_settings(press):
    def joined():
        return Book.objects.aggregate(
            all=Aggregate("title", function="GROUP_CONCAT", output_field=CharField())
        )

    in_scope(joined)
    run(connection, "SET SESSION group_concat_max_len = 8")
    assert (in_scope(joined), in_scope(joined)) == ({"unsupported"}, {"memory"})
    run(connection, "/*!40101 SET @@foreign_key_checks = 1, sql_select_limit = 2 */")
    assert in_scope(lambda: list(Book.objects.order_by("pk"))) == {"database"}


@pytest.mark.only("mysql")
@pytest.mark.parametrize("statements", [["/* mine */ BEGIN"], ["BEGIN", "COMMIT AND CHAIN"]])
def test_a_raw_transactions_rows_stay_out_of_redis(statements):
    Product.objects.create(pk=1, sku="committed")
    build(Product)
    for statement in statements:
        run(connection, statement)
    Product.objects.filter(pk=1).update(sku="rolled back")
    run(connection, "ROLLBACK")
    assert skus("default") == ["committed"]


@pytest.mark.only("sqlite")
def test_a_pragma_that_changes_like(press):
    def found():
        return Book.objects.filter(title__contains="BOOK").count()

    assert (in_scope(found), found()) == ({"no-index"}, 20)
    run(connection, "PRAGMA case_sensitive_like = ON")
    in_scope(found)
    assert found() == 0


@postgresql
@pytest.mark.parametrize("statement", ["SET TIME ZONE 'Asia/Tokyo'", "SET extra_float_digits = -10"])
def test_a_session_that_gets_other_values_neither_reads_nor_fills_a_mirror(settings, statement):
    settings.USE_TZ = False
    noon = datetime(2024, 1, 1, 12)
    Product.objects.create(pk=1, sku="A-1", created=noon)
    build(Product)
    run(connection, statement)
    assert in_scope(lambda: Product.objects.get().created) == {"database"}
    Product.objects.filter(pk=1).update(stock=1)
    outside("UPDATE store_product SET name = 'changed'")
    expire_lease(Product)
    assert Product.objects.redis_get().name == "changed"
    connection.close()
    assert Product.objects.redis_required().get().created == noon


def test_a_value_counts_as_the_database_would_get_it(scratch):
    tenant = "north"

    class Keyed(models.CharField):
        def get_db_prep_value(self, value, connection, prepared=False):
            return f"{tenant}:{value}"

    member = scratch.create(scratch.model("Member", email=Keyed(max_length=20, unique=True)))
    for tenant in ("north", "south"):  # noqa: B007
        member.objects.create(email="ann")
    scratch.mirror(member, indexes=[UniqueIndex("email")])
    for tenant in ("north", "south"):
        assert in_scope(lambda: QuerySet(member).get(email="ann")) == {"indexes"}
        assert QuerySet(member).get(email="ann").email == f"{tenant}:ann"


@pytest.mark.only("sqlite")
def test_a_fork_of_a_database_in_memory_has_mirrors_of_its_own():
    """As the workers of `manage.py test --parallel` are."""
    code = """
        import os
        from django.core.management import call_command
        from tests.apps.store.models import Product
        from tests.support import mirror_of

        call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
        print(mirror_of(Product).store.base)
        os.wait() if os.fork() else (print(mirror_of(Product).store.base), os._exit(0))
    """
    in_memory = {"default": connection.settings_dict | {"NAME": ":memory:"}}
    assert len(set(child(code, env=child_environment(DATABASES=in_memory)).split())) == 2
