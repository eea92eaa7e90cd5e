"""The application's own settings, kept to this machine, and then the README's."""

from pathlib import Path

from tests.sites.inside import application, site

_folder, _redis = Path(site.folder), f"redis://127.0.0.1:{site.redis}"
# A cache that both processes shared would give one the other's answers.
_cache = {"plain": 1, "pages": 3}.get(site.mode, 2)
_own = application.settings(_folder, site.database, f"{_redis}/{_cache}")
globals().update({name: value for name, value in _own.items() if name.isupper()})

DEBUG = False
SECRET_KEY = "the same in each process, and used for nothing but this test"
ALLOWED_HOSTS = ["*"]
EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {
        name: {"class": "logging.FileHandler", "filename": _folder / f"{name}.log", "level": level}
        for name, level in {"warnings": "WARNING", "errors": "ERROR"}.items()
    },
    "loggers": {"django_redis_index": {"handlers": ["warnings", "errors"], "level": "WARNING"}},
}

if site.mode != "plain":
    INSTALLED_APPS = [*_own["INSTALLED_APPS"], "django_redis_index"]
    REDIS_INDEX = {"URL": f"{_redis}/0"}
    _REDIS_INDEX_RAISES = True
if site.mode in ("ours", "pages"):
    MIDDLEWARE = ["django_redis_index.middleware.ReadScopeMiddleware", *_own["MIDDLEWARE"]]
    REDIS_INDEX["MODELS"] = {"*": {}}
    REDIS_INDEX["SHADOW"] = site.shadow
if site.mode == "pages":
    MIDDLEWARE.append("django_redis_index.middleware.PageCacheMiddleware")
    REDIS_INDEX["PATHS"] = {"*": {"cache": 3600}}
