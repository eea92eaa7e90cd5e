"""The usual test settings, with other people's apps."""

import os

from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS as _USUAL

_CATALOG = "tests.packages.catalog"
# The order of imports decides the order in which packages see each new model.
_first = ["djmoney", _CATALOG] if os.environ.get("MONEY_FIRST") else []
_OTHERS = ["djmoney", "pgtrigger", "rest_framework_api_key", "taggit"]
INSTALLED_APPS = list(dict.fromkeys([*_first, *_USUAL, *_OTHERS, _CATALOG]))
PGTRIGGER_MIGRATIONS = False
PGTRIGGER_INSTALL_ON_MIGRATE = True
MIGRATION_MODULES = {"contenttypes": None, "auth": None, "admin": None, "taggit": None}
ROOT_URLCONF = "tests.packages.site"
ALLOWED_HOSTS = ["127.0.0.1"]
