"""The page that shows the adviser's findings."""

from collections.abc import Mapping
from dataclasses import asdict

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext

from django_redis_index.adviser.findings import Findings, findings
from django_redis_index.dashboard import wording
from django_redis_index.dashboard.host import Host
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


def view(host: Host, request: HttpRequest) -> HttpResponse:
    try:
        context = _context(findings())
    except RedisIndexError as error:
        context = {"error": wording.with_code(str(error))}
    return host.render(request, "advice.html", title=gettext("Traffic and advice"), **context)


def release(host: Host, request: HttpRequest) -> HttpResponse:
    try:
        if (shape := request.POST.get("shape")) in {each.shape for each in differences.current()}:
            differences.release([shape])
            text = gettext("The shape is released. Redis may answer its queries again in a moment.")
            host.add_message(request, messages.SUCCESS, text)
        else:
            host.add_message(request, messages.WARNING, gettext("That shape is not left to SQL any more."))
    except RedisIndexError as error:
        host.add_error(request, error)
    return host.redirect(request, "advice")
