"""What the tests of SHADOW and VERIFY share."""

from collections import Counter
from contextlib import contextmanager

import pytest

from django_redis_index import signals
from django_redis_index.query import reporting
from django_redis_index.sync import tally
from tests.support.operating import run

MODES = {"shadow": {"SHADOW": True}, "verify": {"VERIFY": 1}}


@pytest.fixture(params=MODES)
def mode(request, configure):
    """Every served read is compared, in one way and then in the other. List it after `press`."""
    configure(**MODES[request.param])
    return request.param


@pytest.fixture
def alarms():
    """The arguments of each `answer_differed`."""
    with hearing_alarms() as found:
        yield found


@contextmanager
def hearing_alarms():
    found = []

    def note(signal, **details):
        found.append(details)

    signals.answer_differed.connect(note)
    try:
        yield found
    finally:
        signals.answer_differed.disconnect(note)


def _noting_comparisons(note):
    usual = reporting.compared

    def compared(read, answer, outcome, *times):
        note(answer.source, outcome)
        usual(read, answer, outcome, *times)

    return compared


@pytest.fixture
def outcomes(monkeypatch):
    """Per comparison, the source of our answer and what came of it."""
    found = []
    monkeypatch.setattr(reporting, "compared", _noting_comparisons(lambda *pair: found.append(pair)))
    return found


def count_outcomes(counter):
    """For the rest of this process."""
    reporting.compared = _noting_comparisons(lambda source, outcome: counter.update([outcome]))


def kinds(outcomes):
    return Counter(outcome for _, outcome in outcomes)


def advise(*arguments):
    tally.flush()
    return run("redis_index_advise", *arguments)


def evidence():
    return advise("--json").json()["evidence"]
