"""A write through Django is visible as soon as it has committed, in every process."""

import time

import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, IntegrityError, connection, transaction
from django.db.models.signals import post_save, pre_save
from django.test.utils import override_settings

from django_redis_index import NotServed, bulk_writes
from django_redis_index.capture.writes import MAX_PENDING, writes_of
from django_redis_index.models import Change
from django_redis_index.store.transport import Transport
from django_redis_index.sync import trimming
from tests.apps.store.models import Product, Tag
from tests.apps.writing.models import Cafe, Guest, Landmark, Place
from tests.support import VENDOR, build, mirror_of, outside, spawn
from tests.support.judge import same
from tests.support.write_cases import CASES, PLACES, change, fill, key, one, picture, row, sql

READER = """
    from django.apps import apps
    from tests.support.write_cases import picture
    for line in sys.stdin:
        try:
            print(picture([apps.get_model(label) for label in line.split()], by_redis=True))
        except Exception as error:
            print(repr(error))
"""


@pytest.fixture(scope="module", autouse=True)
def long_lease():
    """The end of a lease would bring a missed write in after all."""
    with override_settings(REDIS_INDEX=settings.REDIS_INDEX | {"MAX_LAG": 3600}):
        yield


@pytest.fixture(scope="module")
def elsewhere(long_lease):
    """The picture that Redis gives another process."""
    with spawn(READER) as process:

        def look(models=(Product,)):
            print(*(model._meta.label for model in models), file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        yield look


@pytest.fixture
def products():
    fill([Product])
    build(Product)
    return picture([Product], by_redis=True)


@pytest.fixture
def scripts(monkeypatch):
    """The calls that reach Redis."""
    calls, run = [], Transport.run
    monkeypatch.setattr(Transport, "run", lambda self, batch: calls.extend(batch) or run(self, batch))
    return calls


def voids(models):
    return [view.own(b"void") for model in models for view in mirror_of(model).store.look()]


def truth():
    return picture([Product], by_redis=False)


@pytest.mark.parametrize("name", CASES)
def test_is_visible_at_once(name, elsewhere, caplog):
    write, models, synced, _ = CASES[name]
    fill(models)
    build(*models)
    before, voided = picture(models, by_redis=True), voids(models)
    write()
    expected = picture(models, by_redis=False)
    assert elsewhere(models) == expected != before
    assert picture(models, by_redis=True) == expected
    assert not synced or voids(models) == voided
    assert [record for record in caplog.records if record.levelname == "ERROR"] == []


def test_flush_empties_the_mirror(products, elsewhere):
    call_command("flush", interactive=False, verbosity=0)
    assert elsewhere() == truth() != products


def test_a_proxy_gets_its_own_class():
    fill(PLACES)
    build(Place)
    assert {type(each) for each in same(Landmark.objects.order_by("name"))} == {Landmark}


@pytest.mark.parametrize("name", ["create", "save", "delete", "update everything", "set links", "raw SQL"])
def test_a_rollback_leaves_no_trace(name, products, elsewhere, scripts):
    logged = Change._base_manager.count()
    with transaction.atomic():
        CASES[name].write()
        assert elsewhere() == products
        transaction.set_rollback(True)
    assert scripts == []
    assert Change._base_manager.count() == logged
    with transaction.atomic():  # and the next transaction has written nothing
        assert picture([Product], by_redis=True) == elsewhere() == products


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("kept_first", [False, True])
def test_a_savepoint_takes_back_only_its_own(products, elsewhere, by_hand, kept_first):
    with transaction.atomic():
        if kept_first:
            change(row(Product, 2), color="kept")
        with transaction.atomic(savepoint=not by_hand):
            mark = connection.savepoint() if by_hand else None
            change(row(Product), color="undone")
            Product.objects.create(sku="undone")
            connection.savepoint_rollback(mark) if by_hand else transaction.set_rollback(True)
        if not kept_first:
            change(row(Product, 2), color="kept")
    assert elsewhere() == truth()
    assert "kept" in truth()
    assert "undone" not in truth()


def test_a_transaction_reads_what_it_wrote_from_sql(reads):
    fill([Product, Place])
    build(Product, Place)
    with transaction.atomic():
        assert Product.objects.redis_get(sku="1").stock == 0
        one().update(stock=5)
        assert Product.objects.redis_get(sku="1").stock == 5
        assert Place.objects.redis_get(pk=key(2)).name == "park"
    assert Product.objects.redis_get(sku="1").stock == 5
    assert reads == ["redis", "transaction", "redis", "redis"]


def test_a_commit_that_fails_leaves_no_trace(products, elsewhere):
    with pytest.raises(IntegrityError), transaction.atomic():
        change(row(Product), color="undone")
        change(row(Product, 2), category_id=key(9))
    assert picture([Product], by_redis=True) == elsewhere() == products


@pytest.mark.parametrize(
    "write",
    [
        lambda: Product.objects.create(sku="1"),
        lambda: change(row(Product), sku="2"),
        lambda: sql("update store_product set nothing_like_it = 1"),
    ],
)
def test_a_failed_write_raises_the_databases_own_error(products, write):
    with pytest.raises(DatabaseError):
        write()
    assert picture([Product], by_redis=True) == products


def test_a_manual_commit_is_not_outrun(products, elsewhere):
    transaction.set_autocommit(False)
    try:
        change(row(Product), color="blue")
        transaction.commit()
        assert elsewhere().startswith("InTransaction")
    finally:
        transaction.set_autocommit(True)
    assert elsewhere() == truth() != products


@pytest.mark.parametrize("model", [Product, Cafe])
def test_another_receiver_finds_the_new_row(model):
    build(model)
    seen = []

    def receiver(instance, **kwargs):
        seen.append(model.objects.redis_required().get(pk=instance.pk).name)

    post_save.connect(receiver)
    try:
        change(model.objects.create(name="first"), name="second")
    finally:
        post_save.disconnect(receiver)
    assert seen == ["first", "second"]


def test_a_row_that_a_receiver_inserts_is_not_taken_for_ours(products, elsewhere):
    def receiver(instance, **kwargs):
        Product._base_manager.bulk_create([Product(sku="the receiver's")])

    pre_save.connect(receiver, Product)
    try:
        Product.objects.create(sku="ours")
    finally:
        pre_save.disconnect(receiver, Product)
    assert elsewhere() == truth()
    assert Product.objects.count() == 5


def test_an_earlier_commit_hook_finds_the_row_and_may_raise(products, elsewhere):
    def hook():
        raise LookupError(Product.objects.redis_required().get(sku="1").color)

    with pytest.raises(LookupError, match="blue"), transaction.atomic():
        transaction.on_commit(hook)
        change(row(Product), color="blue")
    assert elsewhere() == truth()


def test_a_write_during_an_open_iterator(products, elsewhere):
    for product in Product.objects.order_by("pk").iterator(chunk_size=1):
        change(product, stock=5)
    assert elsewhere() == truth() != products


def test_a_new_connection_is_watched_too(products, elsewhere):
    with pytest.raises(DatabaseError), transaction.atomic():
        change(row(Product), color="undone")
        connection.close()
        raise DatabaseError
    change(row(Product, 2), color="blue")
    assert elsewhere() == truth()
    assert "undone" not in truth()
    assert connection.execute_wrappers == [writes_of(mirror_of(Product).database.connection)]


def test_this_machines_clock_does_not_matter(products, elsewhere, monkeypatch):
    for shift, color in ((600, "ahead"), (-600, "behind")):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda now=time.time, shift=shift: now() + shift)
            change(row(Product), color=color)
        assert color in elsewhere()


def test_a_long_transaction_only_voids(products, scripts):
    with transaction.atomic():
        for number in range(150):
            Product.objects.create(sku=f"new {number}")
        assert scripts == []
    assert [each.script.name for each in scripts] == ["void"]
    assert Product.objects.redis_required().count() == 153


def test_a_huge_transaction_keeps_no_list_of_rows(products):
    mirror = mirror_of(Product)
    with transaction.atomic():
        Product.objects.bulk_create(Product(sku=f"bulk {number}") for number in range(MAX_PENDING))
        Product.objects.create(sku="one more")
        assert writes_of(mirror.database.connection).pending == {mirror: None}
    assert Product.objects.redis_required().count() == MAX_PENDING + 4


def test_bulk_writes_leaves_redis_alone_until_its_end(products, scripts):
    with bulk_writes():
        change(row(Product), color="blue")
        assert Product.objects.redis_get(sku="1").color == "blue"
        with pytest.raises(NotServed):
            Product.objects.redis_required().count()
        assert scripts == []
    assert picture([Product], by_redis=True) == truth()


def test_an_inner_bulk_writes_reads_what_the_outer_has_written(products):
    with bulk_writes():
        change(row(Product), color="blue")
        with bulk_writes():
            assert Product.objects.redis_get(sku="1").color == "blue"
    assert picture([Product], by_redis=True) == truth()


def test_a_transaction_reads_its_writes_after_a_change_of_settings(products, settings):
    with transaction.atomic():
        change(row(Product), color="blue")
        settings.TIME_ZONE = "UTC"
        assert Product.objects.redis_get(sku="1").color == "blue"


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE store_product SET color = 'blue'",
        "DELETE FROM store_product WHERE sku = '3'",
        "DELETE FROM store_product_tags",
        "UPDATE store_product SET id = 77 WHERE sku = '3'",
    ],
)
def test_another_programs_write_shows_within_max_lag(products, configure, statement):
    configure(MAX_LAG=0.2)
    assert picture([Product], by_redis=True) == products
    outside(statement)
    time.sleep(0.2)
    assert picture([Product], by_redis=True) == truth() != products


def test_a_model_that_is_not_mirrored_behaves_as_before(products, scripts, django_assert_num_queries):
    logged = Change._base_manager.count()
    with django_assert_num_queries(4):
        tag = change(Tag.objects.create(name="new"), name="newer")
        Tag.objects.filter(pk=tag.pk).update(name="newest")
        assert Tag.objects.get(pk=tag.pk).name == "newest"
    with transaction.atomic():
        sql("update store_tag set name = 'x'")
    assert (scripts, Change._base_manager.count()) == ([], logged)
    assert not post_save.has_listeners(Tag)


def test_a_mirrored_model_makes_no_more_queries_than_before(products, django_assert_num_queries):
    with django_assert_num_queries(2):
        change(Product.objects.create(sku="new"), color="blue")


@pytest.mark.only("sqlite", "mysql")
def test_the_last_insert_id_stays_the_callers(products):
    for _ in range(40):  # enough for the writer to seal them
        outside("UPDATE store_product SET stock = 1")
    trimming._turns.clear()
    sql("insert into store_product (sku, name, price, stock, created) values ('new', '', 1, 0, '2024-01-01')")
    with connection.cursor() as cursor:
        cursor.execute("SELECT last_insert_rowid()" if VENDOR == "sqlite" else "SELECT last_insert_id()")
        assert cursor.fetchone() == (Product.objects.get(sku="new").pk,)
    assert Change._base_manager.filter(feed="store.Product").count() == 1


def test_inserts_into_a_registered_model_keep_the_log_short():
    build(Guest)
    for _ in range(3):
        trimming._turns.clear()
        for _ in range(60):
            Guest.objects.create(name="new")
    assert 0 < Change._base_manager.count() <= 60


def test_reading_raw_sql_is_no_write(products, scripts):
    sql("select sku as \"update\" from store_product where name = 'delete' /* insert */;")
    assert scripts == []
