"""`migrate` finds out in a few statements what is in place, and works only where something is lacking."""

import pytest
from django.core import checks
from django.core.management import call_command
from django.db import connections

from django_redis_index.capture import migrating
from django_redis_index.database import feeds
from django_redis_index.database.site import CHANGE, FEED, trigger_prefix
from django_redis_index.database.vendors import database_of
from django_redis_index.schema import registry
from tests.apps.store.models import Category, Product
from tests.support import build, make_products, mirror_of, outside
from tests.support.judge import same

MOST = 25


def database():
    return database_of(connections["default"])


def feed_rows():
    declared = {each.label for each in registry.everything()}
    rows = outside(f"SELECT name, tables, last_batch, wanted, paused FROM {FEED} ORDER BY name")
    return [row for row in rows if row[0].removeprefix("public.") in declared]


def empty_feeds():
    names = [row[0] for row in feed_rows()]
    outside(f"DELETE FROM {FEED} WHERE name IN ({', '.join(['%s'] * len(names))})", names)


def state_of(model):
    log = mirror_of(model).log
    return feeds.states(database(), [log])[log.feed]


@pytest.fixture(autouse=True)
def installed():
    migrating.after_migrate("default")


@pytest.fixture
def listings(monkeypatch, statements):
    """Django's own list of tables counts among our statements where we ask for it."""
    has_log = type(database()).has_log
    monkeypatch.setattr(type(database()), "has_log", lambda self: statements.append("") or has_log(self))


def test_with_nothing_to_do(listings, statements, caplog):
    before = feed_rows()
    statements.clear()
    assert checks.run_checks(databases=["default"], tags=["database"]) == []
    call_command("migrate", "django_redis_index", verbosity=0, skip_checks=True)
    assert len(statements) <= MOST and len(registry.everything()) > 15
    assert (feed_rows(), caplog.messages) == (before, [])


def test_after_a_flush_the_feeds_are_back_and_none_is_wanted(listings, statements):
    before = [row[:2] for row in feed_rows()]
    make_products(3)
    build(Product)
    empty_feeds()
    statements.clear()
    migrating.after_migrate("default")
    assert len(statements) <= MOST
    assert feed_rows() == [(*row, 0, False, False) for row in before]
    outside("UPDATE store_product SET stock = stock + 1")
    mirror_of(Product).store.void()
    assert len(same(Product.objects.all())) == 3


def test_only_the_model_that_lacks_its_triggers_is_worked_on(statements):
    log = mirror_of(Category).log
    database().drop_triggers(trigger_prefix(log.feed))
    assert not state_of(Category).working
    statements.clear()
    migrating.after_migrate("default")
    changes = [each for each in statements if each.startswith(("CREATE", "DROP"))]
    assert changes and all(trigger_prefix(log.feed) in each for each in changes)
    assert log.head(database()).complete and state_of(Category).working


@pytest.mark.only("postgresql", "mysql")
def test_a_name_that_is_too_long_for_the_log_costs_only_its_own_feed(scratch, caplog):
    before = feed_rows()
    scratch.register(scratch.create(scratch.model("Long" * 70, {"db_table": "scratch_long"})))
    empty_feeds()
    migrating.after_migrate("default")
    assert {row[0] for row in feed_rows()} == {row[0] for row in before}
    assert caplog.messages and all("scratch.LongLong" in each for each in caplog.messages)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize(
    ("damage", "working", "current"),
    [
        ("SELECT 1", True, True),
        ("ALTER TABLE scratch_event DISABLE TRIGGER {name}_t", False, True),
        ("ALTER TABLE scratch_event ENABLE TRIGGER {name}_r", False, True),
        ("ALTER TABLE early DISABLE TRIGGER {name}_r", False, True),
        ("ALTER FUNCTION {name} OWNER TO nobody", False, True),
        ("ALTER TABLE scratch_event OWNER TO nobody", True, False),
        ("CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS '{body}'", True, False),
    ],
)
def test_damage_is_found_and_repaired(scratch, damage, working, current):
    scratch.sql("CREATE ROLE nobody", "DROP OWNED BY nobody; DROP ROLE nobody")
    scratch.table("scratch_event", "(id bigint PRIMARY KEY) PARTITION BY RANGE (id)")
    outside("CREATE TABLE early PARTITION OF scratch_event DEFAULT")
    model = scratch.mirror(scratch.model("Event")).model
    log = mirror_of(model).log
    (name,) = log.triggers
    outside(damage.format(name=name, body=f"BEGIN RETURN NULL; END -- INTO public.{CHANGE} "))
    assert (state_of(model).working, state_of(model).current) == (working, current)
    assert log.head(database()).complete == working
    migrating.after_migrate("default")
    assert state_of(model).working and state_of(model).current
    outside("INSERT INTO scratch_event VALUES (1)")
    assert outside(f"SELECT row_key FROM {CHANGE} WHERE feed = %s", [log.feed]) == [("[1]",)]
