"""Finds a read's values that are the current time, as in `filter(published__lte=timezone.now())`.

A row that is published later lies beyond that time, so the same read would miss it. Such a read is therefore
asked again twice: as it was, and with the time of the check. A wrong guess costs only a render.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

#: The time may have been taken a little before the recording began.
_SLACK = timedelta(seconds=5)
#: Gives a time the form that it has among the values: text for some databases.
Adapt = Callable[[datetime], Any]


def places_of_now(values: Sequence[Any], since: datetime, adapt: Adapt) -> tuple[int, ...]:
    found = [at for at, each in enumerate(values) if type(each) is datetime or _is_time_as_text(each)]
    if not found:
        return ()
    earliest, latest = adapt(since - _SLACK), adapt(timezone.now())
    return tuple(
        at for at in found if _form(values[at]) == _form(latest) and earliest <= values[at] <= latest
    )


def with_now(values: Sequence[Any], places: tuple[int, ...], adapt: Adapt) -> Sequence[Any]:
    if not places:
        return values
    now = adapt(timezone.now())
    return [now if at in places else each for at, each in enumerate(values)]


def unchanged(time: datetime) -> datetime:
    return time


def _is_time_as_text(value: object) -> bool:
    return type(value) is str and value[4:5] + value[13:14] == "-:"


def _form(value: datetime | str) -> object:
    return str if isinstance(value, str) else timezone.is_aware(value)
