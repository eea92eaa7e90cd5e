"""Collects who answered each read of a request, for the foot of the page."""

from contextvars import ContextVar

from django.dispatch import receiver

from django_redis_index.signals import read_fell_back, read_served

_reads = ContextVar("reads")


@receiver([read_served, read_fell_back])
def note(sender, duration, plan="", reason="", hint="", **kwargs):
    read = {"who": "Redis" if plan else "SQL", "ms": duration * 1000, "how": plan or f"{reason} {hint}"}
    _reads.get([]).append(read)


def middleware(get_response):
    def collect(request):
        request.reads = []
        token = _reads.set(request.reads)
        try:
            return get_response(request)
        finally:
            _reads.reset(token)

    return collect
