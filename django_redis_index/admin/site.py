"""The pages in an admin site. They hang on the Feed model, which gives them a place in its index."""

from dataclasses import dataclass
from typing import Any

import django
from django.contrib import admin, messages
from django.http import HttpRequest
from django.urls import reverse

from django_redis_index.dashboard import routes
from django_redis_index.dashboard.host import Host, View
from django_redis_index.models import Feed


def register_status_page(site: admin.AdminSite) -> None:
    """Add the status page to an admin site of your own."""
    if not site.is_registered(Feed):
        site.register(Feed, MirrorsAdmin)


def _url_name(page: str) -> str:
    return f"django_redis_index_feed_{'changelist' if page == 'status' else page}"


@dataclass(frozen=True)
class AdminHost(Host):
    site: admin.AdminSite

    def may_view(self, request: Any) -> bool:
        return bool(request.user.has_perm("django_redis_index.view_mirrors")) or self.may_manage(request)

    def may_manage(self, request: Any) -> bool:
        return bool(request.user.has_perm("django_redis_index.manage_mirrors"))

    def reverse(self, request: HttpRequest, page: str) -> str:
        return reverse(f"admin:{_url_name(page)}", current_app=self.site.name)

    def protect(self, view: View) -> View:
        return self.site.admin_view(view)

    def layout_context(self, request: HttpRequest) -> dict[str, Any]:
        request.current_app = self.site.name
        return self.site.each_context(request) | {
            "layout": "django_redis_index/admin_layout.html",
            "crumbs_are_a_list": django.VERSION >= (6, 1),
            "opts": Feed._meta,
            "subtitle": None,
        }

    def add_message(self, request: HttpRequest, level: int, text: str) -> None:
        messages.add_message(request, level, text)


class MirrorsAdmin(admin.ModelAdmin):  # type: ignore[type-arg]
    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_module_permission(request)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return AdminHost(self.admin_site).may_view(request)

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {"view": self.has_module_permission(request)}

    def get_urls(self) -> list[Any]:
        # No others: the log's own rows are not for editing.
        return routes.patterns(AdminHost(self.admin_site), _url_name)
