"""A write that reaches a mirrored table inside the database is read back at once, as any other is."""

import pytest
from django.db import connection, transaction

from tests.apps.store.models import Category, Product, Tag
from tests.support import VENDOR, build, outside
from tests.support.aliases import run

pytestmark = pytest.mark.usefixtures("long_lease")


@pytest.fixture(autouse=True)
def products(long_lease):
    Product.objects.bulk_create([Product(pk=1, sku="A"), Product(pk=2, sku="B")])
    build(Product)


@pytest.fixture
def trigger(scratch):
    def create(event, table, statement):
        scratch.callback(
            run, connection, "DROP FUNCTION own CASCADE" if VENDOR == "postgresql" else "DROP TRIGGER own"
        )
        action = f"BEGIN {statement}; END"
        if VENDOR == "postgresql":
            body = f"BEGIN {statement}; RETURN NULL; END"
            run(connection, f"CREATE FUNCTION own() RETURNS trigger LANGUAGE plpgsql AS $${body}$$")
            action = "EXECUTE FUNCTION own()"
        run(connection, f"CREATE TRIGGER own AFTER {event} ON {table} FOR EACH ROW {action}")

    return create


def is_read_back(write):
    with transaction.atomic():
        write()
        assert Product.objects.redis_get(pk=2).stock == 7
    assert Product.objects.redis_required().get(pk=2).stock == 7


@pytest.mark.parametrize("model", [Tag, Category], ids=["not mirrored", "mirrored"])
def test_a_trigger_on_another_table(trigger, model):
    trigger("INSERT", model._meta.db_table, "UPDATE store_product SET stock = 7")
    is_read_back(lambda: model.objects.create(name="new"))


@pytest.mark.only("postgresql", "sqlite")
def test_a_trigger_that_writes_sibling_rows(trigger):
    trigger("UPDATE OF name", "store_product", "UPDATE store_product SET stock = 7 WHERE id <> NEW.id")
    is_read_back(lambda: Product.objects.filter(pk=1).update(name="new"))


def test_a_trigger_that_writes_no_mirrored_table_leaves_reads_on_redis(trigger):
    trigger("INSERT", "store_category", "DELETE FROM store_tag")
    with transaction.atomic():
        Category.objects.create(name="new")
        assert Product.objects.redis_required().count() == 2


@pytest.mark.only("postgresql", "mysql")
def test_a_view(scratch):
    scratch.callback(outside, "DROP VIEW stocks")
    run(connection, "CREATE VIEW stocks AS SELECT id, stock FROM store_product")
    is_read_back(lambda: run(connection, "UPDATE stocks SET stock = 7"))


@pytest.mark.only("postgresql")
def test_a_partition_by_its_own_name(scratch):
    scratch.table("scratch_event", "(id bigint PRIMARY KEY) PARTITION BY RANGE (id)")
    run(connection, "CREATE TABLE early PARTITION OF scratch_event FOR VALUES FROM (0) TO (9)")
    rows = scratch.mirror(scratch.model("Event"))
    run(connection, "INSERT INTO early VALUES (1)")
    assert rows.redis_required().count() == 1


def test_a_cascade_that_the_model_does_not_know(scratch):
    key = "FOREIGN KEY (id) REFERENCES store_tag (id) ON DELETE CASCADE"
    scratch.callback(outside, "DROP TABLE scratch_note")
    run(connection, f"CREATE TABLE scratch_note (id bigint NOT NULL PRIMARY KEY, {key})")
    tag, rows = Tag.objects.create(), scratch.register(scratch.model("Note"))
    rows.create(pk=tag.pk)
    if VENDOR == "mysql":
        assert "fires no trigger" in rows.redis_explain()
    else:
        build(rows.model)
        assert rows.redis_required().count() == 1
    tag.delete()
    assert rows.redis_filter().count() == 0
