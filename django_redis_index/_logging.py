"""Rate-limited logging: a fault that hits every request must not flood the log."""

import logging
from time import monotonic

from django.core.exceptions import FieldError, ValidationError
from django.db import Error

from django_redis_index._process import owned
from django_redis_index.exceptions import RedisIndexError

#: What a fault of ours, of a server or of a field raises. Work on the side catches these and no others, so
#: that a task's time limit still reaches the task.
FAULTS = (
    *(Error, RedisIndexError, FieldError, ValidationError),
    *(ArithmeticError, AttributeError, LookupError, TypeError, ValueError),
)

logger = logging.getLogger("django_redis_index")

_QUIET_SECONDS = 60
_MAX_TOPICS = 1000
_next_report: dict[object, float] = owned({})


def report(topic: object, message: str, *args: object, level: int = logging.WARNING) -> None:
    """Log at most once a minute per topic and process."""
    if logger.isEnabledFor(level) and monotonic() >= _next_report.get(topic, 0):
        if len(_next_report) >= _MAX_TOPICS:
            _next_report.clear()
        _next_report[topic] = monotonic() + _QUIET_SECONDS
        logger.log(level, message, *args)
