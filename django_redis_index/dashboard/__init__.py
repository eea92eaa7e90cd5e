"""The status page and the adviser's page. Nothing here needs the admin, which shows the same views."""

from django_redis_index.dashboard.standalone import dashboard_urls

__all__ = ["dashboard_urls"]
