"""The catalogue is read for all models at once, and tells of each what a look at it alone does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from django.db import connection, connections, models, transaction

from django_redis_index import NotServed, _process
from django_redis_index.database import inspecting
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import invalidate, locate
from tests.apps.press.models import Shop
from tests.apps.store.models import Category, Product
from tests.support import VENDOR, eventually, mirror_of, outside
from tests.support.aliases import alias, run
from tests.support.judge import same

FEW = 10


@pytest.fixture(autouse=True)
def wildcard(configure):
    configure(MODELS={"*": {}})


def database():
    return database_of(connections["default"])


def all_sites(**options):
    found = {}
    for declaration in registry.everything():
        with suppress(NotServed):
            found[declaration] = locate(declaration, database(), **options).site
    return found


def has_unique_name(model):
    return mirror_of(model).site.dialect.is_unique(model._meta.get_field("name"))


@contextmanager
def locked(table):
    statements = {
        "postgresql": ["BEGIN", f"LOCK TABLE {table}"],
        "mysql": [f"LOCK TABLES {table} WRITE"],
        "sqlite": ["BEGIN IMMEDIATE"],
    }
    with closing(connections.create_connection("default")) as other, closing(other.cursor().cursor) as cursor:
        for statement in statements[VENDOR]:
            cursor.execute(statement)
        yield


def test_all_models_are_located_with_a_few_statements(statements):
    together = all_sites()
    assert len(statements) <= FEW < 30 < len(together)
    assert together == all_sites(afresh=True)


def test_also_in_a_transaction_that_follows_one_with_ddl(scratch, statements):
    scratch.create(scratch.model("Row"))
    statements.clear()
    with transaction.atomic():
        all_sites()
    assert len(statements) <= FEW


@pytest.mark.parametrize("name", ["missing", "a.b.c", 'a"."b"."c"."d', "back\\", "it's 100%", "\U0001f600"])
def test_an_odd_name_spoils_nothing_for_the_others(scratch, statements, name):
    scratch.register(scratch.model("Odd", {"db_table": name}))
    with transaction.atomic():
        assert mirror_of(Product).site.refusal == mirror_of(Shop).site.refusal == ""
        assert Product.objects.count() == 0
    assert len(statements) <= FEW


@pytest.mark.only("sqlite", "mysql")
def test_a_view_whose_table_is_gone(scratch, statements):
    scratch.table("scratch_gone", "(id integer PRIMARY KEY)")
    scratch.sql("CREATE VIEW scratch_seen AS SELECT id FROM scratch_gone", "DROP VIEW scratch_seen")
    outside("DROP TABLE scratch_gone")
    scratch.register(scratch.model("Seen"))
    assert mirror_of(Product).site.refusal == mirror_of(Shop).site.refusal == ""
    assert len(statements) <= FEW


@pytest.mark.only("postgresql")
def test_a_table_in_a_schema_that_is_closed_to_the_role(scratch):
    scratch.sql("CREATE SCHEMA closed; CREATE TABLE closed.row (id bigint)", "DROP SCHEMA closed CASCADE")
    scratch.sql("CREATE USER reader", "DROP OWNED BY reader; DROP USER reader")
    outside("GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
    scratch.register(closed := scratch.model("Row", {"db_table": '"closed"."row"'}))
    with alias("reader", USER="reader"), transaction.atomic("reader"):
        assert mirror_of(Product, "reader").site.refusal == ""
        with pytest.raises(NotServed, match="missing"):
            mirror_of(closed, "reader")
        assert Product.objects.using("reader").count() == 0
    assert mirror_of(closed).site.schema == "closed"


def test_a_lock_on_another_table_is_not_waited_for(scratch, statements):
    if VENDOR == "postgresql":
        scratch.table("scratch_event", "(id bigint PRIMARY KEY) PARTITION BY RANGE (id)")
        outside("CREATE TABLE early PARTITION OF scratch_event DEFAULT")
        scratch.register(scratch.model("Event"))
    limits = {"postgresql": {"options": "-c lock_timeout=1"}, "sqlite": {"timeout": 0}}
    limit = limits.get(VENDOR, {"init_command": "SET lock_wait_timeout = 1"})
    with alias("hasty", limit), locked("early" if VENDOR == "postgresql" else "press_shop"):
        found = [mirror_of(model, "hasty").site for model in (Product, Category, Shop)]
    assert len(statements) <= FEW
    assert found == [mirror_of(model).site for model in (Product, Category, Shop)]


@pytest.mark.only("mysql")
def test_nor_is_ddl_that_holds_one_table_and_waits_for_another(scratch, statements):
    for name in ("scratch_held", "scratch_used"):
        scratch.table(name, "(id bigint PRIMARY KEY)")
    scratch.register(scratch.model("Held"))
    waiting = "SELECT 1 FROM information_schema.processlist WHERE state = 'Waiting for table metadata lock'"
    with ThreadPoolExecutor() as pool, locked("scratch_used"):
        dropping = pool.submit(outside, "DROP TABLE scratch_held, scratch_used")
        eventually(lambda: outside(waiting))
        with alias("hasty", {"read_timeout": 10}):
            assert mirror_of(Product, "hasty").site.refusal == mirror_of(Shop, "hasty").site.refusal == ""
        assert len(statements) <= FEW and not dropping.done()


@pytest.mark.only("postgresql")
def test_a_partition_of_a_partition_that_is_unlogged(scratch):
    scratch.table("scratch_event", "(id bigint PRIMARY KEY) PARTITION BY RANGE (id)")
    outside("CREATE TABLE early PARTITION OF scratch_event DEFAULT PARTITION BY RANGE (id)")
    outside("CREATE UNLOGGED TABLE earliest PARTITION OF early DEFAULT")
    scratch.register(event := scratch.model("Event"))
    assert "unlogged" in mirror_of(event).site.refusal


def test_a_table_that_was_missing_at_the_look_is_found(scratch):
    rows = scratch.register(model := scratch.model("Late"))
    mirror_of(Product)
    scratch.table("scratch_late", "(id bigint NOT NULL PRIMARY KEY)")
    assert mirror_of(model).site.refusal == ""
    assert list(rows.redis_filter()) == []


@pytest.mark.parametrize("cause", ["time", "our own DDL", "a migration", "new settings"])
def test_a_look_is_not_used_once_it_is_outdated(scratch, monkeypatch, cause):
    model = scratch.create(scratch.model("Row", name=models.IntegerField()))
    scratch.register(model)
    monkeypatch.setattr(inspecting, "KEPT_SECONDS", -1 if cause == "time" else 3600)
    mirror_of(Product)
    change = "CREATE UNIQUE INDEX scratch_name ON scratch_row (name)"
    run(connection, change) if cause == "our own DDL" else outside(change)
    {"a migration": invalidate, "new settings": _process.reset}.get(cause, bool)()
    assert has_unique_name(model)


@pytest.mark.only("sqlite", "postgresql")
def test_ddl_that_is_rolled_back_leaves_no_trace_for_other_models(scratch):
    model = scratch.create(scratch.model("Row", name=models.IntegerField()))
    scratch.register(model)
    with transaction.atomic():
        run(connection, "CREATE UNIQUE INDEX scratch_name ON scratch_row (name)")
        mirror_of(Product)
        transaction.set_rollback(True)
    assert not has_unique_name(model)


def test_a_column_that_another_program_changes_after_the_look(scratch):
    model = scratch.create(scratch.model("Row", name=models.IntegerField()))
    rows = scratch.mirror(model)
    model.objects.create(pk=1, name=1)
    invalidate()
    mirror_of(Product)
    outside("ALTER TABLE scratch_row DROP COLUMN name")
    outside("ALTER TABLE scratch_row ADD COLUMN name integer")
    mirror_of(model).store.void()
    expected = list(models.QuerySet(model).values_list("name"))
    for _ in range(2):
        assert list(rows.redis_filter().values_list("name")) == expected == [(None,)]
    assert len(same(rows.all())) == 1


@pytest.mark.only("postgresql")
def test_of_many_tenants_only_a_few_get_a_look_at_all_their_tables(scratch, monkeypatch):
    sizes, inspect = [], type(database()).inspect
    monkeypatch.setattr(
        type(database()), "inspect", lambda self, asked: sizes.append(len(asked)) or inspect(self, asked)
    )
    monkeypatch.setattr(inspecting, "MAX_KEPT", 2)
    with alias("roaming") as roaming:
        for tenant in ("first", "second", "third", "fourth"):
            scratch.sql(f"CREATE SCHEMA {tenant}", f"DROP SCHEMA {tenant} CASCADE")
            outside(f"CREATE TABLE {tenant}.store_category (LIKE store_category INCLUDING ALL)")
            run(roaming, f"SET search_path = {tenant}, public")
            assert mirror_of(Category, "roaming").site.schema == tenant
    assert [size > 1 for size in sizes] == [True, True, False, False]
