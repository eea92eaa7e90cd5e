"""Collects who answered each read of a request, for the foot of the page, and what the page cache did."""

from contextvars import ContextVar

from django.dispatch import receiver
from django.utils.html import escape

from django_redis_index.signals import page_answered, read_fell_back, read_served

WHO = {"sql": "SQL", "memory": "Memory", "none": "Nobody"}
PAGES = {
    "hit": "It came from the page cache.",
    "rechecked": "It came from the page cache: a table had changed, but not this page's row.",
    "stored": "It was rendered and stored.",
}
_reads = ContextVar("reads")


@receiver([read_served, read_fell_back])
def note(sender, duration, source="sql", plan="", reason="", hint="", **kwargs):
    read = {"who": WHO.get(source, "Redis"), "ms": duration * 1000, "how": plan or f"{reason} {hint}"}
    _reads.get([]).append(read)


@receiver(page_answered)
def note_page(request, outcome, reason, **kwargs):
    request.page_cache = PAGES.get(outcome, f"It was rendered and not stored. {reason}")


def middleware(get_response):
    def with_reads(request):
        request.reads = []
        token = _reads.set(request.reads)
        try:
            response = get_response(request)
        finally:
            _reads.reset(token)
        if hasattr(request, "page_cache"):  # a cached page cannot tell that of itself
            response.content = response.text.replace("<!-- page cache -->", escape(request.page_cache))
            response["Content-Length"] = len(response.content)
        return response

    return with_reads
