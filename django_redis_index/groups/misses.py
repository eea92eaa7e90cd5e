"""What `get()` saw when it missed, so that the `set()` that follows cannot store an expired value."""

from contextvars import ContextVar
from time import monotonic
from typing import NamedTuple

from django.core.signals import request_started
from django.dispatch import receiver

MAX_REMEMBERED = 1000
FORGETFUL_SECONDS = 60.0
UNSTORABLE = b""  # in place of a stamp


class _Memory(NamedTuple):
    stamps: dict[str, bytes]  # never changed in place: tasks inherit it from each other
    forgetful_until: float


_EMPTY = _Memory({}, 0.0)
_memory: ContextVar[_Memory] = ContextVar("misses", default=_EMPTY)


@receiver(request_started)
def forget(**signal: object) -> None:
    """A thread serves many requests, and the misses of one say nothing about the next one's values."""
    _memory.set(_EMPTY)


def remember(name: str, stamp: bytes) -> None:
    known, forgetful_until = _memory.get()
    stamps = {**known, name: stamp}
    if len(stamps) > MAX_REMEMBERED:
        del stamps[next(iter(stamps))]
        forgetful_until = monotonic() + FORGETFUL_SECONDS
    _memory.set(_Memory(stamps, forgetful_until))


def take(name: str) -> bytes | None:
    """The stamp of the latest miss, once. None if there was no miss; UNSTORABLE if we cannot tell."""
    known, forgetful_until = _memory.get()
    if name not in known:
        return UNSTORABLE if monotonic() < forgetful_until else None
    stamps = dict(known)
    stamp = stamps.pop(name)
    _memory.set(_Memory(stamps, forgetful_until))
    return stamp
