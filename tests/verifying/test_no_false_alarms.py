"""Lag, other writers, and what SQL leaves open are no differences."""

from random import Random

import pytest
from django.db import models, transaction
from django.db.models import Avg, Count, Func, Min, OuterRef, Subquery, Sum
from django.db.models.functions import Length

from django_redis_index import read_scope
from django_redis_index.query import local_cache
from django_redis_index.query.verifying import comparing
from tests.apps.boards.models import Post
from tests.apps.press.models import Author, Book, Publisher, Shop
from tests.support import build, outside
from tests.support.aliases import ToReplica
from tests.support.operating import unseen
from tests.support.press import in_scope
from tests.support.staging import drain
from tests.support.verifying import kinds

pytestmark = pytest.mark.usefixtures("press", "mode")


@pytest.fixture(autouse=True)
def no_alarm(alarms):
    yield
    assert [each["report"] for each in alarms] == []


def title():
    return Book.objects.get(pk=1).title


def searched():
    return list(Book.objects.filter(title__regex="k 1$|new").order_by("pk").values_list("title"))


def rename(text):
    outside("UPDATE press_book SET title = %s WHERE id = 1", [text])


@pytest.mark.parametrize("read", [title, searched])
def test_another_programs_write_that_redis_has_yet_to_see(read, outcomes):
    drain(Book), in_scope(read), outcomes.clear()
    rename("new")
    in_scope(read)
    assert outcomes == [("memory", "lagged")]


@pytest.mark.parametrize("undone", [False, True])
def test_a_write_between_our_second_read_and_sqls(monkeypatch, outcomes, undone):
    """SQL gives one answer twice, and we give another twice. Only the versions show why."""
    drain(Book), in_scope(title), outcomes.clear()
    rename("new")
    usual, calls = comparing.settled_versions, []

    def settled(mirrors):
        calls.append(mirrors)
        if len(calls) == 1 or undone:
            rename("book 1")
        versions = usual(mirrors)
        if len(calls) == 1:
            rename("new")
        return versions

    monkeypatch.setattr(comparing, "settled_versions", settled)
    read_scope()(title)()
    assert (outcomes, len(calls)) == ([("memory", "undecided")], 2)


@pytest.mark.only("postgresql", "mysql")
def test_a_transaction_cannot_catch_up(outcomes):
    drain(Book), in_scope(title), outcomes.clear()
    rename("new")
    with transaction.atomic():
        in_scope(title)
    assert outcomes == [("memory", "undecided")]


def test_sql_that_does_not_agree_with_itself(monkeypatch, outcomes):
    drain(Book), in_scope(title), outcomes.clear()
    unseen("UPDATE press_book SET title = 'one' WHERE id = 1")
    usual = comparing.settled_versions

    def settled(mirrors):
        unseen("UPDATE press_book SET title = 'two' WHERE id = 1")
        return usual(mirrors)

    monkeypatch.setattr(comparing, "settled_versions", settled)
    with read_scope():
        title()
    assert outcomes == [("memory", "undecided")]


def test_a_write_to_another_shard_of_a_ranking(outcomes):
    for alias in ("default", "other"):
        Post.objects.using(alias).create(pk=1, author=1)
        build(Post, using=alias)
    Post.objects.redis_top("author", using=["default", "other"]), outcomes.clear()
    outside("UPDATE boards_post SET author = 2", using="other")
    assert Post.objects.redis_top("author", using=["default", "other"]) == [(1, 1), (2, 1)]
    assert outcomes == [("indexes", "lagged")]


def test_a_replica_that_lags(settings, configure, outcomes):
    Publisher.objects.using("other").create(pk=1, name="as it was")
    configure(REPLICAS={"other": "default"})
    settings.DATABASE_ROUTERS = [ToReplica("other")]
    with read_scope():
        assert Publisher.objects.get(pk=1).name == "as it was"
    assert outcomes == [("indexes", "lagged")]


def test_a_view_that_another_program_has_just_changed(scratch, outcomes):
    scratch.sql("CREATE VIEW thick AS SELECT id FROM press_book WHERE id < 3", "DROP VIEW thick")
    view = scratch.model(
        "Thick", {"managed": False, "db_table": "thick"}, id=models.IntegerField(primary_key=True)
    )
    drain(Book), in_scope(view.objects.count), drain(Book), in_scope(view.objects.count), outcomes.clear()
    outside("DROP VIEW thick"), outside("CREATE VIEW thick AS SELECT id FROM press_book")
    in_scope(view.objects.count)
    assert kinds(outcomes).keys() <= {"undecided", "lagged"}
    assert outcomes


def test_ties_that_the_indexes_and_sql_break_differently(outcomes, statements):
    def read():
        return list(Book.objects.filter(pk__in=range(1, 21)).order_by("-pages"))

    drain(Book), statements.clear()
    with read_scope():
        read()
    keys = [(each.pages, each.pk) for each in read()]
    assert keys != sorted(keys, reverse=True)
    assert outcomes == [("indexes", "same")]
    assert not [each for each in statements if "django_redis_index_change" in each]  # it has needed no poll


def _any_book():
    return Subquery(Book.objects.filter(pages__gt=OuterRef("pk")).values("title")[:1])


CHOICES = {
    "no order": lambda: list(Book.objects.filter(title__regex="k").values_list("pk")),
    "an unordered limit": lambda: list(Book.objects.filter(title__regex="k").values_list("pk")[:3]),
    "a slice through ties": lambda: list(Book.objects.order_by("listed")[7:10]),
    "ties by a hidden column": lambda: list(Book.objects.order_by("listed").values_list("title")[7:10]),
    "a sliced subquery": lambda: list(Publisher.objects.annotate(any=_any_book()).values_list("pk", "any")),
    "rows that a function repeats": lambda: list(
        Book.objects.annotate(n=Func(1, 2, function="generate_series")).values_list("pk", "n")
    ),
    "a raw limit": lambda: [each.pk for each in Book.objects.raw("SELECT id FROM press_book LIMIT 3")],
    "a test of a float sum": lambda: (
        Shop.objects.values("longitude").annotate(n=Sum("latitude")).filter(n__lte=0.6).count()
    ),
    "a float sum": lambda: Shop.objects.aggregate(Sum("latitude"), Avg("latitude")),
}


@pytest.mark.only("postgresql")
def test_sql_changes_its_mind_with_no_write(outcomes):
    """Rows that have moved on the disk come in another order."""
    # Where earlier tests have left many empty pages, PostgreSQL reads by an index, whose order never changes.
    outside("VACUUM FULL ANALYZE press_book")
    for pk, latitude in enumerate([0.1, 0.2, 0.3], 1):
        Shop.objects.filter(pk=pk).update(latitude=latitude)
    drain(Book), drain(Shop), drain(Publisher)
    before = {name: read_scope()(read)() for name, read in CHOICES.items()}
    random, unchanged = Random(1), set(CHOICES)
    for _ in range(40):
        for table, count in (("press_book", 20), ("press_shop", 3)):
            pks = random.sample(range(1, count + 1), count)
            unseen("".join(f"UPDATE {table} SET id = id WHERE id = {pk};" for pk in pks))
            outside(f"REINDEX TABLE {table}")
        for name, read in CHOICES.items():
            outcomes.clear(), read_scope()(read)()
            assert outcomes in ([("memory", "same")], [("memory", "undecided")]), name
            unchanged -= {name} if read() != before[name] else set()
        if not unchanged:
            break
    assert not unchanged


def test_what_is_worked_out_from_the_least_text_is_open(outcomes):
    """A collation may find "a1" and "a01" equal."""

    def read():
        return Book.objects.aggregate(n=Length(Min("title")))

    drain(Book), in_scope(read)
    unseen("UPDATE press_book SET title = 'book 01' WHERE id = 1")
    in_scope(read)
    assert outcomes == [("memory", "undecided")]


ORDINARY = {
    "related rows": lambda: list(Book.objects.select_related("publisher").order_by("pk")[2:6]),
    "some columns": lambda: list(Author.objects.select_related("publisher").only("name", "publisher__name")),
    "a prefetch": lambda: list(Book.objects.filter(pk__lt=5).prefetch_related("authors", "remarks")),
    "distinct": lambda: list(
        Author.objects.filter(books__pages__gt=0).distinct().order_by("publisher", "pk")
    ),
    "groups": lambda: list(Book.objects.values("publisher").annotate(n=Count("pk")).order_by("publisher_id")),
    "a union": lambda: list(Book.objects.values("pk").union(Shop.objects.values("pk")).order_by("pk")[:4]),
    "an iterator": lambda: list(Book.objects.order_by("pk").iterator()),
    "no row": lambda: (Book.objects.filter(pk=2**70).count(), list(Book.objects.filter(publisher=99))),
    "exists": lambda: (Book.objects.distinct()[2:].exists(), Book.objects.order_by("pk")[2:9].count()),
    "raw": lambda: list(Book.objects.raw("SELECT * FROM press_book ORDER BY id")),
}


def test_every_source_of_an_ordinary_read_is_the_same(outcomes):
    for name, read in ORDINARY.items():
        for _ in range(3):
            read_scope()(read)()
        local_cache.cache().clear()
        read_scope()(read)()
        assert kinds(outcomes).keys() == {"same"}, name
        outcomes.clear()
