"""A lookup by a unique key never finds two rows, or none while some row has the value throughout."""

import pytest
from django.db import connection, models, transaction

from django_redis_index import UniqueIndex
from django_redis_index.store.transport import Transport
from tests.support import outside
from tests.support.staging import stopped, try_catch_up

pytestmark = pytest.mark.usefixtures("long_lease")


@pytest.fixture(params=[1, 4], ids=["whole", "partitioned"])
def members(request, scratch, long_lease):
    name = models.CharField(max_length=20, unique=True)
    model = scratch.create(scratch.model("Member", name=name, visits=models.IntegerField(db_default=0)))
    model.objects.bulk_create(model(pk=pk, name=f"m{pk}") for pk in range(1, 151))
    return scratch.mirror(model, indexes=[UniqueIndex("name")], partitions=request.param)


def in_one_transaction(*statements):
    """As another program would."""
    with transaction.atomic(), connection.cursor() as cursor:
        for statement in statements:
            cursor.cursor.execute(statement)


def swap(first, second):
    rename = "UPDATE scratch_member SET name = '{}' WHERE name = '{}'".format
    in_one_transaction(rename("spare", first), rename(first, second), rename(second, "spare"))


def replace_all():
    """Under new pks. Each name has a row before and after."""
    ((top,),) = outside("SELECT max(id) FROM scratch_member")
    rows = ", ".join(f"({top + pk}, 'm{pk}')" for pk in range(1, 151))
    in_one_transaction("DELETE FROM scratch_member", f"INSERT INTO scratch_member (id, name) VALUES {rows}")


@pytest.fixture
def looking(members, monkeypatch):
    """After every script that writes rows, some names are looked up. Returns how often that was."""
    run, looks = Transport.run, []

    def run_and_look(transport, calls):
        if calls[0].script.name != "write":
            return run(transport, calls)
        replies = run(transport, calls)
        with transaction.atomic():  # which keeps the reader from catching up
            looks.extend(members.redis_get(name=name) for name in ("m1", "m4", "m100", "m150"))
        return replies

    monkeypatch.setattr(Transport, "run", run_and_look)
    return looks


def test_a_value_that_another_program_has_freed_is_taken(members):
    outside("DELETE FROM scratch_member WHERE name = 'm1'")
    members.create(pk=500, name="m1")
    with transaction.atomic():
        assert members.redis_get(name="m1").pk == 500
        assert members.redis_filter(name="m1").count() == 1
        assert [each.pk for each in members.redis_filter(name__in=["m1", "none"])] == [500]
    assert members.redis_required().get(name="m1").pk == 500


def test_a_sync_of_one_row_takes_along_the_row_that_has_its_value_now(members, looking):
    swap("m1", "m4")
    members.filter(pk=1).update(visits=1)
    found = [list(members.redis_required().filter(name=name).values_list("pk")) for name in ("m1", "m4")]
    assert found == [[(4,)], [(1,)]]
    assert looking


def test_a_catch_up_of_several_scripts_hides_its_middle(members, looking):
    replace_all()
    for _ in range(5):
        try_catch_up(members.model)
    assert members.redis_required().get(name="m1").pk == 151
    assert len(looking) > 4


def test_a_value_that_moves_on_while_catch_up_follows_it(members):
    def replace(pk):
        removal = "DELETE FROM scratch_member WHERE name = 'm1'"
        in_one_transaction(removal, f"INSERT INTO scratch_member (id, name) VALUES ({pk}, 'm1')")

    replace(200)
    for pk in (201, 202):  # each catch-up finds that the row which it was to copy is gone again
        with stopped(lambda: try_catch_up(members.model), after="ticket"):
            replace(pk)
    assert members.redis_get(name="m1").pk == 202


def test_a_row_that_is_gone_is_missed_in_redis(members):
    members.filter(pk=1).delete()
    with transaction.atomic(), pytest.raises(members.model.DoesNotExist):
        members.redis_required().get(name="m1")
