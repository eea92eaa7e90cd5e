"""A deploy's new models are built unasked, but a first `reindex` is the user's own decision."""

from contextlib import closing

import pytest
from django.db import connections, models

from django_redis_index import CacheGroup, NotServed
from django_redis_index.capture import migrating
from django_redis_index.database import feeds
from django_redis_index.database.site import FEED
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from tests.apps.press.models import Author, Book
from tests.apps.store.models import Category
from tests.support import build, mirror_of, outside
from tests.support.aliases import alias, create_tables
from tests.support.judge import same
from tests.support.operating import run

LINKS = "press.Book_authors"


@pytest.fixture(autouse=True)
def feeds_are_removed():
    database = database_of(connections["default"])
    migrating.after_migrate("default")
    before = set(feeds.tables_by_feed(database))
    yield
    for feed in feeds.tables_by_feed(database).keys() - before:
        feeds.remove(database, feed)


def wanted():
    return {feeds.split_name(name)[1] for (name,) in outside(f"SELECT name FROM {FEED} WHERE wanted")}


@pytest.fixture
def deploy(configure):
    """Migrates with these settings, and returns the labels that this has made wanted."""

    def migrate(mirrored):
        before = wanted()
        configure(MODELS=mirrored)
        migrating.after_migrate("default")
        return wanted() - before

    return migrate


def test_nothing_is_adopted_before_a_first_reindex(deploy):
    assert deploy({"press.Book": {}}) == set()


def test_a_named_model_follows_any_other_and_its_links_follow_it(deploy):
    build(Category)
    assert deploy({"press.Book": {}}) == {"press.Book", LINKS}


def test_a_first_wildcard_waits_for_reindex(deploy):
    build(Category)
    assert deploy({"press.*": {}, "press.Author": {}}) == {"press.Author"}


def test_a_wildcards_new_model_follows_its_others(deploy):
    deploy({"press.*": {}, "press.Book": None})
    run("reindex", "press")
    assert deploy({"press.*": {}}) == {"press.Book", LINKS}


def test_but_not_a_trial_with_one_of_them(deploy):
    deploy({"press.*": {}, "press.Book": None})
    build(Author)
    assert deploy({"press.*": {}}) == set()


def test_a_first_wildcard_waits_also_if_it_replaces_names(deploy):
    deploy({"press.Author": {}})
    build(Author)
    assert deploy({"press.*": {}}) == set()


def test_links_are_no_evidence(deploy):
    deploy({"press.Book": {}})
    build(Book.authors.through)
    assert wanted() == {LINKS}
    assert deploy({"press.*": {}, "press.Book": {}, "press.Author": {}}) == set()


def test_a_model_follows_one_that_this_deploy_has_dropped(deploy):
    deploy({"press.Shop": {}})
    assert run("reindex", "press.Shop").code == 0
    assert deploy({"press.Author": {}}) == {"press.Author"}


def test_a_feed_that_was_there_before_is_left_as_it_is(deploy):
    deploy({"press.Author": {}})
    build(Category)
    assert deploy({"press.Author": {}}) == set()


def test_a_cache_groups_mirror(deploy, scratch):
    build(Category)
    CacheGroup("by_age", expire_on={Author: ("age",)})
    scratch.callback(registry.remove, registry.find(Author, "by_age"))
    assert deploy({}) == {"press.Author:by_age"}


@pytest.fixture
def new_rows(scratch):
    build(Category)
    model = scratch.create(scratch.model("Row", size=models.IntegerField()))
    model.objects.create(size=1)
    return scratch.register(model)


def is_built(model):
    return mirror_of(model).store.look()[0].live is not None


def test_the_worker_builds_it_though_a_reader_came_before_migrate(new_rows):
    with pytest.raises(NotServed):
        list(new_rows.redis_required())
    migrating.after_migrate("default")
    assert not is_built(new_rows.model)
    assert run("redis_index_worker", "scratch.Row", "--once").code == 0
    assert is_built(new_rows.model) and len(same(new_rows.all())) == 1


def test_a_reader_builds_it(new_rows):
    migrating.after_migrate("default")
    assert len(same(new_rows.all())) == 1


@pytest.mark.only("postgresql", "mysql")
def test_the_worker_installs_the_triggers_that_migrate_could_not(new_rows, monkeypatch, caplog):
    monkeypatch.setattr(migrating, "_BRIEFLY", 0.05)
    with closing(connections.create_connection("default")) as other, closing(other.cursor().cursor) as cursor:
        cursor.execute("BEGIN")
        cursor.execute("UPDATE scratch_row SET size = 2")
        migrating.after_migrate("default")
        cursor.execute("COMMIT")
    assert "Could not install the triggers of scratch.Row" in caplog.text and "scratch.Row" in wanted()
    assert run("redis_index_worker", "scratch.Row", "--once").code == 0
    assert is_built(new_rows.model)
    outside("UPDATE scratch_row SET size = size + 1")
    mirror_of(new_rows.model).store.void()
    assert [each.size for each in same(new_rows.all())] == [3]


@pytest.mark.only("postgresql")
def test_a_new_tenant_does_not_follow_the_others_of_its_log(scratch):
    build(Category)
    scratch.sql("CREATE SCHEMA fresh", "DROP SCHEMA fresh CASCADE")
    with alias("fresh", {"options": "-c search_path=fresh,public"}) as fresh:
        create_tables(fresh, Category)
        migrating.after_migrate("fresh")
    assert outside(f"SELECT wanted FROM {FEED} WHERE name = 'fresh.store.Category'") == [(False,)]
