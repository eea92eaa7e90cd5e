"""An answer is kept only while its tables' versions and their leases hold."""

import time

import pytest
from django.db.models import F

from django_redis_index import read_scope
from django_redis_index._orm.compilers import Statement
from django_redis_index.query import versions
from django_redis_index.store import state
from django_redis_index.testing import redis_away
from example_project.servers import Redis
from tests.apps.press.models import Book
from tests.support import build, mirror_of, outside, redis_client
from tests.support.press import in_scope
from tests.support.staging import drain, stopped

pytestmark = pytest.mark.usefixtures("press")
READS = {
    "indexes": lambda: Book.objects.get(pk=1).pages,
    "sql": lambda: Book.objects.annotate(same=F("pages") + 0).get(pk=1).same,
}
either = pytest.mark.parametrize("read", READS.values(), ids=READS)


def write(pages):
    Book.objects.filter(pk=1).update(pages=pages)


def write_outside(pages):
    outside(f"UPDATE {Book._meta.db_table} SET pages = {pages} WHERE id = 1")


def version():
    return state.versions([mirror_of(Book).store])[0].text


def test_a_write_after_the_indexes_have_answered():
    in_scope(Book.objects.count)
    with stopped(read_scope()(READS["indexes"]), after="fetch"):
        write(7)
    assert in_scope(READS["indexes"]) == {"indexes"}


def test_a_write_after_sql_has_answered(monkeypatch):
    def racing(statement):
        rows = usual(statement)
        write_outside(7)
        drain(Book)
        return rows

    usual = Statement.by_sql
    with monkeypatch.context() as patch:
        patch.setattr(versions, "HELD_SECONDS", 0)
        patch.setattr(Statement, "by_sql", racing)
        read_scope()(READS["sql"])()
    assert in_scope(READS["sql"]) == {"unsupported"}


@either
def test_a_write_between_taking_the_versions_and_reading(read):
    with stopped(read_scope()(read), after="versions"):
        write(7)
    in_scope(read)
    write(8)
    in_scope(read)


def test_a_read_between_a_writers_ticket_and_its_write():
    with stopped(lambda: write(7), after="ticket"):
        assert read_scope()(READS["indexes"])() != 7
    assert in_scope(READS["indexes"]) == {"indexes"}


def test_a_row_that_goes_there_and_back_unseen_still_moves_the_version():
    before = READS["sql"]()
    write_outside(7)
    assert read_scope()(READS["sql"])() == 7
    write_outside(before)
    drain(Book)
    assert in_scope(READS["sql"]) == {"unsupported"}


@either
@pytest.mark.redis_index(MAX_LAG=0.3)
def test_memory_ends_with_the_lease_in_a_scope_that_stays_open(read, monkeypatch):
    monkeypatch.setattr(versions, "HELD_SECONDS", 60)
    with read_scope():
        read(), read()
        write_outside(7)
        time.sleep(0.3)
        assert read() == 7


@either
def test_a_write_that_did_not_reach_redis_is_still_read(read):
    in_scope(read)
    with redis_away():
        write(7)
    assert read_scope()(read)() == 7


@either
def test_an_evicted_head_takes_its_answers_with_it(read):
    in_scope(read)
    redis_client().delete(mirror_of(Book).store.live[0].head)
    write_outside(7)
    for _ in range(3):
        sources = in_scope(read)
    assert sources == {"memory"}


def test_a_version_is_not_given_twice_after_its_head_is_put_back():
    client, head = redis_client(), mirror_of(Book).store.live[0].head
    write(6)
    saved = client.hget(head, "version")
    write(7)
    given = version()
    client.hset(head, "version", saved)
    write(8)
    assert version() != given


@either
@pytest.mark.single_redis
def test_a_redis_that_restarts_from_a_snapshot(read, own_redis, configure):
    configure(COOL_DOWN=0.01)
    build(Book)
    in_scope(read)
    own_redis.client().save()
    write(7)
    own_redis.kill()
    own_redis.start()
    assert read_scope()(read)() == 7
    assert in_scope(read) == {"memory"}


@either
@pytest.mark.single_redis
def test_a_replica_that_takes_over_without_the_last_write(read, own_redis):
    build(Book)
    with Redis("--replicaof", "127.0.0.1", own_redis.port) as replica:
        own_redis.client().config_set("repl-diskless-sync-delay", 0)
        in_scope(read)
        own_redis.client().wait(1, 20_000)
        replica.client().replicaof("no", "one")
        write(7)
        replica.client().save()
        own_redis.kill()
        (replica.directory / "dump.rdb").replace(own_redis.directory / "dump.rdb")
    own_redis.start()
    assert read_scope()(read)() == 7
