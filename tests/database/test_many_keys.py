"""Statements that write one row, a few or many: each key reaches the log, and each row is found by it."""

import json
from uuid import UUID

import pytest
from django.db import connection, models
from django.db.models import QuerySet

from django_redis_index.database import postgresql_function
from tests.support import mirror_of, outside
from tests.support.staging import drain

pytestmark = pytest.mark.usefixtures("long_lease")
KEYS = {
    "integer": (lambda: models.BigIntegerField(primary_key=True), lambda number: number - 120),
    "text": (lambda: models.CharField(primary_key=True, max_length=30), "{0},'\"%s\\ {{{0}}}".format),
    "uuid": (lambda: models.UUIDField(primary_key=True), lambda number: UUID(int=number)),
}


def agree(rows):
    drain(rows.model)
    expected = sorted(QuerySet(rows.model).values_list())
    assert sorted(rows.redis_required().values_list()) == expected
    return len(expected)


@pytest.mark.parametrize("kind", KEYS)
def test_runs_of_keys_and_scattered_ones(scratch, kind):
    field, key = KEYS[kind]
    model = scratch.create(scratch.model("Item", id=field(), size=models.IntegerField()))
    rows = scratch.mirror(model)
    model.objects.bulk_create(model(pk=key(number), size=number) for number in range(420))
    assert agree(rows) == 420

    sizes = [*range(110), *range(111, 220), *range(221, 420, 2)]
    pks = [(key(number),) for number in sizes]
    mirror = mirror_of(model)
    parsed = [mirror.layout.parse_pk([model._meta.pk.get_db_prep_value(pk, connection)]) for (pk,) in pks]
    assert sorted(row[1] for row in mirror.table.fetch(mirror.database, parsed)) == sizes
    assert len(mirror.table.existing(mirror.database, parsed)) == len(sizes)

    model.objects.filter(size__in=sizes).update(size=-1)
    assert agree(rows) == 420
    model.objects.filter(size=-1).delete()
    assert agree(rows) == 420 - len(sizes)


def logged():
    """Takes the keys out of the log. None stands for any row."""
    taken = outside("DELETE FROM django_redis_index_change WHERE feed LIKE '%scratch.Item' RETURNING row_key")
    return sorted(key for (keys,) in taken for (key,) in json.loads(f"[{keys or '[null]'}]"))


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("column", ["id", "key", "found", "dri_key"])
def test_postgresql_logs_each_key_once(scratch, monkeypatch, column):
    monkeypatch.setattr(postgresql_function, "_ARRAY_KEYS", 150)
    key = models.IntegerField(primary_key=True, db_column=column)
    scratch.mirror(scratch.create(scratch.model("Item", id=key)))
    for size in (0, 1, 2, 38, 150, 151):
        pks = list(range(1, size + 1))
        outside(f"INSERT INTO scratch_item SELECT generate_series(1, {size})")
        assert logged() == pks
        outside(f"UPDATE scratch_item SET {column} = {column}")
        assert logged() == pks
        outside(f"UPDATE scratch_item SET {column} = -{column}")
        assert logged() == sorted([*pks, *(-pk for pk in pks)])
        outside("DELETE FROM scratch_item")
        assert logged() == sorted(-pk for pk in pks)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    ("change", "expected"), [("RENAME id TO key", None), ("ALTER id TYPE text", "1")], ids=["name", "type"]
)
def test_a_connection_that_has_written_goes_on_after_the_key_column_has_changed(scratch, change, expected):
    scratch.mirror(scratch.create(scratch.model("Item", size=models.IntegerField())))
    outside("ALTER TABLE scratch_item ALTER id DROP IDENTITY")
    writes = [
        "INSERT INTO scratch_item VALUES (1, 1)",
        "UPDATE scratch_item SET size = 2",
        "DELETE FROM scratch_item",
    ]
    with connection.cursor() as cursor:
        for key in (1, expected):
            for write in writes:
                cursor.cursor.execute(write)
                assert logged() == [key]
            if key == 1:
                outside(f"ALTER TABLE scratch_item {change}")


@pytest.mark.only("postgresql")
def test_the_triggers_owner_may_not_use_the_schema_of_the_log(scratch):
    scratch.mirror(scratch.create(scratch.model("Item")))
    ((function,),) = outside(
        "SELECT DISTINCT tgfoid::regproc::text FROM pg_trigger WHERE tgrelid = 'scratch_item'::regclass"
    )
    scratch.sql("CREATE ROLE former", "DROP OWNED BY former CASCADE; DROP ROLE former")
    outside(f"ALTER FUNCTION {function} OWNER TO former; GRANT INSERT ON django_redis_index_change TO former")
    scratch.sql("REVOKE USAGE ON SCHEMA public FROM PUBLIC", "GRANT USAGE ON SCHEMA public TO PUBLIC")
    assert outside("INSERT INTO scratch_item VALUES (1) RETURNING id") == [(1,)]
