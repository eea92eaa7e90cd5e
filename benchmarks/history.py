"""The package as it was at a commit."""

import subprocess
import tarfile
from io import BytesIO
from pathlib import Path

from benchmarks.sides import Failed

RELEASES = ("9b56b88", "c546a96")


def extract(commit, folder):
    """Puts the package into `folder`, and returns that."""
    # tox runs a copy of the checkout inside the checkout, so git finds the history there too.
    top = _git(commit, Path(__file__).parent, "rev-parse", "--show-toplevel").decode().strip()
    archive = _git(commit, top, "archive", "--", commit, "django_redis_index")
    with tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def _git(commit, folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True)
    if done.returncode:
        raise Failed(f"git cannot give {commit} ({done.stderr.decode().strip()}). This needs a full clone.")
    return done.stdout
