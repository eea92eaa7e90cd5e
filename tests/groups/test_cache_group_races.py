"""A value computed before an expiry is never served after it: races, evictions, outages, transactions."""

import asyncio
import unittest
from concurrent.futures import ThreadPoolExecutor

import pytest
from asgiref.sync import async_to_sync
from django.core.signals import request_started
from django.db import connection, transaction
from django.test import TestCase

from django_redis_index import CacheGroup
from django_redis_index.groups import expiry, misses
from django_redis_index.store.locks import Lock
from tests.apps.boards.models import Therapist
from tests.apps.store.models import Tag
from tests.support import child, eventually, group_cases
from tests.support.group_cases import MISS, closing_connections, elsewhere, never, peek

group, waiters = group_cases.group, group_cases.waiters


def generations(redis):
    return list(redis.scan_iter("*@things*:under:*"))


@pytest.mark.parametrize("prefix", [(), (1,), (1, 2)])
def test_an_expiry_during_the_computation_wins(group, prefix):
    def compute():
        elsewhere(group.expire, prefix)
        return "old"

    assert group.get_or_set((1, 2), "key", compute) == "old"
    assert peek(group, (1, 2)) == MISS
    assert async_to_sync(group.aget_or_set)((1, 2), "key", compute) == "old"
    assert peek(group, (1, 2)) == MISS


def test_a_slow_computation_neither_delays_nor_replaces_a_newer_one(group, monkeypatch):
    monkeypatch.setattr("django_redis_index.groups.group.sleep", lambda seconds: never())

    def slow():
        group.expire(1)
        elsewhere(group.get_or_set, 1, "key", lambda: "new")
        return "old"

    assert group.get_or_set(1, "key", slow) == "old"
    assert peek(group, 1) == "new"


def test_an_expiry_between_get_and_set_wins(group):
    assert group.get(1, "key") is None
    elsewhere(group.expire, 1)
    elsewhere(group.get, 1, "key")
    assert group.set(1, "key", "old") is False
    assert group.get(1, "key") is None
    assert group.set(1, "key", "new") is True

    async def scenario():
        await group.aget(2, "key")
        await group.aexpire(2)
        return await group.aset(2, "key", "old")

    assert async_to_sync(scenario)() is False


def test_a_miss_that_was_crowded_out_of_memory_stores_nothing(group, monkeypatch):
    monkeypatch.setattr(misses, "MAX_REMEMBERED", 2)
    for key in "abc":
        group.get(1, key)
    group.expire(1)
    assert [group.set(1, key, "old") for key in "abc"] == [False] * 3


def test_a_miss_does_not_outlast_its_request(group):
    group.get(1, "key")
    group.expire(1)
    request_started.send(None)
    assert group.set(1, "key", "new") is True


@pytest.mark.parametrize("expired_first", [True, False])
def test_an_evicted_generation_revives_nothing(group, shared_redis, expired_first):
    for victim in range(3):
        assert group.set((1, 2), "key", "old")
        keys = sorted(generations(shared_redis))
        if expired_first:
            group.expire((1, 2))
            peek(group, (1, 2), "another key")
        shared_redis.delete(keys[victim])
        assert [peek(group, (1, 2)), peek(group, (1, 2))] == [MISS, MISS]


def test_a_flush_during_the_computation_hides_no_expiry(group, shared_redis):
    def compute():
        group.expire(1)
        shared_redis.flushall()
        shared_redis.script_flush()
        elsewhere(peek, group, 1)
        return "old"

    group.get_or_set(1, "key", compute)
    assert peek(group, 1) == MISS
    assert group.get_or_set(1, "key", lambda: "new") == peek(group, 1) == "new"


def test_callers_that_miss_together_compute_once(waiters):
    cache, calls = CacheGroup("things", lock_timeout=60), []

    def compute():
        calls.append(eventually(lambda: len(waiters) == 5))
        return None

    with ThreadPoolExecutor(6) as pool:
        results = [pool.submit(closing_connections, cache.get_or_set, 1, "key", compute) for _ in range(6)]
    assert ([each.result() for each in results], calls) == ([None] * 6, [True])


def test_tasks_that_miss_together_compute_once(waiters):
    cache, calls = CacheGroup("things", lock_timeout=60), []

    async def compute():
        calls.append(1)
        while len(waiters) < 5 and len(calls) == 1:
            await asyncio.sleep(0.01)
        return "value"

    async def together():
        return await asyncio.gather(*(cache.aget_or_set(1, "key", compute) for _ in range(6)))

    assert (async_to_sync(together)(), calls) == (["value"] * 6, [1])


def test_a_value_stored_between_the_miss_and_the_lock_is_used(group, monkeypatch):
    take = Lock.take
    monkeypatch.setattr(Lock, "take", lambda turn: elsewhere(group.set, 1, "key", "theirs") and take(turn))
    assert group.get_or_set(1, "key", never) == "theirs"


def test_a_failed_or_cancelled_computation_frees_the_lock(group, waiters):
    with pytest.raises(ZeroDivisionError):
        group.get_or_set(1, "key", lambda: 1 / 0)

    async def cancelled():
        asyncio.current_task().cancel()
        await asyncio.sleep(60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(group.aget_or_set(1, "key", cancelled))
    assert group.get_or_set(1, "key", lambda: "value") == "value"
    assert not waiters


def test_nobody_waits_beyond_the_lock_timeout(waiters):
    holder, hasty = CacheGroup("things", lock_timeout=600), CacheGroup("things", lock_timeout=0.3)
    assert holder.get_or_set(1, "key", lambda: elsewhere(hasty.get_or_set, 1, "key", lambda: "own")) == "own"


def test_expiry_in_a_transaction_takes_effect_at_commit(group):
    group.set(1, "key", "old")
    with transaction.atomic():
        assert group.expire(1) is True
        assert peek(group, 1) == MISS
        assert elsewhere(peek, group, 1) == "old"
        assert elsewhere(group.set, 1, "later", "computed before the commit")
    assert peek(group, 1) == peek(group, 1, "later") == MISS


def test_a_rollback_expires_nothing_then_or_later(group):
    group.set(1, "key", "kept")
    with transaction.atomic():
        group.expire(1)
        transaction.set_rollback(True)
    with transaction.atomic():
        assert peek(group, 1) == "kept"
        group.expire(2)
    assert peek(group, 1) == "kept"


def test_expiry_survives_a_failing_commit_hook_and_a_rolled_back_savepoint(group):
    group.set(1, "key", "old")
    with pytest.raises(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)
        with transaction.atomic():
            group.expire(2)
            transaction.set_rollback(True)
        group.expire(1)
    assert peek(group, 1) == MISS


def test_expiry_waits_for_every_open_database(group):
    with transaction.atomic("other"):
        with transaction.atomic():
            group.expire(1)
        assert elsewhere(group.set, 1, "key", "before the second commit")
    assert peek(group, 1) == MISS


def test_a_transaction_that_expires_very_many_groups_expires_them_all(group, monkeypatch):
    monkeypatch.setattr(expiry, "MAX_WAITING", 3)
    group.set(0, "key", "old")
    with transaction.atomic():
        for owner in range(10):
            group.expire(owner)
    assert peek(group, 0) == MISS


def test_async_expiry_joins_the_callers_transaction(group):
    group.set(1, "key", "old")
    with transaction.atomic():
        Tag.objects.create()
        async_to_sync(group.aexpire)(1)
        assert elsewhere(peek, group, 1) == "old"
        assert async_to_sync(group.aget)(1, "key", MISS) == MISS
    assert peek(group, 1) == MISS


def test_nothing_is_cached_until_a_manual_commit_may_have_happened(group):
    group.set(1, "key", "old")
    transaction.set_autocommit(False)
    try:
        Tag.objects.create()
        group.expire(1)
        assert elsewhere(group.get_or_set, 1, "key", Tag.objects.count) == 0
        transaction.commit()
        assert elsewhere(group.get_or_set, 1, "key", Tag.objects.count) == 1
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)


@pytest.mark.parametrize("using", ["default", "other"])
@pytest.mark.parametrize("commits", [True, False])
def test_a_value_from_uncommitted_rows_is_not_stored(group, using, commits):
    def compute():
        Tag.objects.using(using).create()
        return Tag.objects.using(using).count()

    with transaction.atomic(using):
        assert group.get_or_set(1, "key", compute) == 1
        assert group.set(1, "set", 1) is False
        assert async_to_sync(group.aget_or_set)(1, "async", compute) == 2
        transaction.set_rollback(not commits, using)
    assert [peek(group, 1, key) for key in ("key", "set", "async")] == [MISS] * 3
    with transaction.atomic(using):  # one that only reads
        assert group.get_or_set(1, "key", lambda: "stored") == peek(group, 1) == "stored"


@pytest.mark.only("postgresql")
def test_a_value_from_an_old_snapshot_is_not_stored(group):
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            Tag.objects.count()
            elsewhere(lambda: (Tag.objects.create(), group.expire(1)))
            assert group.get_or_set(1, "key", Tag.objects.count) == 0
        assert group.get_or_set(1, "key", Tag.objects.count) == 1
    finally:
        connection.close()


@pytest.mark.only("sqlite")
def test_a_value_computed_under_an_open_iterator_is_not_stored(group):
    Tag.objects.bulk_create(Tag() for _ in range(5))
    tags = Tag.objects.iterator(chunk_size=1)
    next(tags)
    elsewhere(lambda: (Tag.objects.create(), group.expire(1)))
    assert group.get_or_set(1, "key", Tag.objects.count) == 5
    tags.close()
    assert group.get_or_set(1, "key", Tag.objects.count) == 6


def test_a_test_case_always_computes_and_leaves_redis_alone(group):
    group.set(1, "key", "outside")

    class Inside(TestCase):
        def runTest(self):
            assert group.get_or_set(1, "key", lambda: "computed") == "computed"
            assert async_to_sync(group.aget_or_set)(1, "key", lambda: "computed") == "computed"
            with self.captureOnCommitCallbacks(execute=True):
                assert group.expire(1)

    Inside.setUpClass()
    try:
        Inside()(result := unittest.TestResult())
    finally:
        Inside.tearDownClass()
        Inside.doClassCleanups()
    assert (result.testsRun, result.errors, result.failures) == (1, [], [])
    assert peek(group, 1) == "outside"


def test_a_disabled_index_always_computes(group, configure):
    group.set(1, "key", "stored")
    configure(ENABLED=False)
    assert group.get_or_set(1, "key", lambda: "computed") == "computed"
    assert (group.set(1, "key", 1), group.expire(1), expiry.failed_expiries().keys) == (False, False, {})


@pytest.mark.slow
def test_without_redis_values_are_computed(group, own_redis):
    group.set(1, "key", "stored")
    assert group.get_or_set(1, "new", lambda: own_redis.kill() or "computed") == "computed"
    assert group.get_or_set(1, "key", lambda: "computed") == "computed"
    assert async_to_sync(group.aget_or_set)(1, "key", lambda: "computed") == "computed"
    assert (peek(group, 1), group.set(1, "key", 1), group.expire(1)) == (MISS, False, False)
    with transaction.atomic():
        Therapist.objects.create()
        group.expire(2)
    assert Therapist.objects.count() == 1


@pytest.mark.slow
@pytest.mark.parametrize("by", ["timer", "next read"])
def test_an_expiry_that_missed_redis_is_made_up_for(group, own_redis, configure, monkeypatch, caplog, by):
    configure(COOL_DOWN=0.05)
    if by == "next read":
        monkeypatch.setattr(expiry.failed_expiries(), "retry_later", lambda: None)
    group.set(1, "key", "old")
    group.set(2, "key", "kept")
    with own_redis.client() as admin:
        admin.execute_command("ACL", "SETUSER", "default", "-eval", "-evalsha")
        assert group.expire(1) is False
        admin.execute_command("ACL", "SETUSER", "default", "+@all")
    assert "will be retried" in caplog.text
    if by == "timer":
        eventually(lambda: not expiry.failed_expiries().keys)
        code = """
            from django_redis_index import CacheGroup
            print(*(CacheGroup("things").get(owner, "key") for owner in (1, 2)))
        """
        assert child(code) == "None kept"
    assert (peek(group, 1), peek(group, 2)) == (MISS, "kept")


@pytest.mark.slow
def test_a_restored_redis_revives_nothing(group, own_redis, configure):
    configure(COOL_DOWN=0.01)
    group.set(1, "key", "old")
    with own_redis.client() as admin:
        admin.save()
    group.expire(1)
    own_redis.kill()
    own_redis.start()
    with own_redis.client() as admin:
        assert len(generations(admin)) == 2
    eventually(lambda: group.set(2, "key", "Redis answers"))
    assert peek(group, 1) == MISS


@pytest.mark.slow
def test_a_full_redis_still_serves_and_expires(group, own_redis):
    group.set(1, "key", "old")
    with own_redis.client() as admin:
        admin.config_set("maxmemory", 1)
    assert peek(group, 1) == "old"
    assert group.expire(1) is True
    assert group.get_or_set(1, "key", lambda: "computed") == "computed"
