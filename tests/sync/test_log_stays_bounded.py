"""The log is pruned by whoever is there: readers, writers or a worker, with or without Redis."""

import pytest
from django.db import transaction
from django.db.models import F

from django_redis_index import bulk_writes
from django_redis_index.database.site import BATCH
from django_redis_index.store import state
from django_redis_index.sync import lease, trimming
from example_project.servers.base import free_port
from tests.apps.store.models import Category
from tests.support import build, expire_lease, outside
from tests.support.judge import same
from tests.support.operating import live, log_size, run

ROWS = 150  # too many changes to leave unsealed


@pytest.fixture
def categories(monkeypatch):
    monkeypatch.setattr(trimming, "TRIM_SECONDS", 0)
    Category.objects.bulk_create(Category(name=f"c{at}") for at in range(ROWS))


@pytest.fixture(params=["there", "never built", "unreachable", "disabled"])
def redis(request, categories, configure, monkeypatch):
    monkeypatch.setattr(trimming, "KEPT_BATCHES", 4)
    monkeypatch.setattr(lease, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(lease.TimeBudget, "spent", lambda self: False)
    if request.param != "never built":
        build(Category)
    if request.param == "unreachable":
        configure(URL=f"redis://127.0.0.1:{free_port()}/0")
    configure(ENABLED=request.param != "disabled", MAX_LAG=0.000_001)  # no lease outlasts a read


def two_hours_pass():
    outside(f"UPDATE {BATCH} SET sealed = sealed - 7200")


def write_outside():
    outside("UPDATE store_category SET name = name")


def read():
    write_outside()
    assert Category.objects.redis_filter().count() == ROWS


def read_in_a_request():
    write_outside()
    with transaction.atomic():
        assert Category.objects.redis_filter().count() == ROWS


def save():
    write_outside()
    Category.objects.first().save()


def update():
    Category.objects.filter(name__startswith="c").update(name=F("name"))


def import_rows():
    with bulk_writes():
        save()


def work():
    write_outside()
    run("redis_index_worker", "store.Category", "--once")


@pytest.mark.parametrize("activity", [read, read_in_a_request, save, update, import_rows, work])
def test_the_log_holds_only_what_is_recent(redis, activity):
    for _ in range(6):
        two_hours_pass()
        activity()
    changes, batches = log_size(Category)
    assert (changes, 1 <= batches <= 4) == (0, True)


def test_batches_that_nobody_has_replayed_outlast_the_retention(categories):
    build(Category)
    generation = live(Category).id
    with bulk_writes():
        Category.objects.filter(name="c7").update(name="by night")
        update()
        two_hours_pass()
        update()
    assert "by night" in [each.name for each in same(Category.objects.all())]
    assert live(Category).id == generation


def test_writers_keep_a_mirror_near_that_nobody_reads(categories, monkeypatch, reads):
    build(Category)
    monkeypatch.setattr(state, "unread_after", lambda: 0)
    for _ in range(12):
        update()
    assert (Category.objects.redis_filter().count(), reads) == (ROWS, ["redis"])


def test_a_mirror_that_the_log_has_left_behind_is_rebuilt_whatever_its_size(categories, configure):
    build(Category)
    configure(ENABLED=False, AUTO_REBUILD_ROWS=5)
    for at in range(3):
        two_hours_pass()
        write_outside()
        Category.objects.filter(pk=Category.objects.last().pk).update(name=f"new {at}")
    configure(ENABLED=True)
    expire_lease(Category)
    assert same(Category.objects.all())[-1].name == "new 2"
