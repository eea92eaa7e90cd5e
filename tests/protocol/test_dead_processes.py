"""A process may be killed at any step, and processes of two releases may run side by side."""

from contextlib import contextmanager
from itertools import count

import pytest

from django_redis_index.sync import rebuild
from django_redis_index.sync.rebuild import reindex
from tests.apps.store.models import Category, Product
from tests.support import build, eventually, mirror_of, outside, redis_client, spawn
from tests.support.judge import same
from tests.support.staging import agrees, drain, live, recovers, right, write_outside

IMPORTS = """
from django.db import transaction
from django_redis_index.sync.rebuild import reindex
from tests.apps.store.models import *
from tests.support import victim
from tests.support import staging
from tests.support import *
"""


@contextmanager
def talking_to(code):
    """A child process, as a function that sends it a line and returns its answer."""
    with spawn(IMPORTS + code) as process:

        def ask(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        try:
            yield ask
        finally:
            process.kill()


def deaths(action, prepare=lambda step: None):
    """Kill `action` at its first step, then at its second, and so on. Yields after each death."""
    with talking_to(f"victim.serve(lambda step: {action})") as ask:
        for step in count(1):
            prepare(step)
            if (outcome := ask(step)) != "killed":
                break
            yield step
    assert (outcome, step > 5) == ("finished", True)


def test_a_writer_killed_after_its_commit_is_made_up_for_within_the_lag(short_waits, pk):
    code = f"""
import os, signal
from django_redis_index.capture import delivery
delivery.deliver = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
with transaction.atomic():
    staging.save({pk}, name="last words")
"""
    with spawn(IMPORTS + code) as process:
        assert process.wait(120) == -9
    recovers()
    assert agrees()[0].name == "last words"


@pytest.mark.slow
@pytest.mark.parametrize(
    "write",
    [
        "staging.save({pk}, name=str(step), price=step)",
        "transaction.atomic(staging.save)({pk}, name=str(step), price=step)",
        "Product.objects.filter(stock__gte=0).update(name=str(step), price=step)",
    ],
    ids=["save", "atomic", "update"],
)
def test_a_writer_killed_at_every_step(long_lease, pk, write):
    def as_if_nobody_had_caught_up(step):  # so that the writer goes on to do it
        with redis_client() as client:
            client.hset(live().head, b"seen:" + mirror_of(Product).store.fingerprint, 0)

    for _ in deaths(write.format(pk=pk), as_if_nobody_had_caught_up):
        the_lease_runs_out()
        recovers_at_once()


def the_lease_runs_out():
    with redis_client() as client:
        store = mirror_of(Product).store
        client.hdel(store.live[0].head, b"lease:" + store.fingerprint)


def recovers_at_once():
    mirror_of(Product).lease.budget.paid_until = 0
    eventually(right)
    agrees()


@pytest.mark.slow
def test_a_reader_killed_at_every_step_of_catch_up(long_lease, products):
    def write(step):
        for each in products[:2]:
            write_outside(each, name=str(step), price=step)
        the_lease_runs_out()

    for _ in deaths(f"staging.shown({products[0]})", write):
        recovers_at_once()


@pytest.mark.slow
def test_a_reader_killed_at_every_step_of_rebuilding_a_lost_mirror(long_lease, products):
    def lose(step):
        with redis_client() as client:
            client.flushall()

    for step in deaths(f"staging.shown({products[0]})", lose):
        write_outside(products[0], name=str(step))
        the_lease_runs_out()
        recovers_at_once()


@pytest.mark.slow
def test_reindex_killed_at_every_step_resumes(long_lease, products, monkeypatch):
    monkeypatch.setattr(rebuild, "PAGE_ROWS", 3)
    mirror, resumed = mirror_of(Product), 0
    for step in deaths("reindex(mirror_of(Product))"):
        write_outside(products[0], name=str(step))
        drain()
        agrees()
        unfinished = mirror.store.look()[0].next
        resumed += bool(mirror.store.rows([unfinished]))
        assert reindex(mirror) == len(products)
        assert unfinished is None or live().id == unfinished.id
        agrees()
        with redis_client() as client:
            assert list(client.scan_iter(mirror.store.base + "*:rows")) == [live().rows]
    assert resumed


NEW_RELEASE = """
from django.db import models
from django_redis_index import SortedIndex
from tests.support.judge import same
models.IntegerField(null=True).contribute_to_class(Category, "weight")
with staging.declared(Category, indexes=[SortedIndex("weight")]):
    build(Category)
    for line in sys.stdin:
        print(eval(line))
"""


@pytest.mark.slow
def test_a_deploy_adds_a_column_while_old_code_still_runs(long_lease):
    first = Category.objects.create(name="first")
    build(Category)
    outside("ALTER TABLE store_category ADD COLUMN weight integer")
    rows = "[(c.name, c.weight) for c in same(Category.objects.all().order_by('pk'))]"
    try:
        with talking_to(NEW_RELEASE) as new:
            assert new(rows) == "[('first', None)]"
            same(Category.objects.all())
            assert new("Category.objects.create(name='second', weight=2).name") == "second"
            assert [each.name for each in same(Category.objects.all().order_by("pk"))] == [
                "first",
                "second",
            ]
            assert new(rows) == "[('first', None), ('second', 2)]"
            first.name = "renamed"
            first.save()
            assert new(rows) == "[('renamed', None), ('second', 2)]"
            agrees(Category)
    finally:
        outside("ALTER TABLE store_category DROP COLUMN weight")
