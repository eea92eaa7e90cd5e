"""We go by what a column and a table really are, whatever the model says."""

import pytest
from django.core import checks
from django.core.management import CommandError, call_command
from django.db import models
from django.db.models import Count, F, Max, Q, QuerySet, Sum

from django_redis_index import SetIndex, SortedIndex, UniqueIndex
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.sync import rebuild
from tests.support import VENDOR, build, expire_lease, mirror_of, outside, redis_client
from tests.support.judge import same
from tests.support.press import elsewhere, in_scope

pytestmark = pytest.mark.usefixtures("long_lease")


def warnings():
    return [each.msg for each in checks.run_checks() if each.id == "django_redis_index.W012"]


def test_links_by_another_column_than_the_primary_key(scratch):
    tag = scratch.model("Tag")
    item = scratch.model(
        "Item", number=models.IntegerField(unique=True), tags=models.ManyToManyField(tag, through="Tagged")
    )
    link = scratch.model(
        "Tagged",
        item=models.ForeignKey(item, models.CASCADE, to_field="number"),
        tag=models.ForeignKey(tag, models.CASCADE),
    )
    scratch.create(tag, item, link)
    red = tag.objects.create()
    for pk, number in enumerate((2, 1, 500), 1):
        item.objects.create(pk=pk, number=number).tags.set([red] * (pk != 2))
    items = scratch.mirror(item, indexes=[SetIndex("tags")])
    assert [each.pk for each in items.redis_filter(tags=red).order_by("pk")] == [1, 3]
    assert "'tags' cannot be mirrored" in warnings()[0]
    assert items.redis_required().count() == 3


def test_links_by_two_columns(scratch):
    tag = scratch.model("Tag")
    item = scratch.model(
        "Item",
        {"unique_together": [("id", "shop")]},
        shop=models.IntegerField(default=1),
        tags=models.ManyToManyField(tag, through="Tagged"),
    )
    link = scratch.model(
        "Tagged",
        number=models.BigIntegerField(),
        shop=models.IntegerField(),
        item=models.ForeignObject(item, models.CASCADE, ["number", "shop"], ["id", "shop"]),
        tag=models.ForeignKey(tag, models.CASCADE),
    )
    scratch.create(tag, item, link)
    items = scratch.register(item, indexes=[SetIndex("tags")])
    call_command("migrate", verbosity=0, skip_checks=True)
    made, red = items.create(), tag.objects.create()
    link.objects.create(number=made.pk, shop=1, tag=red)
    build(item)
    assert list(items.redis_filter(tags=red)) == list(items.redis_required()) == [made]
    assert len(warnings()) == 1


@pytest.mark.parametrize("generated", [True, False])
def test_null_in_a_column_whose_field_does_not_allow_it(scratch, generated):
    if generated:
        size = models.GeneratedField(
            expression=F("raw") + 0, output_field=models.IntegerField(), db_persist=True
        )
        model = scratch.create(scratch.model("Box", raw=models.IntegerField(null=True), size=size))
    else:
        scratch.table("scratch_box", "(id bigint NOT NULL PRIMARY KEY, size integer)")
        model = scratch.model("Box", size=models.IntegerField())
    outside(
        f"INSERT INTO scratch_box (id, {'raw' if generated else 'size'}) VALUES (1, 10), (2, 2), (3, NULL)"
    )
    boxes = scratch.mirror(model, indexes=[SortedIndex("size")]).redis_required()
    assert boxes.aggregate(most=Max("size"), known=Count("size")) == {"most": 10, "known": 2}
    assert [each.size for each in boxes.order_by(F("size").desc(nulls_last=True))] == [10, 2, None]


@pytest.mark.parametrize(
    ("column", "field", "stored", "lookup"),
    {
        "postgresql": [
            ("real", models.FloatField, "0.1", {"level__gt": 0.1}),
            ("char(3)", models.TextField, "'a'", {"level": "a"}),
        ],
        "mysql": [
            ("float", models.FloatField, "0.1", {"level__gt": 0.1}),
            ("enum('b', 'a')", models.TextField, "'a'", {"level": "a "}),
        ],
        "sqlite": [("numeric", models.TextField, "'x'", {"level__gt": "9"})],
    }[VENDOR],
)
def test_a_column_of_another_type_is_compared_by_sql(scratch, column, field, stored, lookup):
    scratch.table("scratch_tank", f"(id bigint NOT NULL PRIMARY KEY, level {column} NOT NULL)")
    outside(f"INSERT INTO scratch_tank VALUES (1, {stored})")
    model = scratch.model("Tank", level=field())
    tanks = scratch.mirror(model, indexes=[SortedIndex("level")])
    assert list(tanks.redis_filter(**lookup)) == list(QuerySet(model).filter(**lookup))
    assert "another type" in tanks.redis_filter(**lookup).redis_explain()
    assert len(same(tanks.filter(pk=1))) == 1


def test_a_field_that_is_unique_only_by_the_model(scratch):
    scratch.table(
        "scratch_seat", "(id bigint NOT NULL PRIMARY KEY, code integer NOT NULL, size integer NOT NULL)"
    )
    outside("INSERT INTO scratch_seat VALUES (1, 5, 1), (2, 5, 2)")
    model = scratch.model("Seat", code=models.IntegerField(unique=True), size=models.IntegerField())
    seats = scratch.mirror(model, indexes=[UniqueIndex("code")])
    assert [each.size for each in seats.redis_required().filter(code=5).order_by("-size")] == [2, 1]


@pytest.mark.parametrize("page", [1, 1000])
def test_a_primary_key_that_repeats(scratch, monkeypatch, page):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", page)
    scratch.table("scratch_line", "(id bigint NOT NULL, part integer NOT NULL, PRIMARY KEY (id, part))")
    outside("INSERT INTO scratch_line VALUES (1, 1)")
    lines = scratch.mirror(scratch.model("Line", part=models.IntegerField()))
    assert lines.redis_required().count() == 1
    lines.bulk_create([lines.model(pk=1, part=2)])
    assert lines.redis_filter().count() == 2
    with pytest.raises(CommandError, match=r"2 rows of scratch.Line have the primary key \[1\]"):
        build(lines.model)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "ALTER TABLE scratch_event DETACH PARTITION early",
            "ALTER TABLE scratch_event ATTACH PARTITION early DEFAULT",
        ),
        ("ALTER TABLE early DISABLE TRIGGER ALL", "ALTER TABLE early ENABLE TRIGGER ALL"),
        ("ALTER TABLE early DISABLE TRIGGER ALL", "SELECT 1"),
    ],
)
def test_a_partition_that_is_written_unseen(scratch, before, after):
    scratch.table("scratch_event", "(id bigint PRIMARY KEY) PARTITION BY RANGE (id)")
    outside("CREATE TABLE early PARTITION OF scratch_event DEFAULT; INSERT INTO early VALUES (1), (2), (3)")
    events = scratch.mirror(scratch.model("Event"))
    for pk, left in ((1, 2), (2, 1)):
        outside(f"{before}; DELETE FROM early WHERE id = {pk}; {after}")
        expire_lease(events.model)
        assert events.redis_required().count() == left


@pytest.mark.only("postgresql")
def test_an_unlogged_table(scratch):
    events = scratch.mirror(scratch.create(scratch.model("Event")))
    outside("ALTER TABLE scratch_event SET UNLOGGED")
    expire_lease(events.model)
    assert "unlogged" in events.redis_explain()
    with pytest.raises(CommandError, match="unlogged"):
        build(events.model)


def conversion(column):
    """Another program gives the column a new value in every row, and no trigger fires."""
    if VENDOR == "postgresql":
        return [f"ALTER {column} TYPE integer USING 500"]
    if VENDOR == "mysql":
        return [f"DROP {column}, ADD {column} bigint NOT NULL DEFAULT 500"]
    return [f"DROP {column}", f"ADD {column} bigint NOT NULL DEFAULT 500"]


@pytest.mark.parametrize("options", [{"defer": ["pages"]}, {"rows": False}], ids=["deferred", "watched"])
def test_no_answer_is_remembered_past_a_change_of_a_column_that_redis_lacks(scratch, options):
    model = scratch.create(scratch.model("Tome", pages=models.IntegerField()))
    model.objects.create(pages=5)
    declaration = Declaration(model, options, origin="register")
    registry.add(declaration)
    scratch.callback(scratch._unregister, declaration)
    build(model)
    mirror = mirror_of(model)

    def total():
        return QuerySet(model).aggregate(Sum("pages"))

    in_scope(total)
    assert elsewhere(total) == {"remembered"}
    live = mirror.store.look()[0].live.id
    for each in conversion("pages"):
        outside(f"ALTER TABLE scratch_tome {each}")
    with redis_client() as client:  # unlike a void, the end of a lease moves no version
        client.hdel(mirror.store.live[0].head, b"lease:" + mirror.store.fingerprint)
    elsewhere(total)
    assert total() == {"pages__sum": 500}
    assert elsewhere(total) == {"remembered"}
    assert VENDOR == "sqlite" or mirror.store.look()[0].live.id == live


def test_a_column_that_only_the_condition_tests_is_converted(scratch):
    model = scratch.create(scratch.model("Tome", pages=models.IntegerField()))
    model.objects.create(pages=5)
    tomes = scratch.mirror(model, defer=["pages"], condition=Q(pages__lt=100))
    for each in conversion("pages"):
        outside(f"ALTER TABLE scratch_tome {each}")
    expire_lease(model)
    assert tomes.redis_required().filter(pages__lt=100).count() == 0
