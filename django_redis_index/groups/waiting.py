"""How long a caller of `get_or_set()` waits for others before it computes by itself."""

from time import monotonic

from django_redis_index.groups.slot import Found

RENEWAL_SECONDS = 0.5  # a catch-up that takes longer is no short interruption
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1


class Patience:
    def __init__(self, seconds: float) -> None:
        self._deadline = monotonic() + seconds
        self._renewed_by: float | None = None
        self._pause = _FIRST_PAUSE

    def pause(self, found: Found) -> float:
        """How long to sleep before looking again. 0 if there is nothing to wait for, or no time left."""
        now = monotonic()
        self._renewed_by = (self._renewed_by or now + RENEWAL_SECONDS) if found.renewing else None
        left = min(self._deadline, self._renewed_by or self._deadline) - now
        if not (found.busy or found.renewing) or left <= 0:
            return 0
        pause, self._pause = self._pause, min(_LONGEST_PAUSE, self._pause * 1.5)
        return min(pause, left)
