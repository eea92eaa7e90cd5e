"""One middleware opens a read scope for each request that should change nothing. The other caches pages."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import sleep
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.http import Http404, HttpRequest, HttpResponseBase
from django.utils.module_loading import import_string

from django_redis_index._boundary import contained
from django_redis_index.exceptions import NotStored
from django_redis_index.pages import paths, visits
from django_redis_index.pages.lookup import route_of
from django_redis_index.pages.release import release
from django_redis_index.pages.visits import Visit, visit_of
from django_redis_index.query.scope import current_scope
from django_redis_index.query.scope_blocks import keep_while_streaming, opened
from django_redis_index.store import differences
from django_redis_index.sync import tally

__all__ = ["PageCacheMiddleware", "ReadScopeMiddleware"]

GetResponse = Callable[[HttpRequest], Any]
_FALLBACK = "If a middleware then finds a page, as that of flatpages does, give such pages a URL pattern."


def positions_of(kind: type) -> list[int]:
    """Where MIDDLEWARE lists it, or a subclass."""
    found = []
    for at, name in enumerate(settings.MIDDLEWARE or ()):
        with suppress(ImportError):  # Django reports that
            if isinstance(listed := import_string(name), type) and issubclass(listed, kind):
                found.append(at)
    return found


class ReadScopeMiddleware:
    """List it early, so that other middleware reads in the scope too."""

    sync_capable = async_capable = True

    def __init__(self, get_response: GetResponse) -> None:
        self._get_response, self._is_async = get_response, iscoroutinefunction(get_response)
        self._caches_pages = bool(positions_of(PageCacheMiddleware))
        differences.build()  # now, since a deploy may replace the files under a running process
        if _atomic_aliases():
            self.process_view = self._before_transaction
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        options = paths.options_for(request.path_info)
        if request.method not in options.scoped_methods:
            return self._get_response(request)
        seconds, response = options.cache if self._caches_pages else 0, None
        if self._is_async:
            return self._acall(request, seconds)
        with opened(lambda: route_of(request), sys._getframe()):
            tally.counters.requests += bool(current_scope())
            if (visit := visits.begin(request, seconds)) is None:
                return keep_while_streaming(self._get_response(request))
            try:
                with visit:
                    return keep_while_streaming(response := self._get_response(request))
            finally:
                visit.finish(response)

    async def _acall(self, request: HttpRequest, seconds: float) -> Any:
        response = None
        with opened(lambda: route_of(request)):
            tally.counters.requests += bool(current_scope())
            if (visit := visits.begin(request, seconds)) is None:
                return keep_while_streaming(await self._get_response(request))
            try:
                with visit:
                    return keep_while_streaming(response := await self._get_response(request))
            finally:
                if visit.holds_turn:
                    await sync_to_async(visit.finish)(response)
                else:
                    visit.finish(response)

    def _before_transaction(self, request: HttpRequest, *view: object) -> None:
        if not ((visit := visit_of(request)) and visit.may_hit):  # a hit opens no transaction
            _take_leases()


class PageCacheMiddleware:
    """Serves anonymous pages until their data changes. List it last, so that all others see each request."""

    sync_capable = async_capable = True

    def __init__(self, get_response: GetResponse) -> None:
        self._get_response, self._is_async = get_response, iscoroutinefunction(get_response)
        self._is_last = positions_of(PageCacheMiddleware) == [len(settings.MIDDLEWARE) - 1]
        self.process_view = self._abefore_view if self._is_async else self._before_view
        if self._is_async:
            markcoroutinefunction(self)
        with suppress(ImproperlyConfigured):  # a system check reports it
            contained(release, "No page is cached.")()

    def __call__(self, request: HttpRequest) -> HttpResponseBase | Awaitable[HttpResponseBase]:
        if self._is_async:
            return self._acall(request)
        return _captured(request, self._get_response(request))

    async def _acall(self, request: HttpRequest) -> HttpResponseBase:
        response = await self._get_response(request)
        if (visit := visit_of(request)) and visit.is_rehearsed:
            return await sync_to_async(_captured)(request, response)
        return _captured(request, response)

    def process_exception(self, request: HttpRequest, exception: Exception) -> None:
        """Another middleware may answer it with a 200."""
        if visit := visit_of(request):
            hint = _FALLBACK if isinstance(exception, Http404) else ""
            visit.refuse(NotStored("status", f"Its view has raised {type(exception).__name__}.", hint))

    def _visit(self, request: HttpRequest) -> Visit | None:
        if (visit := visit_of(request)) and not self._is_last:
            visit.refuse(
                NotStored(
                    "order", "A hit would skip the middleware after PageCacheMiddleware.", "List it last."
                )
            )
        return visit if visit and visit.may_hit else None

    def _before_view(self, request: HttpRequest, *view: object) -> HttpResponseBase | None:
        visit = self._visit(request)
        while visit and (pause := _look(visit)):
            sleep(pause)
        return visit.hit if visit else None

    async def _abefore_view(self, request: HttpRequest, *view: object) -> HttpResponseBase | None:
        visit = self._visit(request)
        while visit and (pause := await sync_to_async(_look)(visit)):
            await asyncio.sleep(pause)
        return visit.hit if visit else None


def _look(visit: Visit) -> float:
    pause = visit.look()
    if not (pause or visit.hit):
        _take_leases()
    return pause


def _captured(request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
    if visit := visit_of(request):
        visit.capture(response)
    return response


def _atomic_aliases() -> list[str]:
    return [alias for alias, each in connections.settings.items() if each["ATOMIC_REQUESTS"]]


def _take_leases() -> None:
    """Inside the view's transaction, the mirrors could not catch up."""
    if (scope := current_scope()) and scope.effect != "unknown":
        for alias in _atomic_aliases():
            contained(scope.versions.catch_up, "A request began without its leases.")(alias)
