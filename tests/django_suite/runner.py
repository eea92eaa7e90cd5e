"""Runs one of Django's test modules in this process, on databases of its own, with or without the package."""

import faulthandler
import gc
import io
import logging
import os
import re
import sys
import warnings
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from time import monotonic

import django
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.test import SimpleTestCase
from django.test.runner import DiscoverRunner

from tests.django_suite import committing, modules, watching

_LONGEST_SECONDS = 1800
_MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]


@dataclass
class Outcome:
    tests: int = 0
    skipped: int = 0
    #: Tracebacks, by the label that runs the test again, and by the exception's class and the test's line.
    failures: dict = field(default_factory=dict)
    answers: Counter = field(default_factory=Counter)
    kinds: Counter = field(default_factory=Counter)
    differences: list = field(default_factory=list)
    seconds: float = 0


def _configure(run, tests, servers, with_package):
    installed = modules.apps_for(tests, run.module)
    databases = deepcopy(servers["DATABASES"])
    for each in databases.values():
        each["TEST"]["NAME"] += f"_{os.getpid()}"
    processors = ["django.template.context_processors.request"]
    processors += ["django.contrib.auth.context_processors.auth"] * ("django.contrib.auth" in installed)
    templates = {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
    wildcard = {"MODELS": {"*": {}}} if run.mode == "wildcard" else {}
    settings.configure(
        DATABASES=databases,
        INSTALLED_APPS=[*installed, *["django_redis_index"] * with_package],
        # With such a lag, only reading one's writes can make an answer right.
        REDIS_INDEX=servers["REDIS_INDEX"] | {"MAX_LAG": 3600} | wildcard,
        _REDIS_INDEX_RAISES=True,
        USE_TZ=run.mode == "wildcard",
        # The rest is what Django's tests expect.
        MIGRATION_MODULES=dict.fromkeys(["admin", "auth", "contenttypes", "sessions"]),
        MIDDLEWARE=_MIDDLEWARE if "django.contrib.sessions" in installed else [],
        TEMPLATES=[
            templates | {"DIRS": [tests / "templates"], "OPTIONS": {"context_processors": processors}}
        ],
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        SECRET_KEY="tests",
        ROOT_URLCONF="urls",
        STATIC_URL="static/",
        LANGUAGE_CODE="en",
        SITE_ID=1,
    )


def _register(module):
    """With an index on whatever can have one."""
    from django_redis_index import Leaderboard, SetIndex, SortedIndex, register
    from django_redis_index.columns.codecs import UNINDEXED_KINDS, kind_of
    from django_redis_index.schema.declaration import Declaration

    for model in apps.get_app_config(module).get_models():
        fields = model._meta.concrete_fields
        names = [each.name for each in fields if kind_of(each) not in (None, *UNINDEXED_KINDS)]
        indexes = [SortedIndex(name) for name in names]
        indexes += [SetIndex(each.name) for each in model._meta.many_to_many]
        indexes += [Leaderboard(each.name) for each in fields if each.many_to_one]
        options = {"indexes": indexes, "include": names}
        if model._meta.can_migrate(connection) and not Declaration(model, options).faults:
            register(model, **options)


def _label(test):
    if isinstance(test := getattr(test, "test_case", test), SimpleTestCase):
        return test.id()
    return match[1] if (match := re.search(r"\((.*)\)", test.id())) else test.id()  # "setUpClass (a.B)"


class _Runner(DiscoverRunner):
    def __init__(self, judge, outcome):
        super().__init__(verbosity=0, interactive=False)
        self.judge, self.outcome = judge, outcome

    def get_test_runner_kwargs(self):
        return super().get_test_runner_kwargs() | {"stream": io.StringIO()}

    def get_resultclass(self):
        failures = self.outcome.failures

        class Result(self.test_runner.resultclass):
            def _exc_info_to_string(self, error, test):
                text = super()._exc_info_to_string(error, test)
                how = error[0].__name__, *re.findall(r", line (\d+)", text)[:1]
                failures.setdefault(_label(test), {}).setdefault(how, []).append(text)
                return text

        return Result

    def setup_databases(self, **kwargs):
        created = super().setup_databases(**kwargs)
        if connection.vendor == "postgresql" and "default" in kwargs["aliases"]:
            with connection.cursor() as cursor:  # new statistics could change a plan between two reads
                cursor.cursor.execute("ALTER SYSTEM SET autovacuum = off")
                cursor.cursor.execute("SELECT pg_reload_conf()")
        for alias in kwargs["aliases"] if apps.is_installed("django_redis_index") else ():
            call_command("redis_index_reindex", database=alias, verbosity=0, skip_checks=True)
        committing.install()
        watching.install(self.judge)
        return created

    def run_checks(self, databases):
        """Django's test models are not all sound."""

    def suite_result(self, suite, result, **kwargs):
        self.outcome.tests, self.outcome.skipped = result.testsRun, len(result.skipped)
        for test, _ in result.expectedFailures:
            del self.outcome.failures[_label(test)]


class _Errors(logging.Handler):
    """An error that the package only logs must fail the job too."""

    def __init__(self, found):
        super().__init__(logging.ERROR)
        self.found = found

    def emit(self, record):
        self.found.append(f"in the log: {self.format(record)}")


def _only_repeat(read, queryset):
    """A test may count signals or calls, and so notice any further read."""
    watching.first_answer(read, queryset)


def run_module(run, tests, servers, with_package):
    started, outcome = monotonic(), Outcome()
    faulthandler.dump_traceback_later(_LONGEST_SECONDS, exit=True)
    sys.path.append(str(tests))
    os.environ["RUNNING_DJANGOS_TEST_SUITE"] = "true"
    gc.set_threshold(100_000)  # this and the next lines are as in Django's runtests.py
    for category in (DeprecationWarning, PendingDeprecationWarning, RuntimeWarning):
        warnings.simplefilter("error", category)
    # Django's tests are written for USE_TZ=False.
    warnings.filterwarnings("ignore", ".* received a naive datetime", RuntimeWarning)
    _configure(run, tests, servers, with_package)
    django.setup()
    judge = _only_repeat
    if with_package:
        from tests.django_suite import comparing

        judge = comparing.compare
        comparing.count_comparisons()
        outcome.answers, outcome.kinds = comparing.answers, comparing.kinds
        outcome.differences = comparing.differences
        logging.getLogger("django_redis_index").addHandler(_Errors(outcome.differences))
        if run.mode == "register":
            _register(run.module)
    _Runner(judge, outcome).run_tests(run.labels)
    outcome.seconds = monotonic() - started
    return outcome
