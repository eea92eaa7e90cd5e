"""A site with something for each kind of advice. `test_following.py` copies it, and follows the advice."""

import os

from django_redis_index import SortedIndex

SECRET_KEY = "tests"
ALLOWED_HOSTS = ["*"]
ROOT_URLCONF = "shop.views"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")),
    *("django_redis_index", "shop", "outside"),
]
SILENCED_SYSTEM_CHECKS = ["admin.E403", "admin.E408", "admin.E409"]
MIDDLEWARE = [
    "django_redis_index.middleware.ReadScopeMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django_redis_index.middleware.PageCacheMiddleware",
]
_OPTIONS = {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA synchronous=OFF"}
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db", "OPTIONS": _OPTIONS}}
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": os.environ["SITE_REDIS"],
    }
}
REDIS_INDEX = {
    "URL": os.environ["SITE_REDIS"],
    "TIMEOUT": 5,
    "MODELS": {
        "shop.*": {},
        "shop.Review": {"indexes": [SortedIndex("stars"), SortedIndex("length")]},
        "shop.Coupon": {},
        "shop.Archive": {},
    },
    "PATHS": {"/page/*": {"cache": 600}},
}
