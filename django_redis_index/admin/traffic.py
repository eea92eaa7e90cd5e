"""The page that shows the adviser's findings."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from django.contrib import messages
from django.contrib.admin import ModelAdmin
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import reverse
from django.utils.translation import gettext

from django_redis_index.admin import permissions, wording
from django_redis_index.adviser.findings import Findings, findings
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.store import differences


def _parts(reads: Mapping[str, int], whole: int = 0) -> list[dict[str, object]]:
    whole = whole or sum(reads.values()) or 1
    return [
        {"source": source, "name": wording.SOURCES[source], "reads": count, "percent": 100 * count / whole}
        for source, count in reads.items()
    ]


def _context(found: Findings) -> dict[str, object]:
    peak = max(sum(hour.reads.values()) for hour in found.hours)
    return {
        "found": found,
        "evidence": found.evidence,
        "served_percent": 100 * found.evidence.served_share,
        "peak": peak,
        "total": sum(found.reads.values()),
        "pages": sum(found.pages.values()),
        "hits": found.pages["hit"] + found.pages["rechecked"],
        "shares": _parts(found.reads),
        "hours": [{"start": hour.start, "parts": _parts(hour.reads, peak)} for hour in found.hours],
        "costly": [
            asdict(each) | {"parts": _parts(each.reads), "advice": wording.with_code(each.advice)}
            for each in found.costly
        ],
    }


def view(page: "ModelAdmin[Any]", request: HttpRequest) -> HttpResponse:
    permissions.require(permissions.may_view(request))
    try:
        context = _context(findings())
    except RedisIndexError as error:
        context = {"error": str(error)}
    return permissions.respond(
        page.admin_site,
        request,
        "advice.html",
        title=gettext("Traffic and advice"),
        opts=page.opts,
        may_manage=permissions.may_manage(request),
        **context,
    )


def release(page: "ModelAdmin[Any]", request: HttpRequest) -> HttpResponse:
    permissions.require(permissions.may_manage(request))
    try:
        if (shape := request.POST.get("shape")) in {each.shape for each in differences.current()}:
            differences.release([shape])
            page.message_user(
                request, gettext("The shape is released. Every process follows within MAX_LAG.")
            )
        else:
            page.message_user(request, gettext("That shape is not left to SQL any more."), messages.WARNING)
    except RedisIndexError as error:
        page.message_user(request, str(error), messages.ERROR)
    return HttpResponseRedirect(
        reverse("admin:django_redis_index_feed_advice", current_app=page.admin_site.name)
    )
