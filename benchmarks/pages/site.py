"""One site, served by each contender from a database, a Redis and a process of its own."""

import tempfile
from collections import Counter
from contextlib import ExitStack
from importlib import import_module
from importlib.metadata import version
from itertools import count
from pathlib import Path
from platform import python_version

from django.conf import settings

from benchmarks.pages import serving
from benchmarks.pages.contenders import CONTENDERS, PAGES, PLAIN, settings_of
from benchmarks.sections.shop import install, new_database
from benchmarks.sides import INDEX, ORM, Side
from example_project.servers import Redis

_numbers = count()


def cookies_of(visitor):
    """A returning visitor has the CSRF cookie of an earlier visit."""
    return f"csrftoken={visitor:032}"


class Site(ExitStack):
    """A subclass has these, too:

    name, package         what to call it, and the distribution whose version to state
    goals                 its lead over plain Django for a hit, and after a write to another row
    plain_settings(url)
    fill(side)            makes the rows, and sets `addresses`, `unstorable` and `size`
    refusal               the code with which the page cache refuses the address `unstorable`
    change(address, text, number)     a `Change` that shows on that page, and differs by the number
    write_elsewhere(side, text)       writes another row of a table that the page with this text has read
    """

    database_options = {}
    #: Those that the site gives each visitor, besides the CSRF cookie.
    cookies = ""

    def __init__(self, stage):
        super().__init__()
        self.stage, self.folder = stage, Path(self.enter_context(tempfile.TemporaryDirectory()))
        #: By moment and contender, the pages that differed from plain Django's and those that were compared.
        self.wrong, self.compared = Counter(), Counter()

    def start(self, kind, database, redis_url, changes):
        return Side(kind, database, redis_url, **changes)

    def prepare(self, contenders=CONTENDERS, settings_of=settings_of):
        postgres, name = self.stage.postgres, f"pages_{self.name.lower()}"
        name += f"_{next(_numbers)}"
        template = new_database(postgres, name) | self.database_options
        urls = {each: self.enter_context(Redis()).url for each in contenders}
        with self.start(ORM, template, urls[PLAIN], self.plain_settings(urls[PLAIN])) as side:
            self.fill(side)
            self.session = side(_new_session)
            self.versions = side(_versions, self.package)
        #: By contender, the arguments of `start()`.
        self.set_ups = {}
        for at, (contender, kind) in enumerate(contenders.items()):
            with postgres.connect() as server:
                server.execute(f"CREATE DATABASE {name}_{at} TEMPLATE {name}")
            url = urls[contender]
            changes = settings_of(contender, self.plain_settings(url), url)
            self.set_ups[contender] = kind, template | {"NAME": f"{name}_{at}"}, url, changes
        self.sides = {each: self.enter_context(self.start(*given)) for each, given in self.set_ups.items()}
        ours = [side for side in self.sides.values() if side.kind == INDEX]
        for side in ours:
            side.begin(install)
        for side in ours:
            side.result()
        return self

    def ask(self, contender, address, times=1, cookies="", title=""):
        """As one returning visitor. With `--profile`, the page cache's requests are profiled by `title`."""
        profile = self.stage.profile and contender == PAGES and title and f"the {self.name}: {title}"
        return self.sides[contender](
            serving.ask, address, cookies_of(0) + self.cookies + cookies, times, profile
        )

    def reason_for(self, address):
        return self.sides[PAGES](serving.reason_for, address, cookies_of(0) + self.cookies)

    def compare(self, moment, answers, expected):
        for contender, each in answers.items():
            self.compared[moment, contender] += len(each)
            self.wrong[moment, contender] += sum(answer.text != expected for answer in each)


def _new_session():
    session = import_module(settings.SESSION_ENGINE).SessionStore()
    session["seen"] = True
    session.create()
    return f"; {settings.SESSION_COOKIE_NAME}={session.session_key}"


def _versions(package):
    return f"{package} {version(package)}, Django {version('django')}, Python {python_version()}"
