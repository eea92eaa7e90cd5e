"""Signals for metrics. The sender is the model, `using` a database alias, `duration` in seconds."""

from django.dispatch import Signal

#: Redis answered a read. Arguments: using, plan, duration.
read_served = Signal()
#: SQL answered a read. Arguments: using, code, reason, hint, duration.
read_fell_back = Signal()
#: Rows were copied to Redis, after a commit or by catch-up. Arguments: using, rows, duration.
rows_synced = Signal()
#: A new generation was begun. Arguments: using.
rebuild_started = Signal()
#: A new generation went live. Arguments: using, rows.
rebuild_finished = Signal()
