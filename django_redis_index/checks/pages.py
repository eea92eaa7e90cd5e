"""Checks of PATHS, and of the order of MIDDLEWARE. `conf.py` checks the form of patterns and options."""

from collections.abc import Iterator

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.urls import Resolver404, resolve
from django.utils import translation

from django_redis_index import conf
from django_redis_index.checks.project import AppConfigs, warning
from django_redis_index.middleware import PageCacheMiddleware, ReadScopeMiddleware, positions_of
from django_redis_index.pages import paths

_FIRST, _LAST = (
    f'"{each.__module__}.{each.__name__}"' for each in (ReadScopeMiddleware, PageCacheMiddleware)
)
#: What these do to a response decides whether it may be stored.
_INSIDE = (
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "csp.middleware.CSPMiddleware",
)


def check_middleware(app_configs: AppConfigs = None, **kwargs: object) -> list[CheckMessage]:
    return [] if conf.faults() else list(_about_middleware())


def _about_middleware() -> Iterator[CheckMessage]:
    listed, first, last = (
        list(settings.MIDDLEWARE or ()),
        *map(positions_of, (ReadScopeMiddleware, PageCacheMiddleware)),
    )
    cached = any(each and "cache" in each for each in paths.given().values())
    if len(first) > 1:
        message = "ReadScopeMiddleware is listed more than once, so the adviser counts each request twice."
        yield warning(22, message, "Keep only its first entry in MIDDLEWARE.")
    if not last:
        if cached:
            message = 'REDIS_INDEX["PATHS"] has the option "cache", and no middleware caches pages.'
            yield warning(22, message, f"List {_LAST} last in MIDDLEWARE.")
        elif paths.given() and not first:
            message = 'REDIS_INDEX["PATHS"] is ignored, because no middleware opens scopes.'
            yield warning(22, message, f"List {_FIRST} first in MIDDLEWARE.")
        return
    if not first:
        yield _error("PageCacheMiddleware needs ReadScopeMiddleware.", f"List {_FIRST} first in MIDDLEWARE.")
    if last != [len(listed) - 1]:
        message = f"A cached page would skip {listed[last[0] + 1]}, so no page is cached."
        yield _error(
            message, "List PageCacheMiddleware once, at the end, also after any that asks to be last."
        )
    if not cached:
        hint = 'Add "PATHS": {"*": {"cache": 60}} to REDIS_INDEX.'
        yield warning(22, "PageCacheMiddleware caches nothing, because no path asks for it.", hint)
    for app, fix in _apps_that_cache() if cached else ():
        message = (
            f"{app} keeps rows in Django's cache, so a cached page may show an edit only after its timeout."
        )
        yield warning(25, message, f"{fix} Or silence this check, if that delay is fine.")
    for name in listed[: first[0]] if first else ():
        if name in _INSIDE:
            message = f"The page cache cannot see what {name} does to a response."
            yield warning(23, message, "List ReadScopeMiddleware before it.")


def _apps_that_cache() -> Iterator[tuple[str, str]]:
    """Those that we know to clear their caches at an edit. Without the page cache, it would show at once."""

    def caches(alias: str = "default") -> bool:
        return not settings.CACHES.get(alias, {}).get("BACKEND", "").endswith(".DummyCache")

    def is_on(name: str) -> bool:
        return caches() and bool(getattr(settings, name, True))

    if apps.is_installed("parler") and is_on("PARLER_ENABLE_CACHING"):
        yield "django-parler", "Set PARLER_ENABLE_CACHING to False."
    if apps.is_installed("waffle") and caches(getattr(settings, "WAFFLE_CACHE_NAME", "default")):
        yield "django-waffle", "Set WAFFLE_CACHE_NAME to the alias of a DummyCache."
    if apps.is_installed("cms") and (
        is_on("CMS_PAGE_CACHE")
        or is_on("CMS_PLACEHOLDER_CACHE")
        or caches(getattr(settings, "CMS_MENU_CACHE_BACKEND", "default"))
    ):
        yield (
            "django CMS",
            "Set CMS_PAGE_CACHE and CMS_PLACEHOLDER_CACHE to False, "
            "and CMS_MENU_CACHE_BACKEND to the alias of a DummyCache.",
        )


def _error(message: str, hint: str) -> Error:
    return Error(message, hint=hint, id="django_redis_index.E011")


def check_paths(app_configs: AppConfigs = None, **kwargs: object) -> list[CheckMessage]:
    found: list[CheckMessage] = []
    for pattern in paths.given() if getattr(settings, "ROOT_URLCONF", None) else ():
        where = f'REDIS_INDEX["PATHS"]["{pattern}"]'
        if "=" in pattern.partition("?")[2]:
            found.append(warning(24, f"{where} has a query string, and matches no path.", "Leave that out."))
        elif not (conf.is_wildcard(pattern) or _resolves(pattern)):
            other = pattern.removesuffix("/") if pattern.endswith("/") else f"{pattern}/"
            hint = (
                f'Did you mean "{other}"?' if _resolves(other) else f'For all below it, write "{pattern}*".'
            )
            found.append(warning(24, f"{where} is the path of no view.", hint))
    return found


def _resolves(path: str) -> bool:
    """Under `i18n_patterns()`, a path resolves only while its language is active."""
    with translation.override(translation.get_language_from_path(path) or settings.LANGUAGE_CODE):
        try:
            resolve(path)
        except Resolver404:
            return False
    return True
