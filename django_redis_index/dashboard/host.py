"""What the pages need from the place where they are mounted: the admin, or a project's own URLs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext

from django_redis_index.dashboard.wording import with_code
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.query.scope_blocks import sql_only
from django_redis_index.store.free_memory import is_lack_of_room

View = Callable[..., Any]
#: The pages that templates link to, as `urls.status` and so on.
_LINKED = ("status", "advice", "job", "run", "release")


class Host(ABC):
    @abstractmethod
    def may_view(self, request: HttpRequest) -> bool: ...

    @abstractmethod
    def may_manage(self, request: HttpRequest) -> bool: ...

    @abstractmethod
    def reverse(self, request: HttpRequest, page: str) -> str: ...

    @abstractmethod
    def protect(self, view: View) -> View:
        """The view with CSRF protection, and with headers that keep it out of caches."""

    @abstractmethod
    def layout_context(self, request: HttpRequest) -> dict[str, Any]:
        """The name of the template around every page, as `layout`, and what that template shows."""

    @abstractmethod
    def add_message(self, request: HttpRequest, level: int, text: str) -> None:
        """Show the text on the next page. The levels are those of `django.contrib.messages`."""

    def add_error(self, request: HttpRequest, error: RedisIndexError) -> None:
        full = gettext("Redis is full, so nothing was done. Raise its maxmemory, or free some memory.")
        self.add_message(request, messages.ERROR, full if is_lack_of_room(error) else with_code(str(error)))

    def guard(self, view: View, allowed: Callable[[HttpRequest], bool]) -> View:
        """Only for those who are allowed, and outside read scopes and ATOMIC_REQUESTS.

        In a scope, Redis would be its own judge. In a transaction, a snapshot would meet a newer Redis.
        """

        @sql_only()
        def checked(request: HttpRequest, **arguments: str) -> Any:
            if not allowed(request):
                raise PermissionDenied
            return view(request, **arguments)

        guarded = self.protect(checked)
        for alias in connections:
            guarded = transaction.non_atomic_requests(alias)(guarded)
        return guarded

    def url(self, request: HttpRequest, page: str, **query: str | None) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self.reverse(request, page)}?{given}".removesuffix("?")

    def url_back(self, request: HttpRequest, page: str) -> str:
        """With the database and the search that the user had chosen."""
        return self.url(request, page, database=request.GET.get("database"), q=request.GET.get("q"))

    def redirect(self, request: HttpRequest, page: str) -> HttpResponse:
        return HttpResponseRedirect(self.url_back(request, page))

    def render(self, request: HttpRequest, template: str, **context: object) -> HttpResponse:
        shared = self.layout_context(request) | {
            "urls": {page: partial(self.reverse, request, page) for page in _LINKED},
            "may_manage": self.may_manage(request),
        }
        return TemplateResponse(request, f"django_redis_index/{template}", shared | context)
