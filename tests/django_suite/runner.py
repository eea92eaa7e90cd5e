"""Mirrors every model of the suites, runs them, and reports who answered."""

import warnings

from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connections
from django.test.runner import DiscoverRunner
from django.test.utils import iter_test_cases

from django_redis_index import Leaderboard, SetIndex, SortedIndex, register
from django_redis_index.columns.codecs import UNINDEXED_KINDS, kind_of
from django_redis_index.schema import registry
from django_redis_index.schema.declaration import Declaration
from tests.django_suite import committing, comparing

#: A fallback to SQL would pass any comparison.
LEAST_SHARE = 0.5
#: Tests that cannot pass here, and why.
LEFT_OUT = {
    "proxy_models.tests.ProxyModelAdminTests.test_delete_str_in_model_admin": "needs the admin's middleware",
    "basic.tests.SelectOnSaveTests.test_select_on_save_lying_update": "expects to break a transaction",
    "queries.test_explain.ExplainTests.test_basic": "locks rows, which needs a transaction",
}


def _options(model):
    fields = model._meta.concrete_fields
    names = [each.name for each in fields if kind_of(each) not in (None, *UNINDEXED_KINDS)]
    indexes = [SortedIndex(name) for name in names]
    indexes += [SetIndex(each.name) for each in model._meta.many_to_many]
    indexes += [Leaderboard(each.name) for each in fields if each.many_to_one]
    return {"indexes": indexes, "include": names}


class Runner(DiscoverRunner):
    def run(self, labels):
        for category in (DeprecationWarning, PendingDeprecationWarning):  # as in Django's runtests.py
            warnings.simplefilter("error", category)
        failures = self.run_tests(labels or settings.SUITES)
        answers = comparing.answers
        print(*comparing.differences, sep="\n")
        print(f"{answers.total():,} reads of {len(registry.everything())} models: {dict(answers)}")
        print(f"Redis answered {answers['redis']:,}. {len(comparing.differences)} differ from SQL.")
        scoped = comparing.in_scopes
        print(f"{scoped.total():,} reads in scopes: {dict(scoped)}")
        unused = not all(scoped[each] for each in ("memory", "indexes", "remembered"))
        few = answers["redis"] < LEAST_SHARE * answers.total()
        return bool(failures or comparing.differences or few or unused)

    def load_tests_for_label(self, label, discover_kwargs):
        tests = iter_test_cases(super().load_tests_for_label(label, discover_kwargs))
        return self.test_suite(each for each in tests if each.id() not in LEFT_OUT)

    def setup_databases(self, **kwargs):
        connection = connections["default"]
        for label in settings.SUITES:
            for model in apps.get_app_config(label).get_models():
                if model._meta.can_migrate(connection) and not Declaration(model, _options(model)).faults:
                    register(model, **_options(model))
        for alias in connections:
            call_command("migrate", database=alias, run_syncdb=True, verbosity=0, skip_checks=True)
            call_command("reindex", database=alias, verbosity=0, skip_checks=True)
        committing.install()
        comparing.install()

    def teardown_databases(self, *args, **kwargs):
        connections.close_all()

    def run_checks(self, databases):
        """Django's test models are not all sound."""
