"""A tox plugin: finds the server that a job names, and keeps the checkout from shadowing the wheel."""

import os
import re
import shutil
import subprocess
from glob import glob
from pathlib import Path

from tox.config.sets import EnvConfigSet
from tox.plugin import impl
from tox.session.state import State
from tox.tox_env.api import ToxEnv
from tox.tox_env.errors import Fail, Skip

_DEBIAN_PLACES = (*sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True), "/usr/sbin")
_NOT_COPIED = {"django_redis_index", "build", "dist", ".git", ".tox", ".venv", ".mypy_cache"}


@impl
def tox_add_env_config(env_conf: EnvConfigSet, state: State) -> None:
    env_conf.add_config("server", str, "", "the server program that this job tests against")
    env_conf.add_config("server_version", str, "", "a pattern that its --version must match")
    env_conf.add_config("server_variable", str, "", "the variable that names its directory, if not on PATH")


@impl
def tox_before_run_commands(tox_env: ToxEnv) -> None:
    conf = tox_env.conf
    if conf["server"]:
        _prefer(tox_env, _find_server(conf["server"], conf["server_version"], conf["server_variable"]))
    if conf["change_dir"] != tox_env.core["tox_root"]:
        _copy_without_package(tox_env.core["tox_root"], conf["change_dir"])


def _find_server(program: str, pattern: str, variable: str) -> Path:
    places = os.environ.get(variable) or os.pathsep.join([os.environ["PATH"], *_DEBIAN_PLACES])
    fault = f"{program} was not found"
    if path := shutil.which(program, path=places):
        version = subprocess.run([path, "--version"], capture_output=True, text=True).stdout.strip()
        if re.search(pattern, version):
            print(f"Testing against {version}", flush=True)
            return Path(path).absolute()
        fault = f"{path} is {version!r}, which does not match {pattern}"
    # Whoever names a directory expects the job to run.
    error = Fail if os.environ.get("CI") or os.environ.get(variable) else Skip
    raise error(f"{fault}. Put the right one on PATH, or set {variable} to its directory.")


def _prefer(tox_env: ToxEnv, server: Path) -> None:
    directory = server.parent
    if server.name == "valkey-server":  # the tests take a redis-server first, wherever it is on PATH
        directory = tox_env.env_tmp_dir / "server"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "redis-server").symlink_to(server)
    own, rest = tox_env.environment_variables["PATH"].split(os.pathsep, 1)
    tox_env.environment_variables["PATH"] = os.pathsep.join([own, str(directory), rest])


def _copy_without_package(root: Path, target: Path) -> None:
    def left_out(directory: str, names: list[str]) -> list[str]:
        at_top = Path(directory) == root
        return [n for n in names if n == "__pycache__" or (at_top and (n in _NOT_COPIED or ".egg-info" in n))]

    shutil.copytree(root, target, ignore=left_out, dirs_exist_ok=True)
