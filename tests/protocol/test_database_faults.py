"""The mirror is never trusted across a change that the triggers did not see."""

import signal
from unittest.mock import Mock

import pytest
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection

from django_redis_index.database.site import trigger_prefix
from django_redis_index.sync import backoff, lease, upkeep
from django_redis_index.sync import mirror as mirrors
from example_project.servers import Postgres
from tests.apps.store.models import Product
from tests.support import build, make_products, mirror_of, outside
from tests.support.staging import (
    TABLE,
    live,
    recovers,
    right_after_the_lag,
    stopped,
    write_in_every_way,
    write_outside,
)

pytestmark = pytest.mark.usefixtures("short_waits")


def drop_triggers():
    mirror = mirror_of(Product)
    mirror.database.drop_triggers(trigger_prefix(mirror.log.feed))


def test_a_dropped_trigger_is_put_back_and_the_mirror_rebuilt(pk):
    drop_triggers()
    write_outside(pk, name="unseen")
    recovers()
    write_outside(pk, name="seen")
    recovers()


def test_no_lease_is_granted_while_a_trigger_is_missing(pk, monkeypatch):
    monkeypatch.setattr(upkeep, "claim_rebuild", Mock(side_effect=backoff.Waiting("Not now.")))
    drop_triggers()
    try:
        write_outside(pk, name="unseen")
        assert not right_after_the_lag()
    finally:
        build(Product)


def test_a_trigger_that_was_put_back_before_anyone_looked(pk):
    drop_triggers()
    write_outside(pk, name="unseen")
    mirror = mirror_of(Product)
    mirror.log.install(mirror.database, 10)
    recovers()


def test_a_trigger_that_is_dropped_in_the_middle_of_a_rebuild(pk):
    with stopped(lambda: build(Product), before="switch"):
        drop_triggers()
        write_outside(pk, name="unseen")
    recovers()


@pytest.mark.only("postgresql")
def test_a_trigger_that_was_off_for_a_moment(pk):
    ours = f"FROM pg_trigger WHERE tgrelid = '{TABLE}'::regclass AND NOT tgisinternal"
    modes = outside(f"SELECT tgname, tgenabled::text {ours}")
    outside(f"ALTER TABLE {TABLE} DISABLE TRIGGER USER")
    write_outside(pk, name="unseen")
    for name, mode in modes:
        when = {"A": "ALWAYS", "R": "REPLICA", "O": ""}[mode]
        outside(f"ALTER TABLE {TABLE} ENABLE {when} TRIGGER {name}")
    recovers()


@pytest.mark.only("postgresql")
def test_truncate_by_another_program(products):
    outside(f"TRUNCATE {TABLE} CASCADE")
    Product.objects.create(sku="after")
    recovers()


def test_truncate_through_django(products):
    tables = [TABLE, Product.tags.through._meta.db_table]
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), tables, reset_sequences=True))
    Product.objects.create(sku="after")
    recovers()


@pytest.fixture
def own_postgres():
    usual = dict(connection.settings_dict)
    with Postgres() as server:
        connection.close()
        connection.settings_dict.update(server.settings("restarted"))
        try:
            call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
            yield server
        finally:
            connection.close()
            connection.settings_dict.update(usual)
            mirrors.invalidate()


@pytest.mark.slow
@pytest.mark.only("postgresql")
def test_a_database_that_crashes_and_restarts(own_postgres, monkeypatch):
    monkeypatch.setattr(lease, "PAUSE_SECONDS", 0.1)
    make_products(6)
    build(Product)
    generation = live().id
    write_in_every_way("before")
    own_postgres.stop_signal = signal.SIGQUIT  # no checkpoint, so it recovers as from a crash
    own_postgres.restart()
    recovers()  # on the connection that the crash has broken
    write_in_every_way("after")
    recovers()
    assert live().id == generation
