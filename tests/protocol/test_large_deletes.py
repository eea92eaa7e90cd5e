"""A catch-up of several syncs does not ask SQL who has each unique value of the rows that were deleted."""

import re

import pytest
from django.db import models, transaction
from django.db.models import QuerySet

from django_redis_index import UniqueIndex
from django_redis_index.sync import replaying
from tests.support import outside
from tests.support.staging import drain, stopped, try_catch_up


@pytest.fixture
def members(scratch, long_lease, monkeypatch):
    """Another program has deleted all but the last, which makes several syncs of more than 100 rows."""
    monkeypatch.setattr(replaying, "SYNC_BATCHES", 2)
    model = scratch.create(scratch.model("Member", name=models.CharField(max_length=20, unique=True)))
    model.objects.bulk_create(model(pk=pk, name=f"m{pk}") for pk in range(1, 351))
    rows = scratch.mirror(model, indexes=[UniqueIndex("name")])
    outside("DELETE FROM scratch_member WHERE id < 350")
    return rows


def test_only_the_last_sync_asks(members, statements):
    drain(members.model)
    reads = [each for each in statements if re.match(r"SELECT \W?scratch_member", each)]
    assert sum("name" in each.partition("WHERE")[2] for each in reads) == 1 < len(reads) - 1
    assert list(members.redis_required().values_list()) == list(QuerySet(members.model).values_list()) != []


def test_a_value_that_moves_during_a_long_catch_up(members):
    outside("INSERT INTO scratch_member (id, name) VALUES (1, 'm1')")
    with stopped(lambda: try_catch_up(members.model), after="ticket"):
        outside("UPDATE scratch_member SET id = 500 WHERE id = 1")
    with transaction.atomic():  # which keeps the reader from catching up
        assert members.redis_get(name="m1").pk == 500
    drain(members.model)
    assert members.redis_required().get(name="m1").pk == 500
