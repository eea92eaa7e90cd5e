"""A site with django-tenants. With OWN_LOGS, each tenant has a change log besides the shared one."""

import json
import os

_given = json.loads(os.environ["TEST_SERVERS"])
DATABASES = {"default": _given["DATABASES"]["default"] | {"ENGINE": "django_tenants.postgresql_backend"}}
REDIS_INDEX = _given["REDIS_INDEX"]
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
SHARED_APPS = [
    "django_tenants",
    "django.contrib.contenttypes",
    "django_redis_index",
    "tests.packages.tenants",
]
TENANT_APPS = ["tests.apps.store", *["django_redis_index"] * bool(os.environ.get("OWN_LOGS"))]
INSTALLED_APPS = list(dict.fromkeys([*SHARED_APPS, *TENANT_APPS]))
TENANT_MODEL, TENANT_DOMAIN_MODEL = "tenants.Client", "tenants.Domain"
# The tests write these apps' migrations.
MIGRATION_MODULES = {"store": "made.store", "tenants": "made.tenants"}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "tests"
_REDIS_INDEX_RAISES = True
