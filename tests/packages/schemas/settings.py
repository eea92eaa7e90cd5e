"""A site with django-pgschemas. With LIMIT_SET_CALLS, its backend sets the path only when that moves."""

import json
import os

_given = json.loads(os.environ["TEST_SERVERS"])
DATABASES = {"default": _given["DATABASES"]["default"] | {"ENGINE": "django_pgschemas.postgresql"}}
REDIS_INDEX = _given["REDIS_INDEX"] | {"MODELS": {"*": {}}, "MAX_LAG": 600}
DATABASE_ROUTERS = ["django_pgschemas.routers.TenantAppsRouter"]
_SHARED = ["django_pgschemas", "django.contrib.contenttypes", "django_redis_index", "tests.packages.schemas"]
TENANTS = {
    "public": {"APPS": _SHARED},
    "default": {"TENANT_MODEL": "schemas.Tenant", "APPS": ["tests.apps.store"], "URLCONF": __name__},
}
INSTALLED_APPS = [*_SHARED, "tests.apps.store"]
PGSCHEMAS_LIMIT_SET_CALLS = bool(os.environ.get("LIMIT_SET_CALLS"))
# The tests write these apps' migrations.
MIGRATION_MODULES = {"store": "made.store", "schemas": "made.schemas"}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "tests"
_REDIS_INDEX_RAISES = True
