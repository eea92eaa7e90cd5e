"""Opens a read scope for each request that should change nothing."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.db import connections
from django.http import HttpRequest, HttpResponseBase

from django_redis_index._boundary import contained
from django_redis_index.query.scope import current_scope
from django_redis_index.query.scope_blocks import opened

__all__ = ["ReadScopeMiddleware"]

_SAFE = ("GET", "HEAD", "OPTIONS")


class ReadScopeMiddleware:
    """List it early, so that other middleware reads in the scope too, but after any that always writes."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response, self._is_async = get_response, iscoroutinefunction(get_response)
        # Under ASGI, a hook that is not a coroutine costs each request a trip to a thread.
        self.process_template_response = self._arendering if self._is_async else self._rendering
        self._atomic = [alias for alias, each in connections.settings.items() if each["ATOMIC_REQUESTS"]]
        if self._atomic:
            self.process_view = self._before_transaction
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> HttpResponseBase | Awaitable[HttpResponseBase]:
        response: HttpResponseBase | Awaitable[HttpResponseBase]
        if request.method not in _SAFE:
            response = self._get_response(request)
        elif self._is_async:
            response = self._acall(request)
        else:
            with opened(lambda: _route(request), sys._getframe()):
                response = self._get_response(request)
        return response

    async def _acall(self, request: HttpRequest) -> HttpResponseBase:
        with opened(lambda: _route(request)):
            response: HttpResponseBase = await self._get_response(request)
            return response

    def _before_transaction(self, request: HttpRequest, *view: object) -> None:
        if (scope := current_scope()) and not scope.effect:
            for alias in self._atomic:
                contained(scope.versions.catch_up, "A request began without its leases.")(alias)

    def _rendering(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        """The view's writes, such as a count of visits, are committed. Its template is a scope of its own."""
        if scope := current_scope():
            scope.begin_again()
        return response

    async def _arendering(self, request: HttpRequest, response: HttpResponseBase) -> HttpResponseBase:
        return self._rendering(request, response)


def _route(request: HttpRequest) -> str:
    return request.resolver_match.route if request.resolver_match else ""
