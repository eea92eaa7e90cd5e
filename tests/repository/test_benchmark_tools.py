"""The benchmarks' own guards. CI also runs the benchmarks whole, on a few rows."""

import pytest

from benchmarks.report import Report, duration
from benchmarks.sides import CACHALOT, CACHEOPS, ORM, Failed
from benchmarks.timing import Times, columns, require_equal
from django_redis_index.models import Feed


def test_answers_that_differ_in_one_column_stop_the_run():
    ours, theirs = Feed(pk="a", wanted=True), Feed(pk="a", wanted=False)
    assert ours == theirs
    with pytest.raises(Failed, match="get: Redis and SQL differ"):
        require_equal({"Redis": [columns([ours])], "SQL": [columns([theirs])]}, "get")


@pytest.mark.parametrize("nothing", [0, []])
def test_empty_answers_stop_the_run(nothing):
    with pytest.raises(Failed, match="empty"):
        require_equal({"Redis": [nothing], "SQL": [nothing]}, "get")


def test_a_fallback_misses_the_target_whatever_the_ratio():
    report = Report()
    report.faster("served", 4, 3.5)
    report.faster("slow", 3.4, 3.5)
    report.faster("fell back", 4, 3.5, "SQL answered")
    report.at_most("cheap", 2, 2)
    report.at_most("dear", 2.1, 2)
    assert [each.work for each in report.targets if each.met] == ["served", "cheap"]


def test_a_loss_names_the_best_other_side():
    report = Report()
    report.compare("won", 1, {ORM: 2})
    report.compare("lost", 6, {ORM: 3, CACHEOPS: 2, CACHALOT: 7})
    assert report.losses == ["lost: cacheops is 3.00x as fast."]


def test_times_give_the_median_and_the_p99():
    times = Times([n / 1e6 for n in range(1001, 0, -1)])
    assert (duration(times.median), duration(times.p99)) == ("501 µs", "991 µs")
