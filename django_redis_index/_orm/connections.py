"""Commit hooks, execute wrappers and transaction state of a connection."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from types import FrameType
from typing import Any
from weakref import ReferenceType

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import Signal

Wrapper = Callable[..., Any]
_BACKENDS = ("django.db.backends.", "django.contrib.postgres.signals", "django_redis_index.database.")


class _Wrappers(list[Wrapper]):
    """Django nests them by `reversed()`. Ours stay at the two ends, wherever others insert theirs."""

    outermost: Wrapper
    innermost: Wrapper
    statements = 0

    def others(self) -> list[Wrapper]:
        return [each for each in self if each is not self.outermost]

    def __reversed__(self) -> Iterator[Wrapper]:
        self.statements += 1
        if len(self) < 2:
            return super().__reversed__()
        return chain([self.innermost], reversed(self.others()), [self.outermost])


def wrap(connection: BaseDatabaseWrapper, outermost: Wrapper, innermost: Wrapper) -> None:
    """Install execute wrappers for good. `innermost` runs only while others stand between the two."""
    connection.execute_wrappers = wrappers = _Wrappers([outermost, *connection.execute_wrappers])
    wrappers.outermost, wrappers.innermost = outermost, innermost


def other_wrappers(connection: BaseDatabaseWrapper) -> list[Wrapper]:
    wrappers: list[Wrapper] = connection.execute_wrappers
    return wrappers.others() if isinstance(wrappers, _Wrappers) else wrappers


def statements_sent(connection: BaseDatabaseWrapper) -> int | None:
    """How many have gone through its cursors. None if we do not see them."""
    return getattr(connection.execute_wrappers, "statements", None)


def has_hook(connection: BaseDatabaseWrapper, hook: Callable[[], None]) -> bool:
    """Whether this transaction already has the hook. Django drops hooks when a transaction ends."""
    return any(entry[1] == hook for entry in connection.run_on_commit)


def hook_first(connection: BaseDatabaseWrapper, hook: Callable[[], None]) -> None:
    """Run before every other commit hook, which may raise, and outlive any savepoint."""
    connection.run_on_commit.insert(0, (set(), hook, False))


def is_forbidden(connection: Any) -> bool:
    """Whether the test that is running has left it out of its `databases`."""
    return type(vars(connection).get("cursor")).__name__ == "_DatabaseFailure"


def in_test_case(connection: Any) -> bool:
    """Whether the transaction belongs to a `TestCase`, and so will never commit."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


def in_manual_transaction(connection: BaseDatabaseWrapper) -> bool:
    """Whether autocommit was turned off by hand. `commit()` then runs no hook."""
    return not connection.autocommit and not in_own_atomic_block(connection)


def in_own_atomic_block(connection: BaseDatabaseWrapper) -> bool:
    """Whether `atomic()` has begun the transaction, and will commit it."""
    return bool(connection.in_atomic_block and connection.commit_on_exit)


def driver_cursor(connection: BaseDatabaseWrapper) -> Any:
    """A cursor that skips execute wrappers and the query log, so `assertNumQueries` stays steady."""
    return connection.cursor().cursor


def receive_first(signal: Signal, receiver: Callable[..., Any], sender: type | None) -> None:
    """Connect a receiver ahead of those that are already connected."""
    before = len(signal.receivers)
    signal.connect(receiver, sender=sender, weak=False)
    with signal.lock:
        if len(signal.receivers) > before:
            signal.receivers.insert(0, signal.receivers.pop())


def has_foreign_receivers() -> bool:
    """Whether code other than Django's and ours is told of each new connection."""
    for _, receiver, *_ in connection_created.receivers:
        function = receiver() if isinstance(receiver, ReferenceType) else receiver
        if function and not getattr(function, "__module__", "").startswith(
            ("django.", "django_redis_index.")
        ):
            return True
    return False


def is_sent_by_a_backend(wrapper: FrameType) -> bool:
    """Whether the statement that this execute wrapper has got asks about the server, for Django or for us."""
    frame = wrapper.f_back
    while frame and frame.f_globals.get("__name__") == "django.db.backends.utils":
        frame = frame.f_back
    return frame is not None and str(frame.f_globals.get("__name__")).startswith(_BACKENDS)


def after_callproc(connection: Any, hook: Callable[[], None]) -> None:
    """`cursor.callproc()` passes no execute wrapper."""
    prepare = connection._prepare_cursor

    def callproc(driver: object, *args: object, **kwargs: object) -> object:
        try:
            return prepare(driver).callproc(*args, **kwargs)
        finally:
            hook()

    def prepare_cursor(driver: object) -> object:
        cursor = prepare(driver)
        cursor.callproc = partial(callproc, driver)
        return cursor

    connection._prepare_cursor = prepare_cursor


def behind(proxy: Any) -> Any:
    """The connection that a proxy such as `django.db.connection` stands for in this thread."""
    return proxy._connections[proxy._alias]
