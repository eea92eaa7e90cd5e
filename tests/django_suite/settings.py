"""Our test servers, with the settings that Django's tests expect."""

from tests.settings import _REDIS_INDEX_RAISES, DATABASES, PASSWORD_HASHERS, REDIS_INDEX, SECRET_KEY  # noqa: F401

SUITES = [
    *("aggregation", "aggregation_regress", "annotations", "basic", "defer", "get_earliest_or_latest"),
    *("known_related_objects", "lookup", "many_to_many", "many_to_one", "null_queries", "one_to_one"),
    *("or_lookups", "ordering", "prefetch_related", "proxy_models", "queries", "select_related"),
]
_CONTRIB = ("contenttypes", "auth", "sessions", "sites", "admin")
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in _CONTRIB),
    "django_redis_index",
    "tests.apps.press",
    "tests.apps.store",
    *SUITES,
]
MIGRATION_MODULES = dict.fromkeys(_CONTRIB)
REDIS_INDEX |= {"MAX_LAG": 3600}  # so only read-your-writes can make an answer right
USE_TZ = False
