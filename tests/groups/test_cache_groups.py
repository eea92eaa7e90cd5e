"""Values by group and key: expiry at any prefix, the spelling of parts, the decorator, serializers."""

import asyncio
import pickle
import zlib
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from itertools import product
from uuid import UUID

import pytest
from asgiref.sync import SyncToAsync, async_to_sync
from django.http import QueryDict
from django.utils.functional import SimpleLazyObject

from django_redis_index import CacheGroup
from django_redis_index.groups import values
from tests.apps.boards.models import Post, Therapist
from tests.support import child, eventually, group_cases
from tests.support.group_cases import MISS, never, peek

group = group_cases.group
round_trips = group_cases.round_trips


def stored_keys(redis):
    return list(redis.scan_iter("*@things*"))


def test_any_value_is_computed_once(group):
    for key, value in enumerate([None, 0, -7, True, 2**70, "", "12", b"12", 1.5, {"a": [date(2030, 1, 1)]}]):
        assert group.get(1, key) is None
        assert group.get_or_set(1, key, [value].pop) == value
        assert repr(group.get_or_set(1, key, never)) == repr(group.get(1, key, MISS)) == repr(value)


def test_set_replaces_a_value(group):
    assert group.set(1, "key", "old") is group.set(1, "key", "new") is True
    assert peek(group, 1) == "new"


@pytest.mark.parametrize("prefix", [(), (1,), (1, "a"), (1, "a", 1), (1, "a", 1, 1), (3,)])
def test_expiry_reaches_the_groups_that_start_with_the_prefix(group, prefix):
    paths = [(), (1,), (2,), *product((1, 2), "ab"), *product((1, 2), "ab", (1, 2))]
    other = CacheGroup("other")
    other.set(prefix, "key", "kept")
    for path, key in product(paths, ("N1", "E2")):
        group.set(path, key, (path, key))
    assert group.expire(prefix) is True
    for path, key in product(paths, ("N1", "E2")):
        assert peek(group, path, key) == (MISS if path[: len(prefix)] == prefix else (path, key))
    assert peek(other, prefix) == "kept"


def test_a_hit_is_one_round_trip_and_no_query(group, round_trips, django_assert_num_queries):
    group.set((1, 2, 3), "key", "value")
    round_trips.clear()
    with django_assert_num_queries(0):
        assert group.get((1, 2, 3), "key") == group.get_or_set((1, 2, 3), "key", never) == "value"
    assert round_trips == [["group_get"]] * 2


@pytest.mark.single_redis
def test_expiry_runs_the_same_commands_whatever_the_group_holds(group, shared_redis):
    def commands(entries):
        for key in range(entries):
            group.set((1, key % 10), key, "value")
        shared_redis.config_resetstat()
        group.expire(1)
        return {name: each["calls"] for name, each in shared_redis.info("commandstats").items()}

    group.expire(1)  # loads the script
    assert commands(1) == commands(200)
    assert peek(group, (1, 9), 199) == MISS


def test_every_key_has_a_timeout(group, shared_redis):
    def lifetimes():
        return [shared_redis.pttl(key) for key in stored_keys(shared_redis)]

    group.get((5, 6), "never set")
    group.set((1, 2), "key", "value")
    group.expire((7, 8))
    while_locked = group.get_or_set((1, 2), "lifetimes", lifetimes)
    assert len(while_locked) == len(lifetimes()) == 7  # a lock at first, and then its entry
    assert all(0 < each <= 610_000 for each in (*while_locked, *lifetimes()))


def test_nothing_is_left_after_the_timeout(shared_redis):
    brief = CacheGroup("things", timeout=0.2, lock_timeout=0.2)
    eventually(lambda: brief.set((1, 2), "key", "value"))
    eventually(lambda: not stored_keys(shared_redis))
    assert peek(brief, (1, 2)) == MISS


def test_different_parts_never_collide(group):
    parts = [
        *[("a:b",), ("a", "b"), ("a:", "b"), ("a", ":b"), ("a", "b", ""), ('a", "b',), (("a", "b"),)],
        *[(None,), ("None",), ("null",), ("",), (), (b"a",), ("a",), ("A",), ("a ",), ("{a}",), ("*",)],
        *[("\0",), ("\ud800",), ("é" * 10_000,), ("1",), ("01",), ("1.0",), (True,), (0.1,), (2**53,)],
        *[(2**53 + 1,), ({"a": "b"},), ({"a", "b"},), (QueryDict("a=c&a=b"),), (QueryDict("a=b"),)],
    ]
    for at, each in enumerate(parts):
        assert group.set(each, "key", at)
        assert group.set("keys", each, at)
    assert [peek(group, each) for each in parts] == list(range(len(parts)))
    assert [peek(group, "keys", each) for each in parts] == list(range(len(parts)))


@pytest.mark.parametrize(
    "spellings",
    [
        [1, "1", 1.0, Decimal("1.00")],
        [date(2030, 1, 2), "2030-01-02"],
        [UUID(int=5), str(UUID(int=5))],
        [datetime(2030, 1, 1, 1, tzinfo=UTC), datetime(2030, 1, 1, 3, tzinfo=timezone(timedelta(hours=2)))],
        [{"a": 1, "b": {2, 3}}, {"b": {3, 2}, "a": "1"}],
    ],
)
def test_a_value_and_its_text_in_a_url_are_the_same_part(group, spellings):
    for one, another in product(spellings, repeat=2):
        group.set((one,), one, "value")
        assert peek(group, [another], another) == "value"
        group.expire(another)
        assert peek(group, (one,), one) == MISS


def test_an_instance_is_its_pk_in_a_group_and_a_row_of_its_model_in_a_key(group):
    group.set(Therapist(pk=1), Therapist(pk=2), "value")
    assert peek(group, "1", SimpleLazyObject(lambda: Therapist(pk=2))) == "value"
    assert peek(group, 1, Post(pk=2)) == MISS


def test_another_process_shares_entries_and_expiry(group):
    group.set((1, "a"), {"x", "y", "z"}, "ours")
    code = """
        from django_redis_index import CacheGroup
        things = CacheGroup("things")
        print(things.get((1, "a"), {"z", "y", "x"}), things.expire(1))
    """
    assert child(code) == "ours True"
    assert peek(group, (1, "a"), {"x", "y", "z"}) == MISS


def test_the_decorator_takes_the_group_from_the_named_arguments(group):
    calls = []

    @group.cached("owner", "day")
    def hours(day, owner, postcode="N1", **more):
        """Free hours."""
        calls.append(postcode)
        return len(calls)

    @group.cached("owner", "day")
    def other(day, owner, postcode="N1"):
        return "other"

    assert hours("mon", 1) == hours(owner="1", day="mon", postcode="N1") == 1
    assert [hours("mon", 1, "E2"), hours("mon", 2), hours("mon", 1, x=1), other("mon", 1)] == [
        2,
        3,
        4,
        "other",
    ]
    group.expire((1, "mon"))
    assert [hours("mon", 1), hours("mon", 1, "E2"), hours("mon", 2)] == [5, 6, 3]
    assert (hours.__name__, hours.__doc__) == ("hours", "Free hours.")


def test_the_decorator_tells_rows_of_two_models_apart(group):
    @group.cached("row")
    def describe(row):
        return type(row).__name__

    assert [describe(Post(pk=1)), describe(Therapist(pk=1))] == ["Post", "Therapist"]


def test_async_forms(group):
    calls = []

    @group.cached("owner")
    async def decorated(owner):
        calls.append(owner)
        return await Therapist.objects.acount()

    async def coroutine():
        return "awaited"

    async def scenario():
        assert await group.aget(1, "key", MISS) == MISS
        assert await group.aset(1, "key", None)
        assert await group.aget(1, "key", MISS) is None
        assert await group.aget_or_set(1, "async", coroutine) == "awaited"
        assert await group.aget_or_set(1, "lambda", lambda: coroutine()) == "awaited"
        assert await group.aget_or_set(1, "orm", Therapist.objects.count) == 0
        assert await group.aget_or_set(1, "lambda", never) == "awaited"
        assert await decorated(1) == await decorated(1) == 0
        assert await group.aexpire(1)
        assert await decorated(1) == 0

    async_to_sync(scenario)()
    assert calls == [1, 1]
    assert peek(group, 1, "orm") == MISS


def test_an_async_hit_needs_no_thread(group, round_trips, monkeypatch):
    group.set(1, "key", "value")
    round_trips.clear()
    monkeypatch.delattr(SyncToAsync, "__call__")
    assert asyncio.run(group.aget_or_set(1, "key", never)) == "value"
    assert round_trips == [["group_get"]]


@pytest.fixture
def alias(settings):
    def use(backend="django_redis.cache.RedisCache", version=1, **options):
        location = settings.REDIS_INDEX["URL"]
        settings.CACHES = {
            "default": {"BACKEND": backend, "LOCATION": location, "OPTIONS": options, "VERSION": version}
        }

    return use


def stored_value(redis):
    (key,) = (each for each in stored_keys(redis) if b":entry:" in each)
    return redis.get(key)[40:]


def test_values_use_the_serializer_and_compressor_of_django_redis(group, alias, shared_redis):
    json = "django_redis.serializers.json.JSONSerializer"
    alias(SERIALIZER=json, COMPRESSOR="django_redis.compressors.zlib.ZlibCompressor")
    group.set(1, "key", ("a" * 50,))
    assert zlib.decompress(stored_value(shared_redis)) == b'["%b"]' % (b"a" * 50)
    assert peek(group, 1) == ["a" * 50]
    for value in (None, 7, "7", True):
        group.set(1, "key", value)
        assert repr(peek(group, 1)) == repr(value)


class Upper:
    dumps, loads = staticmethod(str.upper), staticmethod(bytes.decode)


def test_values_use_the_serializer_of_djangos_backend_and_else_pickle(group, alias, shared_redis):
    group.set(1, "key", "value")
    assert pickle.loads(stored_value(shared_redis)) == "value"
    alias("django.core.cache.backends.redis.RedisCache", serializer=f"{__name__}.Upper")
    group.set(1, "key", "value")
    assert peek(group, 1) == "VALUE"


def test_a_value_that_no_longer_loads_is_computed_again(group, alias, caplog):
    group.set(1, "key", "pickled")
    alias(SERIALIZER="django_redis.serializers.json.JSONSerializer")
    assert group.get_or_set(1, "key", lambda: "new") == peek(group, 1) == "new"
    assert "could not load a value" in caplog.text


def test_each_version_has_its_own_values_and_all_expire_together(group, alias):
    alias(version=1)
    group.set(1, "key", "first")
    alias(version=2)
    assert peek(group, 1) == MISS
    alias(version=1)
    assert peek(group, 1) == "first"
    alias(version=2)
    group.expire(1)
    alias(version=1)
    assert peek(group, 1) == MISS


def test_a_huge_value_is_returned_but_not_stored(group, caplog):
    huge = b"x" * values.MAX_BYTES
    assert group.get_or_set(1, "key", lambda: huge) is huge
    assert peek(group, 1) == MISS
    assert "4 MB" in caplog.text


async def asynchronous():
    pass


def test_bad_arguments_say_what_is_wrong(group):
    for call, error, words in [
        (lambda cache: CacheGroup("a{b}"), ValueError, "ASCII letters"),
        (lambda cache: CacheGroup("a", timeout=None), ValueError, "timeout must be a number"),
        (lambda cache: CacheGroup("a", lock_timeout=0), ValueError, "lock_timeout must be a number"),
        (lambda cache: CacheGroup("a", expire_on=["boards.Booking"]), TypeError, "must be a dict"),
        (lambda cache: CacheGroup("a", expire_on={"Booking": "date"}), ValueError, "models or their labels"),
        (lambda cache: CacheGroup("a", expire_on={"boards.None": "date"}), ValueError, "not installed"),
        (lambda cache: CacheGroup("a", expire_on={Post: [1]}), ValueError, "field names"),
        (lambda cache: cache.get(object(), "key"), TypeError, "no lasting spelling"),
        (lambda cache: cache.get(1, Post()), ValueError, "unsaved Post"),
        (lambda cache: cache.expire(tuple(range(17))), ValueError, "at most 16 parts"),
        (lambda cache: cache.get_or_set(1, "key", "value"), TypeError, "must be a function"),
        (lambda cache: cache.get_or_set(1, "key", asynchronous), TypeError, "aget_or_set"),
        (lambda cache: cache.cached(never), TypeError, "takes parameter names"),
        (lambda cache: cache.cached("owner")(never), TypeError, "no parameter 'owner'"),
    ]:
        with pytest.raises(error, match=words):
            call(group)
