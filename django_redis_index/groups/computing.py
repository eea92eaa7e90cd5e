"""The computation of one value: what its reads must show, and what the value or page around it learns."""

import logging
from copy import copy
from time import monotonic

from django_redis_index import _boundary, _context, signals
from django_redis_index._context import Override
from django_redis_index._logging import report
from django_redis_index.exceptions import NotServed, NotStored
from django_redis_index.following.recording import Recording
from django_redis_index.groups.slot import Found, Slot
from django_redis_index.query.execution.steps import Steps


def note_read(slot: Slot, found: Found) -> None:
    """What is being recorded around a `get()` or a hit depends on its outcome."""
    if recording := _context.current().recording:
        if found.stamp:
            recording.note_nested(slot.pickled(), found.digest(), found.private)
        else:
            recording.refuse(NotStored("nested", f"CacheGroup({slot.tracking.name!r}) was bypassed."))


class Computation(Override):
    """A recording around it follows the stored value, or its reads if the cache is bypassed."""

    def __init__(self, slot: Slot, found: Found) -> None:
        super().__init__()
        self._slot, self._stamp = slot, found.stamp
        self._around: Recording | None = _context.current().recording if found.stamp else None
        self._recording = Recording().follow(slot.tracking.name) if found.stamp and slot.follows else None
        self._why: NotServed | None = NotStored("nested", "Its computation has failed.")
        if found.stamp:
            self.include(recording=self._recording)
            if not slot.follows:
                # A value that is cached for an hour cannot rest on rows that lag by a second. So its reads
                # show every commit made before it began: they catch up first, or use SQL.
                self.include(fresh_since=monotonic())

    def store(self, value: object) -> Steps[bool]:
        """Call it inside the block, since a lazy value reads while it is serialized."""
        try:
            stored = yield from self._slot.store(self._stamp, value, self._recording)
        except NotServed as refusal:
            self._why = copy(refusal)  # without the frames of its traceback
            if self._recording is not None:
                _tell(self._slot.tracking.name, refusal)
            raise
        self._why = None if stored.hit else NotStored("nested", "It has expired meanwhile.")
        if self._around and stored.hit:
            self._around.note_nested(self._slot.pickled(), stored.digest(), stored.private)
        return stored.hit

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        if self._recording:
            self._recording.close()
        if self._around and self._why:
            lead = f"A value of CacheGroup({self._slot.tracking.name!r}) was not stored."
            self._around.refuse(NotStored.because_of(self._why, "nested", lead))


def _tell(name: str, refusal: NotServed) -> None:
    code, reason, hint = refusal.args
    report((name, reason), "CacheGroup(%r) did not store a value. %s", name, refusal, level=logging.INFO)
    _boundary.send(signals.value_not_stored, None, group=name, code=code, reason=reason, hint=hint)
