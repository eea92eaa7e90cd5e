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
from django_redis_index.dashboard import jobs, tasks, wording
from django_redis_index.dashboard.host import Host
from django_redis_index.database.connection import Database
from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.schema.declaration import Declaration
from django_redis_index.store import cached_answers
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync import rebuild
from django_redis_index.sync.status import refused, status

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
    words = {"title": wording.KINDS.get(job.kind, job.kind), "outcome": wording.outcome(job)}
    return asdict(job) | words | {"good": wording.is_good(job), "running": job.state == "running"}


def _entry(declaration: Declaration, database: Database) -> dict[str, Any]:
    job = None
    try:
        mirror = mirrors.locate(declaration, database)
        job = jobs.latest(mirror)  # first: one that has ended is then part of the status
        found = status(mirror)
    except NotServed as refusal:
        found = refused(declaration.label, refusal)
    except Error as error:
        database.recover()
        found = refused(declaration.label, NotServed("broken", gettext("The database failed: %s") % error))
    except Exception as error:
        contain(error, f"The status of {declaration.label} is not shown.", any_class=True)
        detail = gettext("The log has the %s.") % type(error).__name__
        found = refused(declaration.label, NotServed("unsupported", detail))
    return {
        "label": declaration.label,
        "status": found,
        "detail": wording.with_code(found.detail),
        "state": wording.STATES.get(found.state, found.state),
        "bytes": sum(found.memory.values()),
        "parts": [(wording.PARTS.get(name, name), size) for name, size in found.memory.items()],
        "job": _job(job),
        "takes_jobs": found.state not in _NO_JOBS,
    }


def view(host: Host, request: HttpRequest) -> HttpResponse:
    search = request.GET.get("q", "")
    entries = [_entry(*each) for each in _chosen(request) if search.lower() in each[0].label.lower()]
    entries.sort(key=lambda entry: entry["status"].healthy and not entry["job"].get("running"))
    remembered = None
    with suppress(NotServed):
        remembered = cached_answers.usage()
    return host.render(
        request,
        "status.html",
        title=gettext("Redis mirrors"),
        entries=entries,
        search=search,
        shadow=conf.in_shadow(),
        unhealthy=sum(not entry["status"].healthy for entry in entries),
        bytes=sum(entry["bytes"] for entry in entries),
        remembered=remembered,
        databases=_databases() if _databases() != [DEFAULT_DB_ALIAS] else [],
        database=request.GET.get("database", ""),
    )


def progress(host: Host, request: HttpRequest) -> HttpResponse:
    try:
        job = _job(jobs.latest(_named(request, request.GET.get("mirror"))))
    except NotServed:
        job = {}
    return JsonResponse({name: job.get(name) for name in ("running", "done", "total", "outcome")})


def run(host: Host, request: HttpRequest) -> HttpResponse:
    kind = request.POST.get("job")
    if kind not in ("stop", "discard") and kind not in tasks.OF_A_MIRROR:
        return HttpResponseBadRequest(gettext("The job must be check, repair, rebuild, discard or stop."))
    try:
        mirror = _named(request, request.POST.get("mirror"))
        if kind == "stop":
            jobs.stop(mirror)
        elif kind == "discard":
            rebuild.discard(mirror)
        else:
            job, work = jobs.Job(kind, jobs.user_of(request)), partial(tasks.OF_A_MIRROR[kind], mirror)
            jobs.start(mirror, job, work, lambda: mirror.table.count(mirror.database))
    except RedisIndexError as error:
        host.add_message(request, messages.ERROR, str(error))
    return host.redirect(request, "status")
