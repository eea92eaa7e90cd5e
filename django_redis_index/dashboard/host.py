"""What the pages need from the place where they are mounted: the admin, or a project's own URLs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import urlencode

from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse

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

    def guard(self, view: View, allowed: Callable[[HttpRequest], bool]) -> View:
        """Only for those who are allowed, and outside ATOMIC_REQUESTS.

        A transaction's snapshot would be compared with a newer Redis.
        """

        def checked(request: HttpRequest, **arguments: str) -> Any:
            if not allowed(request):
                raise PermissionDenied
            return view(request, **arguments)

        guarded = self.protect(checked)
        for alias in connections:
            guarded = transaction.non_atomic_requests(alias)(guarded)
        return guarded

    def url(self, request: HttpRequest, page: str, database: str | None = None) -> str:
        url = self.reverse(request, page)
        return f"{url}?{urlencode({'database': database})}" if database else url

    def redirect(self, request: HttpRequest, page: str) -> HttpResponse:
        return HttpResponseRedirect(self.url(request, page, request.GET.get("database")))

    def render(self, request: HttpRequest, template: str, **context: object) -> HttpResponse:
        shared = self.layout_context(request) | {
            "urls": {page: partial(self.reverse, request, page) for page in _LINKED},
            "may_manage": self.may_manage(request),
        }
        return TemplateResponse(request, f"django_redis_index/{template}", shared | context)
