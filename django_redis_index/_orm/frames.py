"""Which of Django's functions a frame of the stack is in."""

from collections.abc import Container
from types import FrameType

#: A module's name and a function's.
Place = tuple[str, str]


def module_of(frame: FrameType | None) -> str:
    return str(frame.f_globals.get("__name__")) if frame else ""


def place_of(frame: FrameType) -> Place:
    return module_of(frame), frame.f_code.co_name


def is_within(frame: FrameType | None, places: Container[Place]) -> bool:
    """Whether it, or any of its callers, is in one of these."""
    while frame and place_of(frame) not in places:
        frame = frame.f_back
    return frame is not None
