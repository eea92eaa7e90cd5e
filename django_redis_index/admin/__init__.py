"""Admin actions for mirrored models, and the status page. The default admin site gets that page by itself."""

from django.contrib import admin

from django_redis_index.admin.mixin import RedisIndexAdminMixin
from django_redis_index.admin.site import register_status_page

__all__ = ["RedisIndexAdminMixin", "register_status_page"]

register_status_page(admin.site)
