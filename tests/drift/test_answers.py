"""The drift check also holds answers against the ORM's, and so finds what the mirror has misunderstood."""

import pytest
from django.db import models

from django_redis_index import SortedIndex, check_drift
from django_redis_index.database import postgresql_catalogue
from tests.support import outside


@pytest.mark.only("postgresql")
def test_a_column_that_is_taken_for_another_type(scratch, monkeypatch):
    monkeypatch.setitem(postgresql_catalogue._KINDS, "float4", "float")
    scratch.table("scratch_tank", "(id bigint PRIMARY KEY, level real NOT NULL)")
    outside("INSERT INTO scratch_tank VALUES (1, 0.1)")
    tanks = scratch.mirror(scratch.model("Tank", level=models.FloatField()), indexes=[SortedIndex("level")])
    (report,) = check_drift(tanks.model)
    assert (report.clean, report.stale, report.indexes) == (False, 0, {'answers by SortedIndex("level")': 1})
