"""Collects who answered each read of a request, for the foot of the page."""

from contextvars import ContextVar

from django.dispatch import receiver

from django_redis_index.signals import read_fell_back, read_served

WHO = {"sql": "SQL", "memory": "Memory", "none": "Nobody"}
_reads = ContextVar("reads")


@receiver([read_served, read_fell_back])
def note(sender, duration, source="sql", plan="", reason="", hint="", **kwargs):
    read = {"who": WHO.get(source, "Redis"), "ms": duration * 1000, "how": plan or f"{reason} {hint}"}
    _reads.get([]).append(read)


def middleware(get_response):
    def with_reads(request):
        request.reads = []
        token = _reads.set(request.reads)
        try:
            return get_response(request)
        finally:
            _reads.reset(token)

    return with_reads
