"""Whatever the traffic, a table settles in a state and seldom leaves it."""

from random import Random

import pytest

from django_redis_index.store.ledger import Record
from django_redis_index.sync import payoff
from django_redis_index.sync.usage import Usage

_HOURS = 12


def counts(random, state, reads, writes, blind, repeated, indexable):
    """What 20 seconds of such traffic come to in this state."""
    reads, writes = (max(0, round(random.gauss(20 * rate, (20 * rate) ** 0.5))) for rate in (reads, writes))
    cached = 0 if state == "resting" else int(reads * repeated * reads / max(1, reads + writes))
    servable = int((reads - cached) * indexable)
    indexed = servable * (state == "copied")
    missed = reads - cached - indexed
    named = int(writes * (1 - blind))
    return [
        indexed,
        cached,
        missed,
        missed,
        servable * (state == "watched"),
        0,
        0,
        named,
        writes - named,
        writes,
        writes,
    ]


def steps(traffic):
    """The states that a table goes through. `traffic` gives the rates for a time."""
    random, record, pending, taken = Random(0), Record(0, 0), [0] * 11, ["copied"]
    for now in range(20, _HOURS * 3600, 20):
        pending = list(map(sum, zip(pending, counts(random, record.state, *traffic(now)), strict=True)))
        if payoff.is_due(record, Usage(*pending), now):
            step, pending = payoff.Window(record, Usage(*pending), now).next_step(True), [0] * 11
            if step:
                payoff.take(record, step, now)
                taken.append(step.state)
    return taken


@pytest.mark.parametrize("seed", range(4))
def test_steady_traffic_does_not_make_a_table_flap(seed):
    random = Random(seed)
    for _ in range(10):
        reads = 10 ** random.uniform(-1, 2.5)
        rates = (
            reads,
            reads * 10 ** random.uniform(-1.3, 0.7),
            *(random.choice([0, 0.5, 1]) for _ in range(3)),
        )
        assert len(steps(lambda now: rates)) <= 20, rates  # noqa: B023


def test_nor_does_traffic_that_changes_every_five_minutes():
    taken = steps(lambda now: (50, 0, 0, 0, 1) if now // 300 % 2 else (0, 50, 0, 0, 1))
    assert 2 <= taken.count("copied") <= 8


def test_a_nightly_job_does_not_keep_a_table_back_by_day():
    taken = steps(lambda now: (1, 200, 0, 0, 1) if now % (5 * 3600) < 1800 else (50, 0, 0, 0, 1))
    assert taken == ["copied", *["watched", "resting", "watched", "copied"] * 3]
