"""A small project with no set-up for its tests. `test_testing.py` copies it, and runs them."""

import json
import os

SECRET_KEY = "tests"
INSTALLED_APPS = ["django_redis_index", "library"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DATABASES = {"default": json.loads(os.environ["PROJECT_DATABASE"])}
CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": os.environ["PROJECT_REDIS"]}}
REDIS_INDEX = {"TIMEOUT": 5}  # a busy machine must not look like an outage
