"""Starts the servers that TEST_DATABASE and TEST_REDIS name. A child process is handed its parent's."""

import atexit
import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from example_project import servers

_ALIASES = ("default", "other")


def _databases(stack, kind):
    if kind == "sqlite":
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="dri-"))
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=OFF"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 20, "init_command": pragmas}
        engine = "django.db.backends.sqlite3"
        return {
            alias: {"ENGINE": engine, "NAME": f"{folder}/{alias}", "OPTIONS": options} for alias in _ALIASES
        }
    if kind not in ("postgresql", "mariadb", "mysql"):
        raise ValueError(f"TEST_DATABASE is {kind!r}. Use sqlite, postgresql, mariadb or mysql.")
    server = stack.enter_context(servers.Postgres() if kind == "postgresql" else servers.MySQL(kind))
    return {alias: server.settings(f"tests_{alias}") for alias in _ALIASES}


def _start():
    stack = ExitStack()
    atexit.register(stack.close)
    databases = _databases(stack, os.environ.get("TEST_DATABASE", "sqlite"))
    for each in databases.values():
        each.setdefault("TEST", {})["NAME"] = each["NAME"]
    cluster = os.environ.get("TEST_REDIS") == "cluster"
    redis = stack.enter_context(servers.RedisCluster() if cluster else servers.Redis())
    # A busy test machine must not look like an outage.
    return {"DATABASES": databases, "REDIS_INDEX": {"URL": redis.url, "CLUSTER": cluster, "TIMEOUT": 5}}


_given = json.loads(os.environ["TEST_SERVERS"]) if "TEST_SERVERS" in os.environ else _start()
DATABASES, REDIS_INDEX = _given["DATABASES"], _given["REDIS_INDEX"]
CACHES = _given.get("CACHES", {"default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}})

INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")),
    "django.contrib.staticfiles",
    "django_redis_index",
    *sorted(f"tests.apps.{each.parent.name}" for each in Path(__file__).parent.glob("apps/*/models.py")),
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
SECRET_KEY = "tests"
STATIC_URL = "/static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
TIME_ZONE = "UTC"
# The boundary is off, so that it hides no error. The fixture `boundary` switches it on.
_REDIS_INDEX_RAISES = True
