"""Rate-limited logging: a fault that hits every request must not flood the log."""

import logging
from time import monotonic

logger = logging.getLogger("django_redis_index")

_QUIET_SECONDS = 60
_MAX_TOPICS = 1000
_next_report: dict[object, float] = {}


def report(topic: object, message: str, *args: object, level: int = logging.WARNING) -> None:
    """Log at most once a minute per topic and process."""
    if logger.isEnabledFor(level) and monotonic() >= _next_report.get(topic, 0):
        if len(_next_report) >= _MAX_TOPICS:
            _next_report.clear()
        _next_report[topic] = monotonic() + _QUIET_SECONDS
        logger.log(level, message, *args)


def forget() -> None:
    _next_report.clear()
