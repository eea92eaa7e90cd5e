"""What a declaration keeps out of Redis, the managers that it works with, and its faults."""

import pytest
from django.contrib.auth.models import AbstractUser, Group, User, UserManager
from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Lower
from django.db.models.signals import post_init
from django.test.utils import isolate_apps

from django_redis_index import Leaderboard, RedisIndexMixin, SetIndex, SortedIndex, UniqueIndex, register
from django_redis_index.database import feeds
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from tests.apps.kinds.models import Listed, LoudNote, Note, Value
from tests.apps.store.models import Product
from tests.support import build, mirror_of, redis_client
from tests.support.judge import Rows, same


def stored_text():
    client = redis_client()
    return b" ".join(value for key in client.scan_iter("*:rows") for value in client.hvals(key)).decode()


@pytest.fixture
def note():
    build(Note)
    return Note.objects.create(title="Hello", body="BODY", password="HASH", pin="PIP", length=20)


def test_deferred_and_secret_fields_stay_out_of_redis_and_load_when_read(note, django_assert_num_queries):
    assert "Hello" in stored_text()
    assert not any(word in stored_text() for word in ("BODY", "HASH", "PIP"))
    with django_assert_num_queries(0):
        found = Note.objects.redis_get(pk=note.pk)
    assert found.get_deferred_fields() == {"body", "password", "pin"}
    assert (found.body, found.password, found.pin) == ("BODY", "HASH", "PIP")
    assert (
        "Remove it from Note.RedisIndex.defer" in Note.objects.redis_filter().values("body").redis_explain()
    )
    assert 'add "pin" to Note.RedisIndex.include' in Note.objects.redis_filter(pin="x").redis_explain()
    assert list(Note.objects.redis_filter().values_list("password", flat=True)) == ["HASH"]


def test_a_secret_is_stored_when_asked_for():
    assert Note._meta.get_field("pin") in Declaration(Note, {"include": ["pin"]}).stored_fields


def test_saving_an_instance_from_redis_keeps_the_fields_that_it_lacks(note):
    found = Note.objects.redis_required().get(pk=note.pk)
    found.title = "Bye"
    found.save()
    assert Note.objects.values_list("title", "body", "password").get() == ("Bye", "BODY", "HASH")


def test_custom_querysets_and_managers_chain(note):
    Note.objects.create(title="Hidden", length=30, hidden=True)
    assert same(Note.objects.long().values_list("title", flat=True)) == ["Hello", "Hidden"]
    assert Note.objects.redis_required().long().count() == 2
    assert same(Note.visible.filter(length__gt=0).values_list("title", flat=True)) == ["Hello"]


def test_a_proxy_gets_its_class_and_its_own_loading(note):
    found = LoudNote.objects.redis_required().get(pk=note.pk)
    assert (type(found), found.shout) == (LoudNote, "HELLO")


def test_init_receivers_hear_of_instances_from_redis(note):
    heard = []

    def hear(instance, **kwargs):
        heard.append(instance.title)

    Note.objects.redis_required().get(pk=note.pk)
    post_init.connect(hear, Note)
    Note.objects.redis_required().get(pk=note.pk)
    post_init.disconnect(hear, Note)
    assert heard == ["Hello"]


def test_a_condition_serves_only_queries_that_imply_it():
    Listed.objects.bulk_create(Listed(rest=rest, size=1) for rest in range(5))
    build(Listed)
    assert len(same(Rows(Listed).filter(size=1, rest__gte=2))) == 3
    assert len(same(Rows(Listed).filter(size=1, rest__in=[3, 4]))) == 2
    for wider in ({}, {"rest__gte": 1}):
        assert "Repeat RedisIndex.condition" in Listed.objects.redis_filter(size=1, **wider).redis_explain()
    assert Listed.objects.redis_filter(size=1).count() == 5


def test_register_mirrors_a_model_of_another_app(request):
    users = register(User, indexes=[UniqueIndex("username"), SetIndex("groups")])

    @request.addfinalizer
    def unregister():
        mirror = mirror_of(User)
        feeds.remove(mirror.database, mirror.log.feed)
        registry.remove(registry.find(User))

    build(User)
    user = User.objects.create_user("reader", password="secret")
    user.groups.add(group := Group.objects.create(name="readers"))
    assert users.redis_required().get(username="reader") == users.redis_required().get(groups=group) == user
    assert user.password not in stored_text()
    assert users.redis_get(username="reader").check_password("secret")
    assert type(User.objects) is UserManager


@isolate_apps("tests.apps.kinds", "django.contrib.auth")
def test_the_mixin_leaves_other_managers_in_place():
    class Member(RedisIndexMixin, AbstractUser):
        class Meta:
            app_label = "kinds"

    class Archived(RedisIndexMixin, models.Model):
        current = models.Manager()

        class Meta:
            app_label = "kinds"

    assert type(Member.objects) is UserManager
    assert Archived._default_manager.name == "current"
    assert Archived.objects.redis_filter


@pytest.mark.parametrize(
    ("model", "options", "id", "words"),
    [
        (Product, {"index": []}, "E001", "The options are"),
        (Product, {"indexes": ["sku"]}, "E001", "list of UniqueIndex"),
        (Product, {"defer": "name"}, "E001", "list of field names"),
        (Product, {"partitions": 0}, "E001", "from 1 to 256"),
        (Product, {"indexes": [SortedIndex("cost")]}, "E002", "price"),
        (Product, {"indexes": [SortedIndex("tags")]}, "E002", "Only a SetIndex"),
        (Product, {"indexes": [SetIndex("color")], "defer": ["color"]}, "E004", "Remove it"),
        (Value, {"indexes": [SetIndex("json")]}, "E005", "GeneratedField"),
        (Value, {"indexes": [Leaderboard("char", sum="real")]}, "E005", "Sum an integer"),
        (Product, {"condition": Q(stock=F("price"))}, "E007", "constants"),
        (Product, {"condition": Q(category__name="x")}, "E007", "own columns"),
        (Product, {"condition": Q(cost=1)}, "E007", "own columns"),
    ],
)
def test_a_bad_fit_has_an_id_and_a_hint(model, options, id, words):
    (fault,) = Declaration(model, options).faults
    assert fault.id == id
    assert words in fault.hint


@pytest.mark.parametrize(
    "make",
    [
        SortedIndex,
        lambda: SortedIndex("a", "-a"),
        lambda: UniqueIndex(["a"]),
        lambda: SortedIndex(Lower("a")),
        lambda: SetIndex("a b"),
        lambda: Leaderboard("a", sum=1),
    ],
)
def test_bad_arguments_raise_at_once(make):
    with pytest.raises(ValueError, match="field"):
        make()
