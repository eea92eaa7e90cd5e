"""Just after Redis has accepted a lease, reads skip the checks of its age and server, and no other."""

import time

import pytest

from django_redis_index.sync import lease as leases
from tests.apps.store.models import Category
from tests.support import build, mirror_of, outside, redis_client


@pytest.fixture
def lease(configure, monkeypatch, shared_redis):
    """Replaces a part of the lease, which this process trusts for the whole test."""
    configure(MAX_LAG=400)
    monkeypatch.setattr(leases, "CHECKED_SECONDS", 100)
    Category.objects.create(name="old")
    build(Category)
    assert names() == ["old"]
    store = mirror_of(Category).store
    head, field = store.live[0].head, b"lease:" + store.fingerprint
    assert (
        mirror_of(Category).lease.recently_checked(store.live[0], 0).endswith(shared_redis.hget(head, field))
    )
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


def test_another_lease_is_checked_for_its_age(lease):
    lease(0, b"1000000000000000")
    assert names() == ["new"]


def test_the_trust_ends_before_the_lease_does(lease, configure):
    configure(MAX_LAG=0.2)  # far less than CHECKED_SECONDS
    assert names() == names()
    outside("UPDATE store_category SET name = 'newer'")
    time.sleep(0.2)
    assert names() == ["newer"]
