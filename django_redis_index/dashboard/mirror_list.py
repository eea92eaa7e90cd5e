"""The status page, which lists the mirrors, and its buttons."""

from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from django.contrib import messages
from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.http import (
    Http404,
    HttpRequest,
    HttpResponse,
    HttpResponseBadRequest,
    JsonResponse,
)
from django.utils.translation import gettext

from django_redis_index import conf
from django_redis_index._boundary import contain
from django_redis_index.dashboard import freeing, jobs, tasks, wording
from django_redis_index.dashboard.host import Host
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import cached_answers, cached_pages, measuring
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync import status
from django_redis_index.sync.status import Status

_NO_JOBS = ("left-alone", "unsupported", "disabled", "redis-away")


def _databases() -> list[str]:
    return [alias for alias in connections if mirrors.primary(alias) == alias]


def _chosen(request: HttpRequest) -> list[tuple[Declaration, Database]]:
    using = request.GET.get("database")
    if using and using not in _databases():
        raise Http404(gettext("There is no such database."))
    return mirrors.select((), using)


def _named(request: HttpRequest, label: str | None) -> mirrors.Mirror:
    for declaration, database in _chosen(request):
        if declaration.label == label:
            return mirrors.locate(declaration, database, afresh=request.method == "POST")
    raise Http404(gettext("There is no such mirror."))


def _job(job: jobs.Job | None) -> dict[str, object]:
    if job is None:
        return {}
    marks = {messages.SUCCESS: "good", messages.INFO: "neutral"}
    return asdict(job) | {
        "title": wording.KINDS.get(job.kind, job.kind),
        "outcome": wording.outcome_with_code(job),
        "mark": marks.get(wording.level(job), "bad"),
        "running": job.state == "running",
    }


def _entry(declaration: Declaration, database: Database) -> dict[str, Any]:
    job = None
    try:
        with suppress(NotServed):  # first: a job that has ended is then part of the status
            job = jobs.latest(mirrors.locate(declaration, database))
        found = status.find(declaration, database)
    except Error as error:
        database.recover()
        found = Status(declaration.label, "broken", False, gettext("The database failed: %s") % error)
    except Exception as error:
        contain(error, f"The status of {declaration.label} is not shown.", any_class=True)
        found = Status(declaration.label, "unsupported", False, jobs.unexpected(error))
    return {
        "label": declaration.label,
        "status": found,
        "detail": wording.with_code(found.detail),
        "state": wording.STATES.get(found.state, found.state),
        "mark": "good" if found.state == "ready" else "neutral" if found.healthy else "bad",
        "bytes": sum(found.memory.values()),
        "old_bytes": found.memory.get(status.OLD_COPIES),
        "parts": [(wording.PARTS.get(name, name), size) for name, size in found.memory.items()],
        "job": _job(job),
        "takes_jobs": found.state not in _NO_JOBS,
    }


def _memory(entries: list[dict[str, Any]]) -> dict[str, object]:
    """What the listed mirrors take, and what else Redis holds."""
    found: dict[str, object] = {
        "mirrors": sum(entry["bytes"] for entry in entries),
        "unknown": sum(entry["status"].is_memory_unknown for entry in entries),
    }
    with suppress(NotServed):
        found |= {"answers": cached_answers.usage()[1], "pages": cached_pages.usage()}
        servers = measuring.servers()
        found["used"] = sum(each.get("used_memory", 0) for each in servers)
        limits = [each.get("maxmemory", 0) for each in servers]
        found["limit"] = all(limits) and sum(limits)
    return found


def _outage(entries: list[dict[str, Any]]) -> str:
    """It concerns every mirror, so the page tells it once."""
    return next((entry["detail"] for entry in entries if entry["status"].state == "redis-away"), "")


def view(host: Host, request: HttpRequest) -> HttpResponse:
    search = request.GET.get("q", "")
    entries = [_entry(*each) for each in _chosen(request) if search.lower() in each[0].label.lower()]
    entries.sort(key=lambda entry: entry["status"].healthy and not entry["job"].get("running"))
    return host.render(
        request,
        "status.html",
        title=gettext("Redis mirrors"),
        entries=entries,
        search=search,
        shadow=conf.in_shadow(),
        outage=_outage(entries),
        unhealthy=sum(not entry["status"].healthy for entry in entries),
        memory=_memory(entries),
        databases=_databases() if _databases() != [DEFAULT_DB_ALIAS] else [],
        database=request.GET.get("database", ""),
        run_url=host.url_back(request, "run"),
    )


def progress(host: Host, request: HttpRequest) -> HttpResponse:
    try:
        job = _job(jobs.latest(_named(request, request.GET.get("mirror"))))
    except NotServed:
        job = {}
    return JsonResponse({name: job.get(name) for name in ("running", "done", "total", "outcome")})


def run(host: Host, request: HttpRequest) -> HttpResponse:
    kind = request.POST.get("job", "")
    if kind not in ("stop", *freeing.VIEWS, *tasks.OF_A_MIRROR):
        text = gettext("The job must be check, repair, rebuild, discard, remove-old or stop.")
        return HttpResponseBadRequest(text)
    try:
        mirror = _named(request, request.POST.get("mirror"))
        if kind in freeing.VIEWS:
            return freeing.VIEWS[kind](host, request, mirror)
        if kind == "stop":
            jobs.stop(mirror)
        else:
            job, work = jobs.Job(kind, jobs.user_of(request)), partial(tasks.OF_A_MIRROR[kind], mirror)
            jobs.start(mirror, job, work, lambda: mirror.table.count(mirror.database))
    except RedisIndexError as error:
        host.add_error(request, error)
    return host.redirect(request, "status")
