"""Packages that bring managers, querysets, `Query` classes and iterables of their own."""

import pgtrigger
import pytest
from django.core import checks
from django.core.management import call_command
from django.db import transaction

from tests.packages.catalog.models import (
    Draft,
    Jar,
    Memo,
    Post,
    Section,
    Shelf,
    Theatre,
    Truck,
    Vehicle,
    Venue,
    posts,
    sections,
    vehicles,
    venues,
)
from tests.support import build, outside
from tests.support.judge import facts
from tests.support.press import in_scope, mirrored

pytestmark = [
    pytest.mark.usefixtures("long_lease"),
    pytest.mark.filterwarnings("ignore:.*will include soft-deleted objects"),  # django-model-utils' own
]


@pytest.mark.parametrize("manager", ["objects", "ours_first", "theirs_first"])
def test_safedelete_hides_deleted_rows(manager):
    Memo.objects.create(pk=1)
    Memo.objects.create(pk=2).delete()
    build(Memo)
    memos = getattr(Memo, manager)
    assert [each.pk for each in memos.redis_filter()] == [each.pk for each in memos.all()] == [1]
    assert (memos.redis_filter().count(), memos.redis_filter(pk=2).exists()) == (1, False)
    assert memos.redis_top("topic") == [(1, 1)]
    assert "SafeDeleteQuery" in memos.redis_explain()
    with pytest.raises(Memo.DoesNotExist):
        memos.redis_get(topic=1, pk__gt=1)


def test_the_hint_for_a_model_without_redis_filter_names_the_way_that_is_tested_above():
    (warning,) = [each for each in checks.run_checks(tags=["models"]) if each.obj is Draft]
    assert "class Manager(UserManager, RedisIndexManager), then objects = Manager()" in warning.hint


def test_model_utils_hides_removed_rows_and_tracks_changes():
    kept, removed = (Post.objects.create(title=title) for title in ("kept", "removed"))
    removed.delete()
    build(Post)
    assert list(posts.redis_required()) == [kept]
    post = posts.redis_required().get(status="draft")
    post.title = "changed"
    assert post.tracker.changed() == {"title": "kept"}


def test_model_utils_selects_subclasses():
    Venue.objects.create(name="field")
    Theatre.objects.create(name="globe")
    build(Venue)
    assert [type(each) for each in venues.redis_required().order_by("pk")] == [Venue, Venue]
    assert [type(each) for each in venues.redis_filter().select_subclasses().order_by("pk")] == [
        Venue,
        Theatre,
    ]


def test_taggit_links_are_found_by_sql():
    red, _ = (Post.objects.create(title=title) for title in ("red", "plain"))
    red.tags.add("red")
    build(Post)
    assert list(posts.redis_filter(tags__name="red")) == [red]
    found = posts.redis_required().order_by("pk").prefetch_related("tags")
    assert [[tag.name for tag in each.tags.all()] for each in found] == [["red"], []]


def test_taggit_and_polymorphic_are_served_in_a_scope(configure):
    configure(MODELS={"taggit.*": {}, "contenttypes.*": {}, "catalog.Truck": {}}, MAX_LAG=600)
    red, _ = (Post.objects.create(title=title) for title in ("red", "plain"))
    red.tags.add("red", "round")
    Vehicle.objects.create(name="cart")
    Truck.objects.create(name="lorry", load=7)
    build(Post, Vehicle)
    posts_with_tags = Post.available_objects.order_by("pk").prefetch_related("tags")
    with mirrored("taggit", "contenttypes", "catalog.Truck"):
        for read in (
            lambda: list(red.tags.order_by("pk")),
            lambda: list(Post.available_objects.filter(tags__name="red").values_list("title")),
            lambda: [sorted(tag.name for tag in each.tags.all()) for each in posts_with_tags.all()],
            lambda: [(type(each), getattr(each, "load", 0)) for each in Vehicle.objects.order_by("pk")],
        ):
            assert in_scope(read) == {"indexes"}


def test_treebeard_keeps_its_order_through_a_move():
    first, second = (Section.objects.add_root({"name": name}) for name in ("first", "second"))
    Section.objects.add_child(first, {"name": "child"})
    build(Section)
    assert [each.name for each in sections.redis_required()] == ["first", "child", "second"]
    Section.objects.move(second, Section.objects.get(name="first"), "first-child")
    assert facts(list(sections.redis_required())) == facts(list(Section.objects.all()))
    assert [each.name for each in sections.redis_required()] == ["first", "second", "child"]


def test_polymorphic_gives_each_row_its_own_class():
    Vehicle.objects.create(name="cart")
    Truck.objects.create(name="lorry", load=7)
    build(Vehicle)
    cart, lorry = vehicles.redis_required().order_by("pk")
    assert (type(cart), type(lorry), lorry.load) == (Vehicle, Truck, 7)
    assert [each.name for each in vehicles.redis_filter().instance_of(Truck)] == ["lorry"]
    assert vehicles.redis_get(pk=lorry.pk).load == 7


def test_what_a_pgtrigger_writes_is_read_back():
    shelf = Shelf.objects.create()
    build(Shelf)
    with transaction.atomic():
        Jar.objects.create(shelf=shelf)
        assert Shelf.objects.redis_get(pk=shelf.pk).jars == 1
    assert Shelf.objects.redis_required().get().jars == 1


def test_pgtrigger_chooses_the_schema(scratch):
    scratch.callback(call_command, "migrate", verbosity=0, skip_checks=True)
    scratch.sql("CREATE SCHEMA other", "DROP SCHEMA other CASCADE")
    outside("CREATE TABLE other.catalog_shelf (LIKE catalog_shelf INCLUDING ALL)")
    outside("INSERT INTO other.catalog_shelf VALUES (1, 20)")
    Shelf.objects.create(pk=1, jars=10)
    build(Shelf)
    with pgtrigger.schema("other", "public", databases=["default"]):
        assert Shelf.objects.redis_get(pk=1).jars == 20
        build(Shelf)
        Shelf.objects.filter(pk=1).update(jars=21)
        assert Shelf.objects.redis_required().get().jars == 21
    assert Shelf.objects.redis_required().get().jars == 10
