"""How a run of the benchmarks gets into the manual and the README."""

import shutil

import pytest

from benchmarks.recording import Manual
from benchmarks.report import Figures, Report, table
from benchmarks.sides import INDEX, ORM, Failed
from tests.support import ROOT

pytestmark = pytest.mark.only("sqlite")


def place(name, block="old"):
    return f"<!-- measured: {name} -->\n{block}\n<!-- end -->\n"


@pytest.fixture
def page(tmp_path):
    (tmp_path / "docs").mkdir()
    return tmp_path / "docs/benchmarks.md"


def record(page, report, names=(), order=()):
    manual = Manual(page.parent)
    errors = manual.record(report, names, order)
    manual.save()
    return errors


def test_only_the_measured_blocks_that_have_a_place_are_recorded(page):
    page.write_text(f"{place('reads')}Prose.\n{place('mixed')}")
    for _ in range(2):
        assert record(page, Report({"reads": r"new \1", "shop": "no place"}), ["reads", "shop"]) == []
        assert page.read_text() == place("reads", r"new \1") + f"Prose.\n{place('mixed')}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (place("raeds"), "unknown block 'raeds'"),
        ("<!-- measured: reads -->\nProse.\n" + place("mixed"), "stray <!-- measured: reads"),
        ("<!-- mesured: reads -->\nold\n<!-- end -->", "stray <!-- end"),
    ],
)
def test_a_mistyped_marker_is_an_error(page, text, message):
    page.write_text(text)
    with pytest.raises(Failed, match=message):
        Manual(page.parent)


def test_a_block_that_the_run_lacks_is_an_error_and_the_others_are_recorded(page):
    page.write_text(place("reads") + place("load") + place("mixed"))
    report = Report({"reads": "new", "load": table(("Work", "Ratio"), [("renamed", "1x")])})
    renamed, lacking = record(page, report, ["reads", "load", "mixed"])
    assert "'load' is not recorded. No table has a row" in renamed
    assert "'mixed' is not recorded. This run has not produced it" in lacking
    assert page.read_text() == place("reads", "new") + place("load") + place("mixed")


def test_a_run_renews_the_missed_targets_of_its_own_sections(page):
    page.write_text(place("missed", ""))
    whole = {"reads": {"get": 3, "page": 8, "count": 1}, "writes": {"save": 3}, "load": {"idle": 1}}
    for sections in (whole, {"writes": {"save": 1}, "load": {"idle": 5}}):
        report = Report()
        for section, costs in sections.items():
            with report.section(section):
                for work, cost in costs.items():
                    report.at_most(work, cost, 2)
        record(page, report, order=list(whole))
    (rows,) = Figures("\n".join(page.read_text().splitlines()[1:-1])).tables
    assert rows[1:] == [
        ["`reads`", "2 of 3", "page", "at most 2x", "8.00x"],
        ["`load`", "1 of 1", "idle", "at most 2x", "5.00x"],
    ]


def test_the_readme_agrees_with_the_benchmarks_page():
    manual = Manual(ROOT / "docs")
    manual.quote_in_readme()
    readme = ROOT / "README.md"
    assert manual.texts[readme] == readme.read_text(), "Run python -m benchmarks.recording."


def test_recording_a_section_renews_the_readme(page, tmp_path):
    shutil.copy(ROOT / "docs/benchmarks.md", page)
    shutil.copy(ROOT / "README.md", tmp_path)
    head = ("Median / p99", INDEX, ORM, "Cost, by medians")
    writes = table(head, [("`save()`", "7.00 s / 9.00 s", "2.00 s / 3.00 s", "3.50x")])
    assert record(page, Report({"writes": writes}), ["writes"]) == []
    assert "A `save()` takes 7.00 s instead of 2.00 s, which is 3.50x" in (tmp_path / "README.md").read_text()
