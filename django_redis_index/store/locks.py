"""The lock that keeps two rebuilds of one mirror apart."""

from contextlib import suppress
from time import monotonic, sleep

from redis.exceptions import LockNotOwnedError

from django_redis_index.exceptions import NotServed, RedisIndexError
from django_redis_index.store.keys import head_prefix
from django_redis_index.store.transport import transport

TIMEOUT = 5.0


class Lock:
    """Expires unless its holder extends it, so a killed holder blocks nobody for long."""

    def __init__(self, base: str) -> None:
        self._name = head_prefix(base, 0) + b"lock"
        self._extended = 0.0
        with transport().client() as client:
            self._lock = client.lock(self._name, timeout=TIMEOUT, blocking=False, thread_local=False)

    def held(self) -> bool:
        with transport().client():
            return bool(self._lock.locked())

    def acquire(self) -> bool:
        """False if the holder is alive. Waits out the lock of one that is not."""
        with transport().client() as client:
            left, deadline = float("inf"), monotonic() + TIMEOUT + 1
            while not self._lock.acquire():
                before, left = left, client.pttl(self._name)
                if left > before or monotonic() > deadline:
                    return False
                sleep(0.05)
        return True

    def extend(self) -> None:
        if monotonic() - self._extended > 0.2:
            self._extended = monotonic()
            with transport().client():
                try:
                    self._lock.reacquire()
                except LockNotOwnedError:  # Redis lost it, or we stalled
                    if not self._lock.acquire():
                        raise RedisIndexError("Another process took over this rebuild.") from None

    def release(self) -> None:
        with suppress(NotServed), transport().client(), suppress(LockNotOwnedError):
            self._lock.release()
