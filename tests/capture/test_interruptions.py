"""A signal's handler raises at each of our statements and Redis calls in turn, as a time limit does."""

import signal
import sys
from contextlib import closing, contextmanager, suppress
from itertools import count
from threading import Timer

import pytest
from django.db import connection, connections, transaction

from tests.apps.store.models import Product, Tag
from tests.support import VENDOR, build, mirror_of, outside
from tests.support.aliases import run

#: A signal is sent on the way into and out of each of these: ours, the drivers' and redis-py's.
STEPS = {"execute", "_execute_on", "wait", "send_packed_command", "read_response", "__enter__", "__exit__"}
SESSION = {
    "sqlite": "PRAGMA busy_timeout",
    "postgresql": "SELECT current_setting('lock_timeout'), now() = statement_timestamp()",
    "mysql": "SELECT @@lock_wait_timeout",
}[VENDOR]


class TimeLimit(Exception):
    pass


def time_is_up(number, frame):
    raise TimeLimit


@contextmanager
def signal_at(step):
    """Yields a list, which has an entry once the signal was sent."""
    sent, steps = [], count()

    def watch(frame, event, argument):
        if event in ("call", "return") and frame.f_code.co_name in STEPS and _is_ours(frame):  # noqa: SIM102
            if next(steps) == step:
                sent.append(frame.f_code)
                signal.raise_signal(signal.SIGUSR1)

    usual = signal.signal(signal.SIGUSR1, time_is_up)
    sys.setprofile(watch)
    try:
        yield sent
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGUSR1, usual)


def _is_ours(frame):
    """Whether the package made this call for itself. Django's own may be interrupted without us too."""
    if frame.f_code.co_name.startswith("__"):
        return frame.f_back.f_globals["__name__"].startswith("django_redis_index.")
    while frame and not (module := frame.f_globals["__name__"]).startswith(
        ("django_redis_index.", "django.db")
    ):
        frame = frame.f_back
    return bool(frame) and module.startswith(("django_redis_index.database", "django_redis_index.store"))


def catching_up():
    assert Product.objects.redis_required().get(sku="A-1").name == "changed"


def saving():
    Product.objects.filter(pk=1).update(stock=3)


def committing():
    with transaction.atomic():
        saving()


@pytest.mark.parametrize(
    ("action", "capture"),
    [(catching_up, "triggers"), (saving, "triggers"), (committing, "triggers"), (saving, "signals")],
)
def test_the_connection_is_left_as_it_was_and_the_next_write_is_saved(configure, action, capture):
    configure(CAPTURE=capture, MAX_LAG=600)
    Product.objects.create(pk=1, sku="A-1")
    build(Product)
    session = run(connection, SESSION)
    for step in count():
        outside("UPDATE store_product SET name = 'changed', price = %s", [step])
        if action is catching_up:
            mirror_of(Product).store.void()
        reached_the_task = True
        with signal_at(step) as sent, suppress(TimeLimit):
            action()
            reached_the_task = False
        if not sent:
            break
        assert reached_the_task, sent
        assert run(connection, SESSION) == session, sent
        tag = Tag.objects.create(name="next")
        assert outside("SELECT name FROM store_tag WHERE id = %s", [tag.pk]) == [("next",)], sent
        assert Product.objects.redis_required().get(pk=1).stock == Product.objects.get(pk=1).stock, sent
        Product.objects.filter(pk=1).update(stock=0)
    assert step > 10


@pytest.mark.only("postgresql", "mysql")
def test_a_time_limit_ends_a_statement_of_ours_that_waits_for_a_lock(configure, boundary):
    configure(MAX_LAG=600)
    Product.objects.create(pk=1, sku="A-1")
    build(Product)
    mirror_of(Product).store.void()
    usual = signal.signal(signal.SIGALRM, time_is_up)
    with closing(connections.create_connection("default")) as other:
        other.inc_thread_sharing()
        lock = "BEGIN; LOCK {}" if VENDOR == "postgresql" else "LOCK TABLES {} WRITE"
        other.cursor().cursor.execute(lock.format("django_redis_index_feed"))
        # The other drivers let no handler run until the statement has ended.
        waits_in_python = connection.Database.__name__ == "psycopg"
        release = Timer(100 if waits_in_python else 1, other.close)
        release.start()
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            with pytest.raises(TimeLimit):
                Product.objects.redis_get(pk=1)
            assert release.is_alive() or not waits_in_python
        finally:
            release.cancel()
            signal.signal(signal.SIGALRM, usual)
    assert Product.objects.get().sku == "A-1"
