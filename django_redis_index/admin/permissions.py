"""Who may use our pages, and what those pages share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import django
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest
from django.template.response import TemplateResponse


def may_manage(request: Any) -> bool:
    return bool(request.user.has_perm("django_redis_index.manage_mirrors"))


def may_view(request: Any) -> bool:
    return bool(request.user.has_perm("django_redis_index.view_mirrors")) or may_manage(request)


def require(allowed: bool) -> None:
    if not allowed:
        raise PermissionDenied


def guarded(site: Any, view: Callable[..., Any]) -> Any:
    """For staff only, and outside ATOMIC_REQUESTS: a snapshot would be compared with a newer Redis."""
    exemptions = map(transaction.non_atomic_requests, connections)
    return reduce(lambda wrapped, exempt: exempt(wrapped), exemptions, site.admin_view(view))


def respond(site: Any, request: HttpRequest, template: str, **context: object) -> TemplateResponse:
    request.current_app = site.name
    shared = site.each_context(request) | {"crumbs_are_a_list": django.VERSION >= (6, 1), "subtitle": None}
    return TemplateResponse(request, f"django_redis_index/{template}", shared | context)
