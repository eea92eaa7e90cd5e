"""A site whose models are odd but legal, with the boundary on."""

import json
import os

_given = json.loads(os.environ["TEST_SERVERS"])
DATABASES, REDIS_INDEX = _given["DATABASES"], _given["REDIS_INDEX"] | {"MODELS": {"*": {}}, "MAX_LAG": 600}
INSTALLED_APPS = ["django_redis_index", "tests.schema.odd"]
ODD_SWAPPED_MODEL = "odd.Plain"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "tests"
