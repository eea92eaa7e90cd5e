"""A replica's answer is kept only if the replica has every commit that the versions stand for."""

from contextlib import contextmanager, nullcontext

import pytest
from django.db import DatabaseError, connection, connections, transaction

from django_redis_index import CacheGroup, read_scope
from django_redis_index.query import replicas
from django_redis_index.store import cached_answers
from django_redis_index.sync import catchup
from example_project.servers.databases import PostgresReplica
from tests.apps.press.models import Book, Shop
from tests.support import eventually, expire_lease, mirror_of, outside
from tests.support.aliases import ToReplica, alias, run
from tests.support.press import elsewhere, in_scope

pytestmark = pytest.mark.usefixtures("press")
LIFE = [{"unsupported"}, {"memory"}, {"remembered"}]


def renamed():
    return Book.objects.filter(title__regex="new").count()


def life(read=renamed):
    return [in_scope(read), in_scope(read), elsewhere(read)]


def rename(pk):
    Book.objects.filter(pk=pk).update(title="new")


@pytest.fixture
def level(settings):
    """A replica that never lags."""
    with alias("replica", TEST={"MIRROR": "default"}) as replica:
        settings.DATABASE_ROUTERS = [ToReplica("replica")]
        yield replica


def test_a_replica_that_has_every_commit_fills_the_caches(level, statements):
    assert life() == LIFE
    rename(1)
    assert life() == LIFE
    statements.clear()
    assert in_scope(lambda: Book.objects.filter(title__regex="old").count()) == {"unsupported"}
    assert [each.split()[0] for each in statements] == ["BEGIN", "SELECT", "COMMIT"]  # none on the primary


def test_after_the_log_is_sealed_the_primary_is_asked_again(level):
    rename(1), in_scope(renamed), catchup.sealed_end(mirror_of(Book))
    searches = [lambda text=text: Book.objects.filter(title__regex=text).count() for text in "ab"]
    in_scope(searches[0])
    assert life(searches[1]) == LIFE


@pytest.mark.only("postgresql", "mysql")
def test_a_transaction_on_the_replica_keeps_its_answer_at_the_commit(level):
    with transaction.atomic("replica"):
        assert in_scope(renamed) == {"unsupported"}
        assert cached_answers.usage()[0] == 0
    assert in_scope(renamed) == {"memory"}


def test_a_failed_read_leaves_no_transaction_open(level):
    with read_scope(), pytest.raises(DatabaseError, match=r"(?i)regular|regex|user-defined"):
        Book.objects.filter(title__regex="(").count()
    assert life() == LIFE


def test_another_database_is_never_taken_for_a_replica(settings, configure, statements):
    configure(REPLICAS={"other": "default"})
    settings.DATABASE_ROUTERS = [ToReplica("other")]
    assert [in_scope(renamed) for _ in range(30)] == [{"unsupported"}] * 30
    assert statements.count("BEGIN") < 15


@pytest.mark.slow
@pytest.mark.only("postgresql")
def test_a_streaming_replica_that_lags(settings, configure, monkeypatch):
    monkeypatch.setattr(replicas, "FIRST_PAUSE", 0)
    with PostgresReplica(connection.settings_dict["PORT"]) as server, alias("replica", PORT=server.port):
        configure(REPLICAS={"replica": "default"})
        settings.DATABASE_ROUTERS = [ToReplica("replica")]
        group = CacheGroup("counts", 600, follow_reads=True)

        def values():
            found = []
            for scope in (nullcontext, read_scope):
                with scope():
                    found.append(group.get_or_set((), scope.__name__, renamed))
            return found

        caught_up()
        assert (life(), values()) == (LIFE, [0, 0])
        writes = [
            lambda: rename(1),
            lambda: Book.objects.filter(title="book 2").update(title="new"),
            lambda: (outside("UPDATE press_book SET title = 'new' WHERE id = 3"), expire_lease(Book)),
            lambda: (rename(4), catchup.sealed_end(mirror_of(Book))),
        ]
        for before, write in enumerate(writes):
            with lagging():
                write()
                assert (life(), values()) == ([{"unsupported"}] * 3, [before] * 2)
                # Another table is not held up.
                assert life(lambda at=before: Shop.objects.filter(name__regex=str(at)).count()) == LIFE
            assert (life(), renamed(), values()) == (LIFE, before + 1, [before + 1] * 2)
            assert group.get((), "nullcontext") == before + 1

        outside("ALTER TABLE press_book ADD spare int DEFAULT 1")
        try:
            caught_up()
            with lagging():  # a change of the schema is not in the log
                outside("ALTER TABLE press_book ALTER spare TYPE bigint USING 2"), expire_lease(Book)
                eventually(lambda: in_scope(Book.objects.count) & {"indexes", "memory"})
                assert (
                    life(lambda: Book.objects.raw("SELECT * FROM press_book")[0].spare)
                    == [{"unsupported"}] * 3
                )
        finally:
            outside("ALTER TABLE press_book DROP spare")


def caught_up():
    ((end,),) = outside("SELECT pg_current_wal_lsn()")
    eventually(lambda: run(connections["replica"], "SELECT pg_last_wal_replay_lsn() >= %s", [end])[0][0])


@contextmanager
def lagging():
    replica = connections["replica"]
    run(replica, "SELECT pg_wal_replay_pause()")
    eventually(lambda: run(replica, "SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
    yield
    run(replica, "SELECT pg_wal_replay_resume()")
    caught_up()
