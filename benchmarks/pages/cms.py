"""The django CMS of the job `sites`, in an environment of its own."""

import subprocess
import sys
from configparser import ConfigParser
from importlib.util import find_spec
from itertools import count
from pathlib import Path

from django.apps import apps
from django.core.management import call_command
from django.db import connection

from benchmarks.pages import changes
from benchmarks.pages.contenders import PLAIN
from benchmarks.pages.serving import HOST
from benchmarks.pages.site import Site
from benchmarks.sides import CHECKOUT, Failed, ForeignSide
from tests.sites.applications import cms

_TEXT, _ELSEWHERE = "djangocms_text.Text", "/section-6/page-6/"


class CMS(Site):
    name, package, goals, refusal = "CMS", "django-cms", (20, 5), "cache-control"
    cookies = "; django_language=en"

    def prepare(self, *contenders):
        self._python = _new_environment(self.folder / "environment")
        return super().prepare(*contenders)

    def start(self, kind, database, redis_url, changes):
        return ForeignSide(self._python, kind, database, redis_url, **changes)

    def plain_settings(self, redis_url):
        own = {
            "ROOT_URLCONF": "benchmarks.pages.cms_urls",
            "ALLOWED_HOSTS": [HOST],
            "SECRET_KEY": "benchmark",
        }
        found = cms.settings(self.folder, None, redis_url) | own
        del found["DATABASES"]
        return found

    def fill(self, side):
        self.size = f"{side(_fill)} pages in two languages"
        self.addresses = [
            f"/section-{at}/{page}" for at in range(1, 6) for page in ("", f"page-{at % 4 + 1}/")
        ]
        self.unstorable, self._elsewhere, self._edits = "/admin/login/", side(_text_on, _ELSEWHERE), count()

    def change(self, address, text, number):
        return _edit(self.sides[PLAIN](_text_on, address), number)

    def write_elsewhere(self, side, text):
        side(changes.save, _edit(self._elsewhere, next(self._edits)))


def _edit(pk, number):
    return changes.Change(_TEXT, pk, "body", f"<p>Edition {number}</p>")


def _uv(*arguments):
    command = [sys.executable, "-m", "uv", "--no-python-downloads", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise Failed(f"uv could not make the environment of the CMS:\n{done.stderr}")
    return done.stdout.strip()


def _new_environment(folder):
    """Returns its interpreter. Django 6.0 needs Python 3.12, so without that the CMS runs on Django 5.2."""
    try:
        python, wanted = _uv("python", "find", "--no-project", ">=3.12"), cms.REQUIREMENTS
    except Failed:
        python, wanted = sys.executable, [each for each in cms.REQUIREMENTS if not each.startswith("django>")]
    (setup := ConfigParser()).read(CHECKOUT / "setup.cfg")
    ours = setup["options"]["install_requires"].split()
    _uv("venv", "--python", python, folder)
    _uv("pip", "install", "--python", folder, *wanted, *ours)
    package = Path(find_spec("django_redis_index").origin).parent  # under tox, that of the wheel
    (next(folder.glob("lib/*/site-packages")) / package.name).symlink_to(package)
    return folder / "bin/python"


# The rest runs in a side's process.


def _fill():
    call_command("migrate", verbosity=0)
    cms.fill()
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    return apps.get_model("cms.Page").objects.count()


def _text_on(address):
    path = address.partition("?")[0].strip("/")
    contents = apps.get_model("cms.PageContent").objects
    content = contents.get(language="en", page__urls__path=path, page__urls__language="en")
    return apps.get_model(_TEXT).objects.filter(placeholder__in=content.get_placeholders()).earliest("pk").pk
