"""The page that shows one row in SQL and in Redis."""

from typing import Any

from django.contrib.admin.utils import flatten_fieldsets, unquote
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.translation import gettext

from django_redis_index import drift
from django_redis_index.dashboard.host import Host
from django_redis_index.dashboard.tasks import mirror_of
from django_redis_index.dashboard.wording import with_code
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.schema.stored_rows import encode


def view(host: Host, model_admin: Any, request: Any, object_id: str) -> HttpResponse:
    row = model_admin.get_object(request, unquote(object_id))
    if not model_admin.has_view_or_change_permission(request, row):
        raise PermissionDenied
    if row is None:
        raise Http404(gettext("There is no such row."))
    compared, error, watched = [], "", False
    try:
        mirror = mirror_of(model_admin.get_queryset(request))
        compared = drift.compare(mirror, row.pk)
        watched = mirror.store.watches
    except RedisIndexError as refusal:
        error = with_code(str(refusal))
    shown = _shown(model_admin, request, row)
    return host.render(
        request,
        "comparison.html",
        title=gettext("SQL and Redis: %s") % row,
        opts=model_admin.opts,
        object=row,
        error=error,
        watched=watched,
        fields=[_line(each, request.user.is_superuser or each.field in shown) for each in compared],
        same=all(each.same for each in compared),
        in_sql=any(each.sql is not None for each in compared),
        in_redis=any(each.redis is not None for each in compared),
    )


def _shown(model_admin: Any, request: HttpRequest, row: object) -> list[object]:
    """The fields that this user sees elsewhere in the admin. This page must not reveal others."""
    on_form = flatten_fieldsets(model_admin.get_fieldsets(request, row))
    opts = model_admin.opts
    names = [opts.pk.name, *on_form, *model_admin.get_list_display(request)]
    return [*names, *(each.attname for each in opts.concrete_fields if each.name in names)]


def _line(compared: drift.FieldComparison, shown: bool) -> dict[str, object]:
    values = {"sql": encode(compared.sql).decode(), "redis": encode(compared.redis).decode()}
    return {"field": compared.field, "same": compared.same, "shown": shown, **(values if shown else {})}
