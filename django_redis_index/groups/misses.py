"""What `get()` saw when it missed, so that the `set()` that follows cannot store an expired value."""

from time import monotonic
from typing import NamedTuple

from django.core.signals import request_started
from django.dispatch import receiver

from django_redis_index import _context

MAX_REMEMBERED = 1000
FORGETFUL_SECONDS = 60.0
UNSTORABLE = b""  # in place of a stamp


class Misses(NamedTuple):
    stamps: dict[str, bytes]  # never changed in place: tasks inherit it from each other
    forgetful_until: float


_NONE = Misses({}, 0.0)


@receiver(request_started)
def clear(**signal: object) -> None:
    """A thread serves many requests, and the misses of one say nothing about the next one's values."""
    _context.update(group_misses=None)


def remember(name: str, stamp: bytes) -> None:
    known, forgetful_until = _context.current().group_misses or _NONE
    stamps = {**known, name: stamp}
    if len(stamps) > MAX_REMEMBERED:
        del stamps[next(iter(stamps))]
        forgetful_until = monotonic() + FORGETFUL_SECONDS
    _context.update(group_misses=Misses(stamps, forgetful_until))


def take(name: str) -> bytes | None:
    """The stamp of the latest miss, once. None if there was no miss; UNSTORABLE if we cannot tell."""
    known, forgetful_until = _context.current().group_misses or _NONE
    if name not in known:
        return UNSTORABLE if monotonic() < forgetful_until else None
    stamps = dict(known)
    stamp: bytes = stamps.pop(name)
    _context.update(group_misses=Misses(stamps, forgetful_until))
    return stamp
