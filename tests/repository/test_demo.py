"""The README's first command, apart from what pip does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def demo(*arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    return subprocess.run(
        [sys.executable, "-m", "example_project.flights.demo", *arguments],
        cwd=Path(__file__).parents[2],
        env=inherited | variables,
        capture_output=True,
        text=True,
    )


@pytest.mark.slow
def test_it_agrees_with_sql_shows_changes_and_leaves_nothing(tmp_path):
    done = demo("--rows", "500", TMPDIR=str(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("Equal to SQL") == 8
    assert "2,001 minutes" in done.stdout
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_it_refuses_a_bad_row_count():
    done = demo("--rows", "0")
    assert done.returncode == 2
    assert "a whole number above zero" in done.stderr
