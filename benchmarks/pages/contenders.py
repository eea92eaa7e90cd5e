"""The four ways to serve a site."""

from benchmarks.sides import INDEX, ORM

PLAIN, SCOPES, DJANGO, PAGES = "plain Django", "scopes alone", "Django's cache", "page cache"
#: The kind of side that runs each.
CONTENDERS = {PLAIN: ORM, SCOPES: INDEX, DJANGO: ORM, PAGES: INDEX}
TIMEOUT = 60


def settings_of(contender, site, redis_url):
    """`site` is the settings of the plain site."""
    middleware = site["MIDDLEWARE"]
    if contender == PLAIN:
        return site
    if contender == DJANGO:
        # Django's own backend for Redis makes a client for each call, so django-redis is its better case.
        cache = {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": redis_url}
        first = "benchmarks.pages.best_case.UpdateCache"
        return site | {
            "MIDDLEWARE": [first, *middleware, "django.middleware.cache.FetchFromCacheMiddleware"],
            "CACHES": site["CACHES"] | {"pages": cache},
            "CACHE_MIDDLEWARE_ALIAS": "pages",
            "CACHE_MIDDLEWARE_SECONDS": TIMEOUT,
        }
    options = {"URL": redis_url, "MODELS": {"*": {}}}
    middleware = ["django_redis_index.middleware.ReadScopeMiddleware", *middleware]
    if contender == PAGES:
        options["PATHS"] = {"*": {"cache": TIMEOUT}}
        middleware.append("django_redis_index.middleware.PageCacheMiddleware")
    apps = [*site["INSTALLED_APPS"], "django_redis_index"]
    return site | {"INSTALLED_APPS": apps, "MIDDLEWARE": middleware, "REDIS_INDEX": options}
