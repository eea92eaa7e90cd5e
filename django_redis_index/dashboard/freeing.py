"""The buttons that free memory in Redis. Each first shows what would be lost, and asks."""

from datetime import UTC, datetime

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext, ngettext

from django_redis_index._logging import logger
from django_redis_index.dashboard import jobs
from django_redis_index.dashboard.host import Host
from django_redis_index.store import housekeeping, measuring
from django_redis_index.store.state import Head
from django_redis_index.sync import earlier, rebuild
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.status import old_copies


def discard(host: Host, request: HttpRequest, mirror: Mirror) -> HttpResponse:
    unfinished = [head.next for head in mirror.store.look() if head.next]
    if not unfinished:
        host.add_message(request, messages.INFO, gettext("%s has no unfinished rebuild any more.") % mirror)
    elif "confirmed" in request.POST:
        rebuild.discard(mirror)
        host.add_message(
            request, messages.SUCCESS, gettext("Discarded the unfinished rebuild of %s.") % mirror
        )
    else:
        title = gettext("Discard the unfinished rebuild of %s?") % mirror
        return _ask(host, request, title=title, rows=mirror.store.rows(unfinished))
    return host.redirect(request, "status")


def remove_old(host: Host, request: HttpRequest, mirror: Mirror) -> HttpResponse:
    head = mirror.store.look()[0]
    old = old_copies(head)
    if old and "confirmed" not in request.POST:
        return _ask(
            host,
            request,
            title=ngettext("Remove the old copy of %s?", "Remove the old copies of %s?", len(old)) % mirror,
            copies=[_described(mirror, head, *each) for each in old.items()],
            serves=bool(earlier.find(mirror, head)),
        )
    # Only those that the question has listed: a newer release may have built its copy since.
    chosen = [each for each in old if each.decode() in request.POST.getlist("copy")]
    for fingerprint in chosen:
        housekeeping.retire_one(mirror.store.base, fingerprint, old[fingerprint])
    if chosen:
        logger.info("%r removed old copies of %s on the status page.", jobs.user_of(request), mirror)
        text = ngettext("Removed the old copy of %s.", "Removed the old copies of %s.", len(chosen))
        host.add_message(request, messages.SUCCESS, text % mirror)
    else:
        host.add_message(request, messages.INFO, gettext("The old copies of %s are gone already.") % mirror)
    return host.redirect(request, "status")


def _described(mirror: Mirror, head: Head, fingerprint: bytes, partitions: int) -> dict[str, object]:
    seen = int(head.own(b"seen", fingerprint) or 0)
    return {
        "fingerprint": fingerprint.decode(),
        "bytes": measuring.memory_of_other(mirror.store.base, fingerprint, partitions),
        "used": seen and datetime.fromtimestamp(seen / 1e6, UTC),
    }


def _ask(host: Host, request: HttpRequest, **context: object) -> HttpResponse:
    asked = {name: request.POST[name] for name in ("job", "mirror")}
    return host.render(request, "confirm.html", asked=asked, back=host.url_back(request, "status"), **context)


VIEWS = {"discard": discard, "remove-old": remove_old}
