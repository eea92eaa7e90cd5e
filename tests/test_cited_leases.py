"""A read may cite a lease that the server has just admitted. That spares one check, and no other."""

import pytest

from django_redis_index.query import leases
from tests.apps.store.models import Category
from tests.support import build, mirror_of, outside, redis_client


@pytest.fixture
def lease(configure, monkeypatch, shared_redis):
    """Replaces a part of the lease, which this process is citing for the whole test."""
    configure(MAX_LAG=400)
    monkeypatch.setattr(leases, "_CITE_SECONDS", 100)
    Category.objects.create(name="old")
    build(Category)
    assert names() == ["old"]
    store = mirror_of(Category).store
    head, field = store.live[0].head, b"lease:" + store.fingerprint
    assert store.live[0].admitted[1] == shared_redis.hget(head, field)
    outside("UPDATE store_category SET name = 'new'")

    def replace(position, value):
        parts = shared_redis.hget(head, field).split()
        parts[position] = value
        shared_redis.hset(head, field, b" ".join(parts))
        return b" ".join(parts)

    return replace


def names():
    return list(Category.objects.redis_required().values_list("name", flat=True))


@pytest.mark.single_redis
def test_the_server_is_not_asked_who_it_is(lease):
    with redis_client() as client:
        client.config_resetstat()
        assert names() == ["old"]
        assert "cmdstat_info" not in client.info("commandstats")


def test_another_servers_lease_is_refused(lease):
    lease(1, b"0123456789abcdef")
    assert names() == ["new"]


def test_a_cited_lease_still_runs_out(lease):
    generation = mirror_of(Category).store.live[0]
    generation.admitted = (generation.admitted[0], lease(0, b"1000000000000000"))
    assert names() == ["new"]
