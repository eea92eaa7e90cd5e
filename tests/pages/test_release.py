"""Without the setting RELEASE, a process works its release out from its own code, templates and settings."""

import sys
from types import ModuleType

import pytest
from django.utils.autoreload import file_changed

from django_redis_index.middleware import PageCacheMiddleware
from django_redis_index.pages.release import release
from tests.support import child, child_environment


@pytest.fixture
def project(tmp_path, settings, monkeypatch):
    for name in ("own/__init__.py", "own/later.py", "own/templates/a.txt", "shared/b.html", "own/notes.log"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("a = 1")
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path / "shared"]}]
    module = ModuleType("own")
    module.__path__ = [str(tmp_path / "own")]
    monkeypatch.setitem(sys.modules, "own", module)
    return tmp_path


def anew():
    release.cache_clear()
    return release()


def test_code_and_templates_count_by_their_content(project):
    seen = [anew()]
    for name in ("own/later.py", "own/templates/a.txt", "shared/b.html", "own/notes.log"):
        (project / name).write_text("a = 2")
        seen.append(anew())
    assert len(set(seen[:4])) == 4 and seen[4] == seen[3]


def test_settings_and_installed_packages_count(project, settings, monkeypatch):
    seen = [anew()]
    settings.STATIC_URL = "/v2/"
    seen.append(anew())
    (project / "other-2.dist-info").mkdir()
    (project / "other-2.dist-info/RECORD").write_text("other.py,sha256=1,1")
    monkeypatch.syspath_prepend(project)
    assert len({*seen, anew()}) == 3


def test_it_is_fixed_when_the_middleware_is_loaded_until_runserver_sees_an_edit(project):
    before = anew()
    release.cache_clear()
    PageCacheMiddleware(print)
    (project / "shared/b.html").write_text("new")
    assert release() == before
    file_changed.send(None, file_path=project / "shared/b.html")
    assert release() != before


def test_processes_of_one_release_agree():
    code = "from django_redis_index.pages.release import release; print(release())"
    assert len({child(code, env=child_environment() | {"PYTHONHASHSEED": seed}) for seed in "12"}) == 1
