"""Chooses among Django's test modules: each one that has models and tests, unless it is named here.

GeoDjango's are not among them. They lie a level deeper, and need a spatial backend.
"""

import re
from fnmatch import fnmatch
from typing import NamedTuple

_LEFT_OUT = {
    "It tests the admin, whose few kinds of query the job `sites` crawls.": "admin_* *_admin modeladmin",
    "It tests requests, views or middleware, and its models are props.": (
        "context_processors file_uploads generic_views messages_tests resolve_url servers sitemaps_tests "
        "syndication_tests view_tests"
    ),
    "It tests another part of Django, and its models are props.": (
        "apps auth_tests cache check_framework file_storage forms_tests i18n sessions_tests shell utils_tests"
    ),
    "It changes the schema of models that no app has, and so no wildcard.": "migrations schema",
    "It tests the test machinery, which this job alters.": "migration_test_data_persistence test_*",
    "It opens, clones and destroys databases and connections of its own.": "backends",
}
#: A wildcard's small tables are searched in Python. These run a second time, with an index on every column.
_REGISTERED = ("aggregation", "lookup", "many_to_many", "null_queries", "or_lookups", "ordering")
#: The part for `.ci/run`.
_QUICK = (
    *("annotations", "basic", "composite_pk", "datetimes", "defer", "generic_relations", "lookup"),
    *("many_to_many", "model_inheritance", "multiple_database", "ordering", "prefetch_related", "queries"),
    *("select_related", "timezones"),
)
#: Each app, with what in a module's source shows a need for it.
_CONTRIB = {
    "contenttypes": r"django\.contrib(\.| import )(contenttypes|auth|admin)\b",
    "auth": r"django\.contrib(\.| import )(auth|admin)\b|permission_set",
    "sites": r"django\.contrib\.sites|django_site",
    "sessions": r"django\.contrib(\.| import )(auth|admin|sessions)\b",
    "messages": r"django\.contrib(\.| import )admin\b",
    "admin": r"django\.contrib(\.| import )admin\b",
}


class Run(NamedTuple):
    """What one process runs. `mode` is "wildcard" or "register"."""

    module: str
    mode: str
    labels: tuple[str, ...]

    def __str__(self):
        return self.module + " with register()" * (self.mode == "register")


def _source(folder, pattern="**/*.py"):
    return "\n".join(each.read_text(errors="replace") for each in folder.glob(pattern))


def _has_models(folder):
    return "\nclass " in _source(folder, "models.py") + _source(folder, "models/*.py")


def why_left_out(module):
    for reason, patterns in _LEFT_OUT.items():
        if any(fnmatch(module, each) for each in patterns.split()):
            return reason
    return None


def with_models(tests):
    folders = [each.parent for each in sorted(tests.glob("*/__init__.py"))]
    return [each.name for each in folders if _has_models(each) and "def test" in _source(each)]


def runs(tests, labels, *, quick):
    """The longest come first, so that the processes end together."""
    labels = labels or (_QUICK if quick else [each for each in with_models(tests) if not why_left_out(each)])
    by_module = {}
    for label in labels:
        by_module.setdefault(label.partition(".")[0], []).append(label)
    return [
        Run(module, mode, tuple(by_module[module]))
        for module in sorted(by_module, key=lambda each: -_source(tests / each).count("def test"))
        for mode in ["wildcard", *["register"] * (module in _REGISTERED)]
    ]


def apps_for(tests, module):
    """The module, and those apps that it imports. Any other would only cost tables."""
    source = _source(tests / module)
    contrib = [f"django.contrib.{name}" for name, sign in _CONTRIB.items() if re.search(sign, source)]
    imported = re.findall(r"^from (\w+)\.models import", source, re.MULTILINE)
    others = sorted({name for name in imported if name != module and (tests / name).is_dir()})
    return [*contrib, *others, module]
