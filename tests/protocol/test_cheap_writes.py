"""A write costs only what it must: nothing if no stored column changes, and no void if its row is known."""

import pytest
from django.db import connection, models, transaction
from django.db.models import F, Q

from django_redis_index import SortedIndex
from tests.apps.store.models import Product
from tests.support import VENDOR, mirror_of, outside
from tests.support.judge import same
from tests.support.staging import TABLE, agrees, drain, shown, stopped, write_outside

pytestmark = pytest.mark.usefixtures("long_lease")


def pages(scratch, more=(), **options):
    fields = {"slug": models.CharField(max_length=20, unique=True), "views": models.IntegerField(default=0)}
    model = scratch.create(scratch.model("Page", **fields, **dict(more)))
    model.objects.create(pk=1, slug="home")
    rows = scratch.mirror(model, defer=["views"], **options)
    model.objects.filter(pk=1).update(slug="home")  # a process's first write looks at the log
    return rows


def voids(model):
    return mirror_of(model).store.look()[0].own(b"void")


@pytest.mark.parametrize("lookup", [{"pk": 1}, {"slug": "home"}, {"views__gte": 0}])
def test_a_view_counter_costs_no_statement_and_no_lease(scratch, statements, reads, lookup):
    rows = pages(scratch)
    statements.clear()
    with transaction.atomic():
        rows.filter(**lookup).update(views=F("views") + 1)
        assert rows.redis_get(pk=1).slug == "home"
    assert (rows.redis_get(pk=1).views, reads, statements) == (1, ["redis"] * 2, [])


def test_a_column_that_the_condition_reads_is_synced(scratch):
    rows = pages(scratch, condition=Q(views__lt=5), indexes=[SortedIndex("slug")])
    rows.filter(pk=1).update(views=9)
    assert rows.redis_filter(views__lt=5).count() == 0


def test_a_column_that_feeds_a_generated_one_is_synced(scratch):
    twice = models.GeneratedField(
        expression=F("views") * 2, output_field=models.IntegerField(), db_persist=True
    )
    rows = pages(scratch, {"twice": twice})
    rows.filter(pk=1).update(views=4)
    assert rows.redis_required().get(pk=1).twice == 8


@pytest.mark.only("postgresql", "mysql")
def test_a_column_that_a_trigger_sets_is_synced(scratch):
    rows = pages(scratch)
    if VENDOR == "postgresql":
        body = "$$BEGIN NEW.slug := 'seen'; RETURN NEW; END$$"
        scratch.sql(
            f"CREATE FUNCTION seen() RETURNS trigger LANGUAGE plpgsql AS {body}", "DROP FUNCTION seen CASCADE"
        )
    action = "EXECUTE FUNCTION seen()" if VENDOR == "postgresql" else "SET NEW.slug = 'seen'"
    connection.cursor().execute(f"CREATE TRIGGER seen BEFORE UPDATE ON scratch_page FOR EACH ROW {action}")
    rows.filter(pk=1).update(views=4)
    assert rows.redis_required().get(pk=1).slug == "seen"


@pytest.mark.only("mysql")
def test_a_column_that_the_server_sets_on_update_is_synced(scratch):
    model = scratch.create(
        scratch.model("Page", views=models.IntegerField(), seen=models.DateTimeField(null=True))
    )
    outside("ALTER TABLE scratch_page MODIFY seen datetime(6) NULL ON UPDATE CURRENT_TIMESTAMP(6)")
    model.objects.create(pk=1, views=0)
    rows = scratch.mirror(model, defer=["views"])
    rows.filter(pk=1).update(views=4)
    assert same(rows.all())[0].seen


def test_an_update_by_a_unique_value_keeps_the_lease(products):
    before = voids(Product)
    Product.objects.filter(sku__in=["A-1", "A-2"]).update(name="new")
    assert ([shown(each) for each in products[1:3]], voids(Product)) == (["new", "new"], before)
    agrees()


def test_a_unique_value_that_moves_on_before_the_sync_does_not_hide_the_write(products):
    def swap():
        write_outside(products[1], sku="gone")
        write_outside(products[2], sku="A-1")

    with stopped(lambda: Product.objects.filter(sku="A-1").update(name="new"), after="ticket"):
        swap()
    assert shown(products[1]) == "new"


def test_a_write_that_finds_no_row_leaves_redis_alone(products):
    drain()
    before = voids(Product)
    assert Product.objects.filter(stock=-1).update(name="new") == 0
    connection.cursor().execute(f"DELETE FROM {connection.ops.quote_name(TABLE)} WHERE stock = -1")
    assert voids(Product) == before
