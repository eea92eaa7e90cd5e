"""What the tests of stepping back share: other processes, time that passes, and a small Redis."""

from contextlib import contextmanager

import msgspec
import pytest
from django.core.signals import request_finished
from django.db import close_old_connections, models

from django_redis_index import _logging
from django_redis_index.store import failures
from django_redis_index.sync import upkeep
from django_redis_index.sync.mirror import located_on
from tests.apps.press.models import Book, Publisher
from tests.support import VENDOR, eventually, mirror_of, outside, redis_client
from tests.support.press import in_scope


def as_another_process(*mirrored):
    """One that has found the tables, and knows nothing of any failure."""
    upkeep._unfinished.clear()
    for mirror in located_on("default"):
        mirror.counted_at_batch, mirror.own_failures = 0, {}
        mirror.unfinished_because = mirror.approved_rebuild = None
    _logging._next_report.clear()
    for model in mirrored:
        lease = mirror_of(model).lease
        lease.pause(None)
        mirror_of(model).store.end_turn()
        lease.budget.paid_until = 0


def respond():
    """The work that follows a response. Django's own receiver would close the test's connection."""
    request_finished.disconnect(close_old_connections)
    try:
        request_finished.send(None)
    finally:
        request_finished.connect(close_old_connections)


def visit(model):
    """Read as a page does, and assert that the answer is SQL's. Returns who answered."""
    (source,) = in_scope(lambda: list(models.QuerySet(model).order_by("pk").values_list("pk")[:1]))
    respond()
    return source


def settles(model):
    """Visit until the work after the responses has ended. Returns who answers then."""
    as_another_process(model)

    def is_idle():
        mirror_of(model).lease.budget.paid_until = 0
        visit(model)
        return not upkeep._unfinished

    eventually(is_idle, 60)
    as_another_process(model)
    visit(model)
    return visit(model)


def notes(model):
    """By whether each is a rebuild's."""
    store = mirror_of(model).store
    found = {True: failures.of_rebuild(store), False: failures.of_catch_up(store.look()[0])}
    return {rebuild: note for rebuild, note in found.items() if note}


def wait_out(model):
    """As if the wait that Redis has noted were over. Returns how many seconds of it were left."""
    ((rebuild, note),) = notes(model).items()
    store = mirror_of(model).store
    view = store.look()[0]
    failures.write(store, view, msgspec.structs.replace(note, until=view.time), rebuild=rebuild)
    return max(0, note.until - view.time) / 1e6


def add_books(count, width=500):
    """Each takes a little more than `width` bytes of Redis."""
    start = 100 + Book.objects.count()
    press = Publisher.objects.order_by("pk").first()
    Book.objects.bulk_create(
        (Book(pk=at, publisher=press, details=["x" * width]) for at in range(start, start + count)), 500
    )


def used(server):
    with server.client() as client:
        eventually(lambda: not client.info("memory")["lazyfree_pending_objects"])
        return client.info("memory")["used_memory"]


def leave_room(server, room, policy="noeviction"):
    with server.client() as client:
        client.config_set("maxmemory-policy", policy)
        client.config_set("maxmemory", used(server) + room)


def rows_in_redis(model):
    """Of every generation, also of one that no head lists."""
    with redis_client() as client:
        return sum(client.hlen(key) - 1 for key in client.scan_iter(mirror_of(model).store.base + "*:rows"))


#: MySQL's driver gives None for such a date.
SPOILS = pytest.mark.only("postgresql", "sqlite")


@contextmanager
def spoil_a_book():
    """The second book holds a date that Python has not."""
    value = "infinity" if VENDOR == "postgresql" else "2024-13-45 00:00:00"
    outside(f"UPDATE press_book SET published = '{value}' WHERE id = 2")
    try:
        yield
    finally:
        outside("UPDATE press_book SET published = NULL WHERE id = 2")
