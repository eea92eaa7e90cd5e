"""Settings for trying things out on your own machine, never for production.

EXAMPLE_DATABASE is the path of a SQLite file. Without EXAMPLE_REDIS_URL, no Redis is used and SQL answers.
EXAMPLE_TOOLBAR=1 adds django-debug-toolbar.
"""

import os
from pathlib import Path

from django_redis_index import GeoIndex

HERE = Path(__file__).resolve().parent

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_redis_index",
    "example_project.booking",
    "example_project.branches",
    "example_project.flights",
    "example_project.forum",
    "example_project.shop",
]

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("EXAMPLE_DATABASE") or HERE / "example.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "init_command": "PRAGMA journal_mode=WAL"},
    }
}

# The settings way: this app's models know nothing of the package.
REDIS_INDEX = {
    "MODELS": {
        "branches.*": {},
        "branches.Branch": {"indexes": [GeoIndex("latitude", "longitude")]},
    },
    "PATHS": {"/cached/": {"cache": 3600}},
}

if redis_url := os.environ.get("EXAMPLE_REDIS_URL"):
    CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url}}
else:
    REDIS_INDEX["ENABLED"] = False

MIDDLEWARE = [
    "example_project.reads.middleware",
    "django_redis_index.middleware.ReadScopeMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django_redis_index.middleware.PageCacheMiddleware",
]
SESSION_COOKIE_PATH = "/admin/"  # whoever has logged in there is still anonymous on the cached page

if os.environ.get("EXAMPLE_TOOLBAR"):
    INSTALLED_APPS.append("debug_toolbar")
    MIDDLEWARE.insert(0, "debug_toolbar.middleware.DebugToolbarMiddleware")
    INTERNAL_IPS = ["127.0.0.1"]
    DEBUG_TOOLBAR_PANELS = [
        "debug_toolbar.panels.timer.TimerPanel",
        "debug_toolbar.panels.sql.SQLPanel",
        "django_redis_index.panels.RedisIndexPanel",
    ]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [HERE / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["django.contrib.humanize.templatetags.humanize"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    }
]

DEBUG = True
SECRET_KEY = "only-for-the-example"
ROOT_URLCONF = "example_project.urls"
STATIC_URL = "static/"
STATICFILES_DIRS = [HERE / "static"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
