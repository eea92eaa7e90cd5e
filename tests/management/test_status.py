"""`manage.py redis_index_status`: each state, and its exit code."""

import re

import pytest
from django.db import connection

from django_redis_index import SetIndex, check_drift
from django_redis_index.database import feeds
from django_redis_index.store.locks import rebuild_lock
from django_redis_index.sync import catchup, rebuild
from django_redis_index.sync import status as statuses
from django_redis_index.sync.rebuild import reindex
from tests.apps.kinds.models import Spread
from tests.apps.store.models import Product
from tests.support import build, make_products, mirror_of, outside
from tests.support.operating import contents, declared, live, run, unseen


@pytest.fixture
def products():
    made = make_products(12)
    build(Product)
    return made


def status(label="store.Product"):
    outcome = run("redis_index_status", label, "--json")
    (found,) = outcome.json()
    assert outcome.code == (0 if found["healthy"] else 1)
    return found


def test_a_ready_mirror_shows_its_rows_and_its_memory_per_index(products, shared_redis):
    before = contents(shared_redis)
    found = status()
    assert [found[name] for name in ("state", "rows", "lag", "backlog")] == ["ready", 12, 0, 0]
    assert found["memory"].keys() == {"rows", "the primary key", *map(repr, Product.RedisIndex.indexes)}
    assert min(found["memory"].values()) > 0
    code, output, _ = run("redis_index_status", "store.Product")
    assert (code, "store.Product: ready, 12 rows, lag 0.0 s, backlog 0\n" in output) == (0, True)
    assert re.search(r'\d (bytes|KB)  SortedIndex\("price"\)\n', output)
    assert contents(shared_redis) == before


def test_partitions_are_added_up():
    Spread.objects.bulk_create(Spread(pk=at, rest=0) for at in range(20))
    build(Spread)
    assert status("kinds.Spread")["rows"] == 20


def test_the_backlog_counts_sealed_and_unsealed_changes(products, monkeypatch):
    mirror = mirror_of(Product)
    outside("UPDATE store_product SET stock = 50")
    mirror.log.seal(mirror.database)
    outside("UPDATE store_product SET stock = 51 WHERE sku = 'A-1'")
    found = status()
    assert (found["state"], found["backlog"], found["lag"] > 0) == ("ready", 13, True)
    monkeypatch.setattr(statuses, "BEHIND_CHANGES", 13)
    monkeypatch.setattr(statuses, "BEHIND_SECONDS", 0)
    assert (status()["state"], status()["healthy"]) == ("behind", False)
    catchup.wait_for_lease(mirror, 20)
    assert (status()["state"], status()["backlog"]) == ("ready", 0)


def test_a_mirror_that_was_never_built():
    found = status()
    assert (found["state"], found["healthy"], found["lag"]) == ("not-built", False, None)
    code, output, error = run("redis_index_status", "store.Product")
    assert (code, "manage.py redis_index_reindex store.Product" in output, "(not-built)" in error) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("harm", "why"),
    [
        (lambda mirror, client: client.delete(live(Product).used), "a key is missing"),
        (lambda mirror, client: mirror.store.mark_broken(live(Product), "it is so"), "it is so"),
        (lambda mirror, client: feeds.pause(mirror.database, mirror.log.feed), "triggers"),
        (lambda mirror, client: mirror.log.record(mirror.database, [None]), "the log cannot"),
    ],
)
def test_a_broken_mirror_says_why(products, shared_redis, harm, why):
    harm(mirror_of(Product), shared_redis)
    found = status()
    assert (found["state"], found["healthy"], why in found["detail"]) == ("broken", False, True)


def test_a_rebuild_is_unhealthy_only_while_nothing_else_serves(monkeypatch):
    make_products(12)
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 10)
    seen = []
    for _ in range(2):
        reindex(mirror_of(Product), lambda done: done == 10 and seen.append(status()))
    assert [(each["state"], each["building"]) for each in seen] == [("building", 10), ("ready", 10)]


def test_an_interrupted_rebuild_is_mentioned(products):
    with pytest.raises(ZeroDivisionError):
        reindex(mirror_of(Product), lambda done: 1 / 0)
    assert not rebuild_lock(mirror_of(Product).store.base).held()
    assert (status()["healthy"], "interrupted" in status()["detail"]) == (True, True)


def test_the_last_drift_check_and_other_declarations_are_shown(products):
    assert (status()["last_check"], status()["other_fingerprints"]) == (None, 0)
    unseen("UPDATE store_product SET stock = 50")
    check_drift(Product)
    with declared(Product, indexes=[SetIndex("tags")]):
        build(Product)
    assert (status()["last_check"]["stale"], status()["other_fingerprints"]) == (12, 1)
    output = run("redis_index_status", "store.Product").output
    assert "Last drift check: DRIFT" in output
    assert "redis_index_remove --old" in output


def test_a_redis_that_forbids_memory_and_then_is_away(own_redis):
    build(Product)
    with own_redis.client() as client:
        client.execute_command("ACL", "SETUSER", "default", "-memory", "-config")
    assert (status()["state"], status()["memory"]) == ("ready", {})
    own_redis.stop()
    assert (status()["state"], status()["healthy"]) == ("redis-away", False)


@pytest.mark.only("postgresql")
def test_a_database_that_fails_is_a_state_too(products):
    outside("SELECT pg_terminate_backend(%s, 20000)", [connection.connection.info.backend_pid])
    assert "The database failed" in status()["detail"]
    assert status()["state"] == "ready"
