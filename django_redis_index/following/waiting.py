"""How long a caller waits for others before it computes a value, or renders a page, by itself."""

from time import monotonic

RENEWAL_SECONDS = 0.5  # a catch-up that takes longer is no short interruption
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1


class Patience:
    def __init__(self, seconds: float) -> None:
        self._deadline = monotonic() + seconds
        self._renewed_by: float | None = None
        self._pause = _FIRST_PAUSE
        self._turns: set[bytes] = set()

    def pause(self, busy: bytes, renewing: bool) -> float:
        """How long to sleep before looking again. 0 if there is nothing to wait for, or no time left.

        `busy` names the turn that somebody else has. Where each result is outdated as soon as it is made,
        callers would queue for ever. So nobody waits for more than two turns.
        """
        now = monotonic()
        self._renewed_by = (self._renewed_by or now + RENEWAL_SECONDS) if renewing else None
        left = min(self._deadline, self._renewed_by or self._deadline) - now
        self._turns.update(filter(None, [busy]))
        if not (busy or renewing) or left <= 0 or len(self._turns) > 2:
            return 0
        pause, self._pause = self._pause, min(_LONGEST_PAUSE, self._pause * 1.5)
        return min(pause, left)
