"""The pages under a project's own URLs. They need neither the admin, nor auth, sessions or messages."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.contrib.messages import DEFAULT_TAGS
from django.contrib.messages.storage.cookie import CookieStorage
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.urls import URLPattern, reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_deny
from django.views.decorators.csrf import csrf_protect

from django_redis_index.dashboard import routes
from django_redis_index.dashboard.host import Host, View

Check = Callable[[HttpRequest], bool]
_EXAMPLE = "`lambda request: request.user.is_superuser`"


def dashboard_urls(*, may_view: Check, may_manage: Check | None = None) -> tuple[list[URLPattern], str]:
    """The status page and the adviser's page, for `include()`.

    Each argument is a function that takes the request and returns True or False. Everyone whom `may_view`
    refuses gets a 403. The buttons need `may_manage` too, so without it the pages are read-only.
    """
    _validate("may_view", may_view)
    if may_manage is not None:
        _validate("may_manage", may_manage)
    return routes.patterns(_Standalone(may_view, may_manage)), "django_redis_index"


def _validate(name: str, check: object) -> None:
    if not callable(check) or iscoroutinefunction(check):
        raise ImproperlyConfigured(
            f"dashboard_urls() got {check!r} as {name}. Give it a function that is not async, takes the "
            f"request and returns True or False, such as {_EXAMPLE}."
        )


def _ask(name: str, check: Check, request: HttpRequest) -> bool:
    answer: object = check(request)
    # A redirect to the login page, or a method that was not called, would count as true.
    if answer is not None and not isinstance(answer, bool):
        raise ImproperlyConfigured(
            f"The {name} of dashboard_urls() returned a value of the type {type(answer).__name__}. "
            f"It must return True or False, as {_EXAMPLE} does."
        )
    return bool(answer)


class _Messages(CookieStorage):
    """Django's signed cookie, under a name that keeps it apart from the project's own messages."""

    cookie_name = "redis_index_messages"


@dataclass(frozen=True)
class _Standalone(Host):
    view_check: Check
    manage_check: Check | None

    def may_view(self, request: HttpRequest) -> bool:
        return _ask("may_view", self.view_check, request)

    def may_manage(self, request: HttpRequest) -> bool:
        check = self.manage_check
        return check is not None and self.may_view(request) and _ask("may_manage", check, request)

    def reverse(self, request: HttpRequest, page: str) -> str:
        match = request.resolver_match
        assert match
        return reverse(f"{match.namespace}:{page}", kwargs=match.kwargs)

    def protect(self, view: View) -> View:
        # Any arguments come from the project's own part of the URL.
        def with_messages(request: Any, **arguments: object) -> Any:
            request.redis_index_messages = storage = _Messages(request)
            response = view(request)
            storage.update(response)
            return response

        return never_cache(xframe_options_deny(csrf_protect(with_messages)))

    def layout_context(self, request: Any) -> dict[str, Any]:
        notices = [(DEFAULT_TAGS[each.level], each.message) for each in request.redis_index_messages]
        return {"layout": "django_redis_index/standalone_layout.html", "notices": notices}

    def add_message(self, request: Any, level: int, text: str) -> None:
        request.redis_index_messages.add(level, text)
