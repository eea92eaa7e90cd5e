"""Runs Django's own ORM tests with their models mirrored, and holds each read against plain SQL.

    python -m tests.django_suite [labels]

It fetches the source of the Django that is installed. TEST_DATABASE is sqlite or postgresql.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import django


def main(*labels):
    with tempfile.TemporaryDirectory() as folder:
        download = ["download", "--quiet", "--no-deps", "--no-binary=django", "--dest", folder]
        subprocess.run([sys.executable, "-m", "pip", *download, f"django=={django.__version__}"], check=True)
        with tarfile.open(next(Path(folder).glob("*.tar.gz"))) as source:
            source.extractall(folder, [each for each in source if "/tests/" in each.name], filter="data")
        sys.path.append(str(next(Path(folder).glob("*/tests"))))
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.django_suite.settings"
        django.setup()
        from tests.django_suite.runner import Runner

        return Runner().run(labels)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
