"""Stages races: one actor stops at a step of the protocol while the test plays the others."""

import threading
import time
from contextlib import contextmanager, suppress
from unittest import mock

from django.db import connections, transaction
from django.db.models import F, QuerySet

from django_redis_index import NotServed, check_drift, conf, signals
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store.transport import Transport
from django_redis_index.sync import catchup
from tests.apps.store.models import Product, Tag
from tests.support import eventually, mirror_of, outside, redis_client
from tests.support.judge import Rows, same

TABLE = Product._meta.db_table


@contextmanager
def stopped(action, *, before="", after="", nth=1):
    """Run `action` in a thread, up to its `nth` call of a script. It goes on when the block ends."""
    run, arrived, released, errors, calls = Transport.run, threading.Event(), threading.Event(), [], []

    def wait(name, sent):
        scripts = [
            each.script.name for each in sent if each.script.name != "differences"
        ]  # it joins any trip
        if threading.current_thread() is thread and scripts[:1] == [name]:
            calls.append(name)
            if len(calls) == nth:
                arrived.set()
                released.wait(60)

    def intercepted(transport, sent):
        wait(before, sent)
        replies = run(transport, sent)
        wait(after, sent)
        return replies

    def act():
        try:
            action()
        except BaseException as error:
            errors.append(error)
        finally:
            connections.close_all()
            arrived.set()

    thread = threading.Thread(target=act)
    with mock.patch.object(Transport, "run", intercepted):
        thread.start()
        try:
            arrived.wait(60)
            assert len(calls) == nth, f"The actor never came to {before or after}: {errors}"
            yield
        finally:
            released.set()
            thread.join()
    if errors:
        raise errors[0]


def save(pk, **values):
    """A write whose pk is known, so that it is synced at commit."""
    assert Product.objects.filter(pk=pk).update(**values) == 1


def saving(pk, **values):
    return lambda: save(pk, **values)


def write_outside(pk, **values):
    terms = ", ".join(f"{name} = %s" for name in values)
    outside(f"UPDATE {TABLE} SET {terms} WHERE id = %s", [*values.values(), pk])


def drain(model=Product):
    """Replay the whole log. Whatever is wrong in Redis after this, nothing will mend."""
    catchup.wait_for_lease(mirror_of(model), 20)


def try_catch_up(model=Product, budget=100):
    with suppress(NotServed):
        catchup.catch_up(mirror_of(model), budget)


def agrees(model=Product):
    """Redis answers as SQL does, and so would every index entry and score. Returns the rows."""
    rows = same(Rows(model).filter().order_by("pk"))
    (report,) = check_drift(model)
    assert report.clean, report
    return rows


QUERIES = (
    lambda rows: list(rows.order_by("pk").values_list("pk", "name", "color", "price", "stock")[:50]),
    lambda rows: list(rows.filter(price__gte=3).order_by("-price", "-pk").values_list("pk", "price")[:10]),
    lambda rows: list(rows.filter(sku="A-0").values_list("name")),
    lambda rows: rows.filter(color__in=["red", "brown"]).count(),
    lambda rows: rows.count(),
)


def right(queries=QUERIES):
    """Read as a site does, and assert that the answers are SQL's. Returns whether Redis gave them all."""
    fell_back = []

    def note(code, **details):
        fell_back.append(code)

    signals.read_fell_back.connect(note)  # until `note` is collected
    for query in queries:
        assert query(Product.objects.redis_filter()) == query(QuerySet(Product))
    return not fell_back


def right_after_the_lag():
    time.sleep(conf.settings().max_lag)
    return right()


def recovers():
    """From MAX_LAG on every answer is right, and ordinary reads alone bring Redis back."""
    right_after_the_lag()
    eventually(right, 60)
    agrees()


def write_in_every_way(mark):
    first, *_, last = Product.objects.order_by("pk")
    first.name, first.color = mark, "brown" if first.color == "red" else "red"
    first.save()
    with transaction.atomic():
        last.delete()
        Product.objects.create(sku=mark, price=9, color="red").tags.add(Tag.objects.first())
    Product.objects.filter(stock__gte=0).update(stock=F("stock") + 1)
    write_outside(first.pk, price=3 + len(mark))


def shown(pk):
    """The product's name as a site would read it: from Redis if Redis is willing."""
    return Product.objects.redis_get(pk=pk).name


def live(model=Product, partition=0):
    return mirror_of(model).store.look()[partition].live


@contextmanager
def going_back(model=Product):
    """When the block ends, the mirror's keys are as they were when it began, on the same server."""
    rewind = snapshot(model)
    yield
    rewind()


def snapshot(model=Product):
    """Returns a function that puts the mirror's keys back as they are now."""
    pattern = mirror_of(model).store.base + "*"
    with redis_client() as client:
        dumps = {key: client.dump(key) for key in client.scan_iter(pattern) if not key.endswith(b":lock")}

    def rewind():
        with redis_client() as client:
            for key in list(client.scan_iter(pattern)):
                client.delete(key)
            for key, dump in dumps.items():
                client.restore(key, 0, dump)

    return rewind


def shift_tickets(seconds):
    """As if the last ticket had been given out that much later."""
    with redis_client() as client:
        client.hincrby(live().head, "ticket", seconds * 1_000_000)


@contextmanager
def declared(model, **changes):
    """The model's declaration as another release of the site has it."""
    old = registry.find(model)
    new = Declaration(model, old.options | changes)
    registry.remove(old)
    registry.add(new)
    try:
        yield
    finally:
        registry.remove(new)
        registry.add(old)
