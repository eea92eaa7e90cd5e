"""One application in its own environment, and the processes that run there."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tests.sites import applications


class Failure(Exception):
    """A step failed, and the later ones cannot run."""


def _run(command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        raise Failure(
            f"`{' '.join(map(str, command))}` exited with {done.returncode}:\n{done.stdout[-8000:]}"
        )
    return done.stdout


class Installation:
    """A process's `mode` is "plain", "ours", "pages" or "leaving".

    "pages" adds the page cache to "ours". In "leaving" the app is there, without MODELS or middleware.
    """

    def __init__(self, name, environment, folder, database, redis, shadow):
        self.shadow = shadow
        self.name, self.application = name, applications.load(name)
        self.environment, self.folder, self.database, self.redis = environment, folder, database, redis
        self._python = environment / "bin" / "python"
        self._description = {
            "name": name,
            "folder": str(folder),
            "database": database.create(),
            "log": str(database.directory / database.log),
            "redis": redis.port,
            "shadow": shadow,
        }
        # The checkout stays off the path, so that only the installed package can be imported.
        shutil.copytree(Path(__file__).parent, folder / "code/tests/sites", dirs_exist_ok=True)
        (folder / "code/tests/__init__.py").touch()

    def install(self, package):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        if not self._python.exists():
            _run([*uv, "venv", "--clear", "--python", sys.executable, self.environment])
        afresh = ["--reinstall-package", "django-redis-index", package]
        wanted = [*self.application.REQUIREMENTS]
        if self.database.name != self.application.DATABASE:
            wanted.append(self.database.driver)
        _run([*uv, "pip", "install", "--python", self._python, *wanted, *afresh])

    def save(self, copy):
        """Copy the database and the site's files to that folder, which exists only once it is complete."""
        unfinished = copy.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        shutil.copytree(self.folder, unfinished / "files", ignore=shutil.ignore_patterns("code", "*.log"))
        self.database.save(unfinished / "data")
        unfinished.rename(copy)

    def restore(self, copy):
        shutil.copytree(copy / "files", self.folder, dirs_exist_ok=True)
        self.database.restore(copy / "data")

    def _process(self, mode, *arguments):
        variables = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "PYTHONPATH": str(self.folder / "code"),
            "PYTHONHASHSEED": "0",  # pages that list a set
            "SITE": json.dumps(self._description | {"mode": mode}),
        }
        command = [self._python, "-m", "tests.sites.inside", *arguments]
        return command, {"env": variables, "cwd": self.folder}

    def manage(self, mode, *arguments):
        command, options = self._process(mode, *arguments)
        return _run(command, stdin=subprocess.DEVNULL, **options)

    @contextmanager
    def serving(self, mode):
        command, options = self._process(mode, "serve")
        log, pipe = self.folder / f"{mode}.log", subprocess.PIPE
        with (
            open(log, "ab") as output,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=output, **options) as process,
        ):
            try:
                yield _Remote(process, log)
            finally:
                process.kill()

    def logged(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""


class _Remote:
    """Calls the methods of `inside.server.Server` in its process."""

    def __init__(self, process, log):
        self._process, self._log = process, log

    def __getattr__(self, method):
        return partial(self._call, method)

    def _call(self, method, *arguments):
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            return pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            output = self._log.read_text()[-8000:]
            raise Failure(f"The site's process ended in {method}{arguments}:\n{output}") from None
