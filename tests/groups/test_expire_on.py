"""`expire_on` expires the old and the new group of a row, however the row is written."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import product
from threading import Event

import pytest
from asgiref.sync import async_to_sync
from django.core import serializers
from django.core.exceptions import ImproperlyConfigured
from django.db import connection, transaction
from django.db.models import F

from django_redis_index import CacheGroup, NotServed, bulk_writes
from django_redis_index.following import waiting
from django_redis_index.schema import registry
from django_redis_index.store import group_entries, state
from django_redis_index.sync import catchup
from django_redis_index.sync.lease import TimeBudget
from django_redis_index.sync.mirror import locate, select
from tests.apps.boards.models import Booking, Therapist, diary
from tests.support import build, child, eventually, group_cases, outside
from tests.support.group_cases import MISS, closing_connections, elsewhere, never, peek

round_trips = group_cases.round_trips

MON, TUE = date(2030, 1, 7), date(2030, 1, 8)
GROUPS = list(product((1, 2), (MON, TUE)))


def tracker(model):
    (found,) = (locate(*each) for each in select([model._meta.label]) if each[0].group == "diary")
    return found


def catch_up():
    for model in (Booking, Therapist):
        catchup.wait_for_lease(tracker(model), 30)


def fill(groups=GROUPS):
    for group, postcode in product(groups, ("N1", "E2")):
        assert diary.set(group, postcode, "cached")


def expired(groups=GROUPS):
    gone = [{each for each in groups if peek(diary, each, postcode) == MISS} for postcode in ("N1", "E2")]
    assert gone[0] == gone[1]
    assert diary.set(9, "key", "the cache is in use")
    return gone[0]


@pytest.fixture
def booking(configure, monkeypatch):
    monkeypatch.setattr(TimeBudget, "spent", lambda self: False)  # however busy the machine is
    configure(MAX_LAG=60)
    Therapist.objects.bulk_create(Therapist(pk=pk) for pk in (1, 2, 3))
    made = Booking.objects.create(therapist_id=1, cover_id=3, date=MON)
    build(Booking, Therapist)
    fill()
    return made


def save(row, **changes):
    vars(row).update(changes)
    row.save()


def raw(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def load(row):
    fixture = [{"model": "boards.booking", "pk": row.pk, "fields": {"therapist": 2, "date": str(TUE)}}]
    for each in serializers.deserialize("json", json.dumps(fixture)):
        each.save()


def upsert(row):
    target = {"unique_fields": ["pk"]} if connection.features.supports_update_conflicts_with_target else {}
    moved = Booking(pk=row.pk, therapist_id=1, date=TUE)
    Booking.objects.bulk_create([moved], update_conflicts=True, update_fields=["date"], **target)


OLD, LATER, THEIRS = (1, MON), (1, TUE), (2, MON)
WRITES = {
    "create": (lambda row: Booking.objects.create(therapist_id=2, date="2030-01-07"), {THEIRS}),
    "save": (lambda row: save(row, date=TUE), {OLD, LATER}),
    "save of another column": (lambda row: save(row, hour=10), {OLD}),
    "save of an F()": (lambda row: save(row, therapist_id=F("therapist_id") + 1), {OLD, THEIRS}),
    "save with only()": (lambda row: save(Booking.objects.only("hour").get(), hour=11), {OLD}),
    "delete": (lambda row: Booking(pk=row.pk).delete(), {OLD}),
    "update": (lambda row: Booking.objects.filter(hour=9).update(therapist=2), {OLD, THEIRS}),
    "bulk_update": (
        lambda row: Booking.objects.bulk_update([Booking(row.pk, date=TUE)], ["date"]),
        {OLD, LATER},
    ),
    "bulk_create": (lambda row: Booking.objects.bulk_create([Booking(therapist_id=1, date=TUE)]), {LATER}),
    "upsert": (upsert, {OLD, LATER}),
    "queryset delete": (lambda row: Booking.objects.all().delete(), {OLD}),
    "related add": (lambda row: Therapist.objects.get(pk=2).booking_set.add(row), {OLD, THEIRS}),
    "related clear": (lambda row: Therapist.objects.get(pk=1).booking_set.clear(), {OLD}),
    "SET_NULL": (lambda row: Therapist.objects.filter(pk=3).delete(), {OLD}),
    "cascade": (lambda row: Therapist.objects.filter(pk=1).delete(), {OLD, LATER}),
    "a model that names a prefix": (lambda row: Therapist(pk=2, name="B").save(), {THEIRS, (2, TUE)}),
    "fixture": (load, {OLD, (2, TUE)}),
    "raw SQL": (lambda row: raw("UPDATE boards_booking SET therapist_id = 2"), {OLD, THEIRS}),
    "bulk_writes": (bulk_writes()(lambda row: save(row, date=TUE)), {OLD, LATER}),
    "transaction": (transaction.atomic(lambda row: save(row, date=TUE)), {OLD, LATER}),
}


@pytest.mark.parametrize("how", WRITES)
def test_a_write_expires_just_its_groups_at_once(booking, how):
    write, groups = WRITES[how]
    write(booking)
    assert expired() == groups


def test_another_programs_write_expires_them_within_the_lag(booking, configure):
    outside("UPDATE boards_booking SET therapist_id = 2")
    assert expired() == set()
    configure(MAX_LAG=0.3)
    eventually(lambda: peek(diary, OLD, "N1") == MISS and diary.set(9, "key", "caught up"))
    configure(MAX_LAG=60)
    assert expired() == {OLD, THEIRS}


@pytest.mark.slow
def test_a_writer_that_dies_after_its_commit_is_made_up_for(booking):
    child("""
        import os
        from django_redis_index.capture import delivery
        from tests.apps.boards.models import Booking
        delivery.deliver = lambda *args, **kwargs: os._exit(0)
        Booking.objects.update(therapist=2)
    """)
    assert expired() == set()
    catch_up()
    assert expired() == {OLD, THEIRS}


def test_a_sync_whose_expiry_fails_does_not_forget_the_old_group(booking, monkeypatch):
    def refuse(keys):
        raise NotServed("redis-away", "Redis is away.")

    with monkeypatch.context() as patch:
        patch.setattr(group_entries, "expire_calls", refuse)
        save(booking, date=TUE)
    catch_up()
    assert expired() == {OLD, LATER}


def test_a_row_also_expires_the_shorter_groups_that_it_is_in(booking):
    groups = [(), (1,), (2,), (1, MON, "am"), (1, TUE, "am")]
    fill(groups)
    save(booking, hour=10)
    assert expired(groups) == {(), (1,), (1, MON, "am")}


def test_parts_are_read_as_values_of_their_fields(booking):
    assert peek(diary, ("01", "2030-1-7"), "N1") == peek(diary, (booking.therapist, MON), "N1") == "cached"
    with pytest.raises(ValueError, match=r"'monday' is not a value of boards\.Booking\.date"):
        diary.get((1, "monday"), "N1")


def test_a_write_during_the_computation_wins(booking):
    def compute():
        hour = Booking.objects.get().hour
        elsewhere(lambda: Booking.objects.update(hour=hour + 1))
        return hour

    assert [diary.get_or_set(OLD, "hour", compute) for _ in range(2)] == [9, 10]


def test_a_transaction_sees_its_own_writes_and_a_rollback_expires_nothing(booking):
    with transaction.atomic():
        save(booking, date=TUE)
        assert diary.get_or_set(OLD, "N1", lambda: "uncommitted") == "uncommitted"
        assert elsewhere(peek, diary, OLD, "N1") == "cached"
        transaction.set_rollback(True)
    assert peek(diary, OLD, "N1") == "cached"


def test_the_end_of_one_transaction_renews_every_lease(booking):
    for model in (Booking, Therapist):
        tracker(model).log.record(tracker(model).database, ["[99]"])
        tracker(model).store.void()
    for expected in ("computed", "cached"):
        with transaction.atomic():
            assert diary.get_or_set(OLD, "N1", lambda: "computed") == expected


def test_a_hit_is_still_one_round_trip(booking, round_trips, django_assert_num_queries):
    with django_assert_num_queries(0):
        assert diary.get_or_set(OLD, "N1", never) == async_to_sync(diary.aget)(OLD, "N1") == "cached"
    assert [trip[-1] for trip in round_trips] == ["group_get"] * 2


def test_a_computation_never_reads_a_mirror_that_lags_behind_the_expiry(booking, reads):
    def name():
        return Therapist.objects.redis_get(pk=1).name

    outside("UPDATE boards_therapist SET name = 'new'")
    catch_up()
    assert (name(), reads) == ("", ["redis"])
    assert diary.get_or_set(1, "name", name) == peek(diary, 1, "name") == "new"


@pytest.fixture
def someone_catches_up(booking, monkeypatch):
    monkeypatch.setattr(catchup, "_TURN_SECONDS", 60)
    tracker(Booking).store.void()
    assert state.look([tracker(Booking).store], turn=60)[0]


def test_callers_wait_for_the_one_that_catches_up(someone_catches_up, monkeypatch):
    monkeypatch.setattr(waiting, "RENEWAL_SECONDS", 60)
    waited, pause = Event(), waiting.Patience.pause
    monkeypatch.setattr(waiting.Patience, "pause", lambda *args: (pause(*args), waited.set())[0])
    with ThreadPoolExecutor(1) as pool:
        caller = pool.submit(closing_connections, diary.get_or_set, OLD, "N1", never)
        assert waited.wait(30)
        catch_up()
        assert caller.result() == "cached"


def test_a_catch_up_that_drags_on_is_not_waited_for(someone_catches_up, monkeypatch):
    monkeypatch.setattr(waiting, "RENEWAL_SECONDS", 0.05)
    assert diary.get_or_set(OLD, "N1", lambda: "computed") == "computed"


def test_nothing_is_cached_before_reindex(caplog):
    compute = iter("ab").__next__
    assert [diary.get_or_set(OLD, "N1", compute) for _ in range(2)] == ["a", "b"]
    assert diary.set(OLD, "N1", "value") is False
    assert "manage.py redis_index_reindex boards.Booking" in caplog.text


def test_a_tracker_that_lost_its_rows_expires_everything(booking, shared_redis):
    shared_redis.delete(tracker(Booking).store.live[0].rows)
    outside("UPDATE boards_booking SET therapist_id = 2")
    eventually(lambda: diary.set(9, "key", "rebuilt"))
    assert expired() == set(GROUPS)


def test_only_the_columns_that_name_the_group_are_kept(booking):
    assert [column.name for column in tracker(Booking).layout.columns] == ["id", "therapist_id", "date"]


def test_a_field_that_is_not_a_column_is_refused():
    faulty = CacheGroup("faulty", expire_on={Booking: ("therapist__name",)})
    try:
        with pytest.raises(ImproperlyConfigured, match="'therapist__name', which is not a column"):
            faulty.get(1, "key")
    finally:
        registry.remove(next(each for each in registry.everything() if each.group == "faulty"))
