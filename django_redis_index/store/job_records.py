"""The record of a mirror's latest job from the admin. It is in Redis so that every web process sees it."""

from django_redis_index.store.keys import head_prefix
from django_redis_index.store.locks import Lock
from django_redis_index.store.transport import transport

#: A job that has not reported for this long has lost its process.
SILENCE = 15.0
_KEPT_SECONDS = 24 * 3600


class JobSlot:
    """Holds one job at a time."""

    def __init__(self, base: str) -> None:
        prefix = head_prefix(base, 0)
        self._record, self._stop = prefix + b"job", prefix + b"job-stop"
        self._lock = Lock(prefix + b"job-lock", SILENCE)

    def take(self) -> bool:
        """False while another job runs."""
        if taken := self._lock.take():
            with transport().client() as client:
                client.delete(self._stop)
        return taken

    def report(self, record: bytes) -> bool:
        """Publish the holder's record. Returns whether the job should go on."""
        if not self._lock.extend():
            return False
        with transport().client() as client:
            client.set(self._record, record, ex=_KEPT_SECONDS)
            return not client.exists(self._stop)

    def release(self) -> None:
        self._lock.release()

    def ask_to_stop(self) -> None:
        with transport().client() as client:
            client.set(self._stop, 1, ex=_KEPT_SECONDS)

    def read(self) -> tuple[bytes | None, bool]:
        """The latest record, and whether its process is still at work."""
        with transport().client() as client:
            record, holder = client.mget(self._record, self._lock.name)
        return record, holder is not None
