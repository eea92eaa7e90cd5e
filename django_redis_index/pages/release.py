"""Which release this process runs. It is in each page's key, so a deploy serves none of the old pages."""

import os
import sys
from collections.abc import Iterator
from functools import cache
from hashlib import blake2b
from importlib.metadata import distributions
from pathlib import Path
from sysconfig import get_path

from django.apps import apps
from django.conf import settings
from django.contrib.staticfiles.storage import staticfiles_storage
from django.dispatch import receiver
from django.utils.autoreload import file_changed

from django_redis_index import conf
from django_redis_index._orm import requests
from django_redis_index._orm.callers import is_installed
from django_redis_index._process import owned

_CODE = (".py", ".mo")
_TEMPLATE_FOLDERS = {"templates", "jinja2"}
_SKIPPED = {"__pycache__", "node_modules", "site-packages", "static", "media"}


@owned
@cache
def release() -> str:
    """Ask for it when the process starts, since a deploy may replace the files under a running one."""
    if named := conf.settings().release:
        return named
    digest = blake2b(digest_size=16)
    for part in (*_settings(), *_installed()):
        digest.update(f"{part}\0".encode(errors="backslashreplace"))
    for path in sorted(set(_own_files())):
        if os.access(path, os.R_OK) and path.is_file():
            digest.update(blake2b(path.read_bytes()).digest() + os.fsencode(path))
    return digest.hexdigest()


@receiver(file_changed)
def _edited(**details: object) -> None:
    """`runserver` takes up a new template without a restart."""
    release.cache_clear()


def _settings() -> Iterator[object]:
    own = requests.evaluated(settings)  # `settings` itself would warn of each deprecated one
    yield from ((name, _plain(getattr(own, name))) for name in dir(own) if name.isupper())
    if apps.is_installed("django.contrib.staticfiles") and "staticfiles" in settings.STORAGES:
        yield getattr(staticfiles_storage, "manifest_hash", "")


def _plain(value: object, depth: int = 8) -> object:
    """Without any object whose text would differ from process to process."""
    if depth and type(value) is dict:
        return [_plain(pair, depth - 1) for pair in value.items()]
    if depth and type(value) in (list, tuple):
        return [_plain(each, depth - 1) for each in value]  # type: ignore[attr-defined]
    return value if type(value) in (str, int, float, bool, type(None)) else type(value).__name__


def _installed() -> list[str]:
    """A package's RECORD has a digest of each of its files."""
    return sorted({each.read_text("RECORD") or each.read_text("PKG-INFO") or "" for each in distributions()})


def _own_files() -> Iterator[Path]:
    for name, module in sys.modules.copy().items():
        if "." not in name and name not in sys.stdlib_module_names:
            state = getattr(module, "__dict__", {})
            places = state.get("__path__") or [state.get("__file__")]
            for place in (Path(each) for each in places if isinstance(each, str)):
                if not (is_installed(place) or place.is_relative_to(get_path("stdlib"))):
                    yield from _files_in(place, _CODE) if place.is_dir() else [place]
    for folder in settings.LOCALE_PATHS:
        yield from _files_in(Path(folder), _CODE)
    for folder in (each for engine in settings.TEMPLATES for each in engine.get("DIRS", ())):
        yield from _files_in(Path(folder), ("",))


def _files_in(top: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        of_templates = not _TEMPLATE_FOLDERS.isdisjoint(Path(folder).relative_to(top).parts) or "" in suffixes
        inner[:] = [each for each in inner if each[0] != "." and (of_templates or each not in _SKIPPED)]
        yield from (Path(folder, each) for each in names if of_templates or each.endswith(suffixes))
