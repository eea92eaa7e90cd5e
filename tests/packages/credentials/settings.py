"""A site with the popular packages for login, OAuth, two-factor and API keys, and the README's settings."""

import json
import os

_given = json.loads(os.environ["TEST_SERVERS"])
DATABASES, REDIS_INDEX = _given["DATABASES"], _given["REDIS_INDEX"] | {"MAX_LAG": 600}
REDIS_INDEX["MODELS"] = {"*": {}, "credentials.Client": {"secret": ["iban"]}, "credentials.Diagnosis": None}
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions", "humanize")),
    "django_redis_index",
    "allauth",
    *(f"allauth.{name}" for name in ("account", "idp.oidc", "mfa", "socialaccount", "usersessions")),
    "axes",
    "django_otp",
    *(f"django_otp.plugins.otp_{name}" for name in ("email", "hotp", "static", "totp")),
    "django_rest_passwordreset",
    "knox",
    "oauth2_provider",
    "pghistory",
    "pgtrigger",
    "rest_framework.authtoken",
    "rest_framework_api_key",
    "rest_framework_simplejwt.token_blacklist",
    "simple_history",
    "social_django",
    "two_factor",
    "two_factor.plugins.phonenumber",
    "tests.packages.credentials",
]
OAUTH2_PROVIDER_APPLICATION_MODEL = "oauth2_provider.Application"
MIDDLEWARE = ["allauth.account.middleware.AccountMiddleware"]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
# The test writes this app's migration.
MIGRATION_MODULES = {"credentials": "made.credentials"}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
SECRET_KEY = "a key that is long enough to sign a JWT with"
_REDIS_INDEX_RAISES = True
