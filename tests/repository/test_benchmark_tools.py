"""The benchmarks' own guards. CI also runs the benchmarks whole, on a few rows."""

from xml.etree import ElementTree

import pytest

from benchmarks import chart
from benchmarks.report import Report, duration
from benchmarks.sides import CACHALOT, CACHEOPS, INDEX, ORM, Failed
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


def test_writing_replaces_only_what_was_measured(tmp_path):
    page, kept = tmp_path / "page.md", "\nProse.\n<!-- measured: b -->\nkept\n<!-- end -->\n"
    page.write_text(f"<!-- measured: a -->\nold\n<!-- end -->{kept}")
    for _ in range(2):
        assert Report({"a": r"new \1", "c": "no place"}).write([page]) == ["c"]
        assert page.read_text() == f"<!-- measured: a -->\n\nnew \\1\n\n<!-- end -->{kept}"


def test_the_chart_is_logarithmic():
    drawn = chart.draw({"a < b": {INDEX: 1e-4, CACHEOPS: 1e-3, CACHALOT: 1e-3, ORM: 1e-2}})
    ours, cache, _, orm = (int(dot.get("cx")) for dot in ElementTree.fromstring(drawn).findall("{*}circle"))
    assert cache - ours == orm - cache > 0


def test_a_section_that_is_recorded_alone_renews_only_its_own_lines(tmp_path):
    page, whole, part = tmp_path / "page.md", Report(), Report()
    page.write_text(
        "".join(f"<!-- measured: {name} --><!-- end -->\n" for name in ("targets", "losses", "writes"))
    )
    for report, ratios in ((whole, {"get": 3, "save": 3}), (part, {"save": 1.5, "other": 9})):
        for work, ratio in ratios.items():
            report.at_most(work, ratio, 2)
            report.compare(work, ratio, {"ORM": 1})
        report.blocks = {"writes": str(ratios), "targets": report.target_table()}
        report.blocks["losses"] = "\n".join(f"- {each}" for each in report.losses)
    whole.write([page])
    part.keep_only(["writes"], page)
    part.write([page])
    text = " ".join(page.read_text().split())
    assert "| get | at most 2x | 3.00x | **missed** | | save | at most 2x | 1.50x | met | <!--" in text
    assert "- get: ORM is 3.00x as fast. - save: ORM is 1.50x as fast. <!--" in text
