"""A lock in Redis: for a rebuild, for a job of the admin, and for computing a cached value."""

from contextlib import suppress
from time import monotonic, sleep

from redis.exceptions import LockError

from django_redis_index import conf
from django_redis_index.exceptions import NotServed
from django_redis_index.store.keys import head_prefix
from django_redis_index.store.transport import transport

REBUILD_SECONDS = 5.0
_EXTEND_EVERY = 0.2


class Lock:
    """Expires unless its holder extends it, so a killed holder blocks nobody for long."""

    def __init__(self, name: bytes, seconds: float) -> None:
        self.name, self._seconds = name, seconds
        self._extended = 0.0

    def held(self) -> bool:
        with transport().client() as client:
            return bool(client.exists(self.name))

    def take(self) -> bool:
        with transport().client() as client:
            self._lock = client.lock(self.name, timeout=self._seconds, blocking=False, thread_local=False)
            return bool(self._lock.acquire())

    def take_unless_alive(self) -> bool:
        """False if the holder goes on extending it. Waits out the lock of one that does not."""
        left, deadline = float("inf"), monotonic() + self._seconds + 1
        while not self.take():
            with transport().client() as client:
                before, left = left, client.pttl(self.name)
            if left > before or monotonic() > deadline:
                return False
            sleep(0.05)
        return True

    def extend(self) -> bool:
        """Returns whether it is still ours. It is taken again if Redis lost it, or we stalled."""
        if monotonic() - self._extended < _EXTEND_EVERY:
            return True
        self._extended = monotonic()
        with transport().client(), suppress(LockError):
            return bool(self._lock.reacquire())
        return self.take()

    def release(self) -> None:
        with suppress(NotServed), transport().client(), suppress(LockError):
            self._lock.release()


def rebuild_lock(base: str) -> Lock:
    """Keeps two rebuilds of one mirror apart."""
    return Lock(head_prefix(base, 0) + b"lock", REBUILD_SECONDS)


def trimming_turn(base: str, seconds: float) -> Lock:
    """Of the processes whose reads of a mirror use SQL, lets one look after its log."""
    return Lock(head_prefix(base, 0) + b"trimming", max(0.001, seconds))


def renewal_turn(place: str) -> Lock:
    """Of the processes that see one database's leases age at the same moment, lets one renew them."""
    settings = conf.settings()
    return Lock(f"{settings.key_prefix}:turn:{place}".encode(), max(0.001, min(0.1, settings.max_lag / 8)))
