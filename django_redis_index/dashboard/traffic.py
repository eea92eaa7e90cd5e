"""The page that shows the adviser's findings."""

from collections.abc import Mapping
from typing import NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext, gettext_lazy

from django_redis_index.adviser.findings import Findings, findings
from django_redis_index.adviser.todo import Todo
from django_redis_index.dashboard import wording
from django_redis_index.dashboard.host import Host
from django_redis_index.exceptions import RedisIndexError
from django_redis_index.store import differences


class _Source(NamedTuple):
    name: object
    meaning: object


_SOURCES = {
    "memory": _Source(
        gettext_lazy("Local cache"), gettext_lazy("The process had the answer in its own memory.")
    ),
    "indexes": _Source(
        gettext_lazy("Redis indexes"), gettext_lazy("Redis worked it out from its copy of the rows.")
    ),
    "remembered": _Source(
        gettext_lazy("Shared cache"), gettext_lazy("Redis had kept an earlier answer from SQL.")
    ),
    "sql": _Source(gettext_lazy("SQL"), gettext_lazy("The database answered.")),
}


def _parts(reads: Mapping[str, int], whole: int = 0) -> list[dict[str, object]]:
    whole = whole or sum(reads.values()) or 1
    return [
        {"source": source, "reads": count, "percent": 100 * count / whole, **_SOURCES[source]._asdict()}
        for source, count in reads.items()
    ]


def _todo(todo: Todo) -> dict[str, object]:
    return vars(todo) | {
        "has_ceased": todo.has_ceased,
        "gain": wording.with_code(todo.summary),
        "steps": [(wording.with_code(each.text), each.code) for each in todo.steps],
        "obstacles": list(map(wording.with_code, todo.obstacles)),
    }


def _context(found: Findings) -> dict[str, object]:
    peak = max(sum(hour.reads.values()) for hour in found.hours)
    return {
        "found": found,
        "warning": wording.with_code(found.warning),
        "evidence": found.evidence,
        "served_percent": 100 * found.evidence.served_share,
        "peak": peak,
        "total": sum(found.reads.values()),
        "pages": sum(found.pages.values()),
        "hits": found.pages["hit"] + found.pages["rechecked"],
        "shares": _parts(found.reads),
        "hours": [{"start": hour.start, "parts": _parts(hour.reads, peak)} for hour in found.hours],
        "spared": found.saved_statements + found.own_statements,
        "todos": list(map(_todo, found.todo)),
        "rest": [(each, wording.with_code(each.hint)) for each in found.rest.queries],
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
            text = gettext("That query will be served again, in every process within a few seconds.")
            host.add_message(request, messages.SUCCESS, text)
        else:
            host.add_message(request, messages.WARNING, gettext("That query is not left to SQL any more."))
    except RedisIndexError as error:
        host.add_error(request, error)
    return host.redirect(request, "advice")
