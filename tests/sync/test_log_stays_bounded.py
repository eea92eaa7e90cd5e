"""The log is pruned by whoever is there: readers, writers or a worker, with or without Redis."""

import pytest
from django.db import transaction
from django.db.models import F

from django_redis_index import bulk_writes
from django_redis_index.database.site import BATCH
from django_redis_index.sync import lease, trimming, upkeep
from example_project.servers.base import free_port
from tests.apps.store.models import Category
from tests.support import build, mirror_of, outside
from tests.support.judge import same
from tests.support.operating import log_size, run


@pytest.fixture(params=["there", "never built", "unreachable", "disabled"])
def redis(request, configure, monkeypatch):
    monkeypatch.setattr(trimming, "TRIM_SECONDS", 0)
    monkeypatch.setattr(lease, "REST_SECONDS", 0)
    monkeypatch.setattr(upkeep.Allowance, "spent", lambda self: False)
    Category.objects.bulk_create(Category(name=f"c{at}") for at in range(30))
    if request.param != "never built":
        build(Category)
    if request.param == "unreachable":
        configure(URL=f"redis://127.0.0.1:{free_port()}/0")
    configure(ENABLED=request.param != "disabled", MAX_LAG=0.000_001)  # no lease outlasts a read


def read():
    outside("UPDATE store_category SET name = name")
    assert Category.objects.redis_filter().count() == 30


def read_in_a_request():
    outside("UPDATE store_category SET name = name")
    with transaction.atomic():
        assert Category.objects.redis_filter().count() == 30


def save():
    for each in Category.objects.all()[:2]:
        each.save()


def update():
    Category.objects.filter(name__startswith="c").update(name=F("name"))


def import_rows():
    with bulk_writes():
        save()


def work():
    outside("UPDATE store_category SET name = name")
    run("redis_index_worker", "store.Category", "--once")


@pytest.mark.parametrize("activity", [read, read_in_a_request, save, update, import_rows, work])
def test_the_log_holds_only_what_is_recent(redis, activity):
    for _ in range(5):
        outside(f"UPDATE {BATCH} SET sealed = sealed - 7200")  # two hours pass
        activity()
    changes, batches = log_size(Category)
    assert (changes, 1 <= batches <= 2) == (0, True)


def test_a_mirror_that_the_log_has_left_behind_is_rebuilt_and_not_trusted(configure, monkeypatch):
    monkeypatch.setattr(trimming, "TRIM_SECONDS", 0)
    build(Category)
    configure(ENABLED=False)
    for at in range(3):
        outside(f"UPDATE {BATCH} SET sealed = sealed - 7200")
        Category.objects.create(name=f"c{at}")
    configure(ENABLED=True)
    mirror_of(Category).store.void()  # as MAX_LAG would
    assert len(same(Category.objects.all())) == 3
