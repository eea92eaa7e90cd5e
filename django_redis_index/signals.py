"""Signals for metrics. The sender is the model, `using` a database alias, `duration` in seconds.

A receiver runs where the work was done, which may be an event loop. If it raises, that is only logged.
"""

from typing import Any

from asgiref.sync import iscoroutinefunction
from django.dispatch import Signal

__all__ = [
    "answer_differed",
    "page_answered",
    "read_fell_back",
    "read_served",
    "rebuild_finished",
    "rebuild_started",
    "rows_synced",
    "value_not_stored",
]


class _Signal(Signal):
    def connect(self, receiver: Any, *args: Any, **kwargs: Any) -> None:
        # Django would run it with async_to_sync(), which raises on an event loop and would fail the read.
        if iscoroutinefunction(receiver):
            raise TypeError(
                f"{receiver!r} is async, and django_redis_index's signals cannot wait for a receiver. "
                "Use a plain function."
            )
        super().connect(receiver, *args, **kwargs)


#: A read needed no SQL. Arguments: queryset, using, source, plan, duration, and `sql`, a function that gives
#: its text. `source` is "indexes", "remembered", "none", or "memory", which adds hit_rate and size.
#: For a cached answer of SQL's, `reason` and `hint` tell why the indexes did not give it.
read_served = _Signal()
#: SQL answered a read. Arguments: queryset, using, code, reason, hint, duration, sql.
read_fell_back = _Signal()
#: A comparison has found an answer to differ from SQL's. Arguments: using, shape, source, reason, and
#: `report`, the text for a bug report. None of them holds a value.
answer_differed = _Signal()
#: The page cache has dealt with a GET. It has no sender. Arguments: request, route, outcome, code, reason,
#: hint, duration. `outcome` is "hit", "rechecked", "stored", "not-stored" or "bypassed".
page_answered = _Signal()
#: A cache group that follows its reads could not keep a value. It has no sender. Arguments: group, code,
#: reason, hint.
value_not_stored = _Signal()
#: For the toolbar: a cache group was asked. Arguments: group, outcome, reason, duration.
_group_read = _Signal()
#: Rows were copied to Redis, after a commit or by catch-up. Arguments: using, rows, duration.
rows_synced = _Signal()
#: A new generation was begun. Arguments: using.
rebuild_started = _Signal()
#: A new generation went live. Arguments: using, rows.
rebuild_finished = _Signal()
