"""Getting an expiry to Redis: now, at commit, or once Redis is back."""

from collections.abc import Iterable
from contextlib import suppress
from threading import Lock, Timer
from typing import Any
from weakref import WeakKeyDictionary

from django.db.backends.base.base import BaseDatabaseWrapper

from django_redis_index import conf
from django_redis_index._logging import report
from django_redis_index._orm import connections as orm
from django_redis_index._process import one_per_process
from django_redis_index.capture.writes import HOLD_SECONDS
from django_redis_index.exceptions import Disabled, NotServed
from django_redis_index.groups import places
from django_redis_index.store import group_entries
from django_redis_index.store.transport import transport

MAX_WAITING = 1000  # groups per cache group; past that, the whole of it is expired


class Expiries:
    """The generations that are still to be ended, per cache group."""

    def __init__(self) -> None:
        self.keys: dict[str, frozenset[bytes]] = {}
        self._changing = Lock()

    def add(self, base: str, keys: Iterable[bytes]) -> None:
        root = group_entries.generation_key(base, ())
        with self._changing:
            merged = frozenset([*self.keys.get(base, ()), *keys])
            self.keys[base] = frozenset([root]) if root in merged or len(merged) > MAX_WAITING else merged

    def remove(self, base: str, keys: frozenset[bytes]) -> None:
        """Forget what `self.keys` gave, unless more was added since."""
        with self._changing:
            if self.keys.get(base) is keys:
                del self.keys[base]


class _FailedExpiries(Expiries):
    """Expiries that did not reach Redis. A timer tries again, since other processes know nothing of them."""

    _timer: Timer | None = None

    def resend(self) -> None:
        for base, keys in self.keys.copy().items():
            transport().run(group_entries.expire_calls(keys))
            self.remove(base, keys)

    def retry_later(self) -> None:
        with self._changing:
            if self.keys and not (self._timer and self._timer.is_alive()):
                self._timer = Timer(min(1.0, conf.settings().cool_down), self._retry)
                self._timer.daemon = True
                self._timer.start()

    def _retry(self) -> None:
        with suppress(NotServed):
            self.resend()
        self._timer = None
        self.retry_later()


failed_expiries = one_per_process(_FailedExpiries, lasting=True)


def _send(base: str, keys: Iterable[bytes], hold: float = 0) -> bool:
    try:
        transport().run(group_entries.expire_calls(keys, hold))
    except Disabled:
        return False
    except NotServed as refusal:
        report((base, "expire"), "A cache group was not expired, and will be retried. %s", refusal.reason)
        failed_expiries().add(base, keys)
        failed_expiries().retry_later()
        return False
    return True


class _AtCommit(Expiries):
    def __call__(self) -> None:
        for base, keys in self.keys.items():
            _send(base, keys)


_hooks: WeakKeyDictionary[Any, _AtCommit] = WeakKeyDictionary()


def _hook_of(connection: BaseDatabaseWrapper) -> _AtCommit | None:
    hook = _hooks.get(connection)
    return hook if hook and orm.has_hook(connection, hook) else None


def awaits_commit(connection: BaseDatabaseWrapper, base: str) -> bool:
    """Whether this transaction has expired something in the cache group."""
    hook = _hook_of(connection)
    return hook is not None and base in hook.keys


def expire(base: str, key: bytes) -> bool:
    """End a generation when each open transaction commits, or now if there is none."""
    transactions = places.open_transactions()
    if any(map(orm.in_test_case, transactions)):
        return True
    if not transactions:
        return _send(base, [key])
    for connection in transactions:
        if not connection.autocommit:
            if not (hook := _hook_of(connection)):
                hook = _hooks[connection] = _AtCommit()
                orm.hook_first(connection, hook)
            hook.add(base, [key])
    # Django tells nobody of a manual commit. So nothing is cached until it may have happened.
    manual = any(each.autocommit or orm.in_manual_transaction(each) for each in transactions)
    return _send(base, [key], HOLD_SECONDS) if manual else True
