"""Lets time pass for the ledger, so that a review follows the next response."""

from django_redis_index.store import ledger
from django_redis_index.sync import payoff, reviewing, stepping
from django_redis_index.sync.status import status
from tests.apps.press.models import Remark, Shop
from tests.support import eventually, mirror_of, redis_client
from tests.support.failures import respond


def after(seconds=payoff.WINDOW_SECONDS):
    """A response ends so much later, and so does the copying that its review begins."""
    sample = mirror_of(Shop)
    records = ledger.records(sample.account)
    for record in records.values():
        for name in ("opened", "read", "since", "sized"):
            setattr(record, name, getattr(record, name) - seconds)
    ledger.save(sample.account, records)
    with redis_client() as client:
        for turn, time in client.hgetall(key := ledger._key(f"{sample.account}:turns")).items():
            client.hset(key, turn, int(time) - int(seconds * 1e6))
    reviewing.clock.started -= seconds
    reviewing.clock.handed_in -= seconds
    mirror_of(Remark).usage.changes += 1  # a process that has used nothing hands nothing in
    respond()
    eventually(lambda: not stepping._returning or stepping.finish())


def keeps(model):
    found = status(mirror_of(model), memory=False)
    assert found.healthy, found
    return found.keeps


def windows(count, traffic, model=Shop, seconds=payoff.WINDOW_SECONDS):
    """The model's state after each of so many stretches of this traffic."""
    found = []
    for _ in range(count):
        traffic()
        after(seconds)
        found.append(keeps(model))
    return found


def unused_for(store, seconds):
    with redis_client() as client:
        for head, each in zip(store.look(), store.live, strict=True):
            client.hset(each.head, b"seen:" + store.fingerprint, head.time - int(seconds * 1e6))
