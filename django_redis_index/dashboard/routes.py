"""The URLs of the pages, and who may use each."""

from collections.abc import Callable
from functools import partial

from django.urls import URLPattern, path
from django.views.decorators.http import require_POST, require_safe

from django_redis_index._context import maintenance
from django_redis_index.dashboard import mirror_list, traffic
from django_redis_index.dashboard.host import Host


def patterns(host: Host, name_of: Callable[[str], str] = str) -> list[URLPattern]:
    views = (
        ("", "status", require_safe, mirror_list.view, host.may_view),
        ("job/", "job", require_safe, mirror_list.progress, host.may_view),
        ("advice/", "advice", require_safe, traffic.view, host.may_view),
        ("release/", "release", require_POST, traffic.release, host.may_manage),
        ("run/", "run", require_POST, mirror_list.run, host.may_manage),
    )
    return [
        path(route, host.guard(methods(maintenance()(partial(view, host))), allowed), name=name_of(page))
        for route, page, methods, view, allowed in views
    ]
