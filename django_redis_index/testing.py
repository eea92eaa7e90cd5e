"""For your project's tests. They need none of this to pass, with or without a Redis."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from django_redis_index._orm.querysets import AnyQuerySet
from django_redis_index.database import feeds
from django_redis_index.drift import check_drift
from django_redis_index.drift.checking import label_of
from django_redis_index.exceptions import NotServed
from django_redis_index.query import explaining
from django_redis_index.query.queryset import RedisIndexQuerySet
from django_redis_index.store import housekeeping
from django_redis_index.store.transport import transport
from django_redis_index.sync import mirror as mirrors
from django_redis_index.sync.mirror import Mirror
from django_redis_index.sync.rebuild import prepare, reindex

__all__ = ["assert_in_sync", "assert_served", "live_mirrors", "redis_away"]

__unittest = True  # a failure's traceback ends in the test, not here


def assert_served(queryset: AnyQuerySet, *, count: bool = False) -> str:
    """Assert that the declared indexes serve the queryset's rows, or its `count()`. Returns the plan.

    It only plans, so it works in a `TestCase` and without Redis. Limits on the number of rows can
    still send a query to SQL.
    """
    __tracebackhide__ = True
    if not (isinstance(queryset, RedisIndexQuerySet) and queryset._redis):
        raise AssertionError(
            f"This {type(queryset).__name__} never asks Redis. Pass a queryset made by redis_filter()."
        )
    try:
        return explaining.explain_plan(queryset, explaining.request_of(queryset, count))
    except NotServed as refusal:
        raise AssertionError(f"SQL would answer this query. {refusal}") from None


def assert_in_sync(*models: object, using: str | None = None) -> None:
    """Assert that a drift check finds the mirrors clean. Takes models or labels; with none, all."""
    __tracebackhide__ = True
    if drifted := [str(report) for report in check_drift(*models, using=using) if not report.clean]:
        raise AssertionError("\n".join(drifted))


@contextmanager
def live_mirrors(*models: object, using: str | None = None) -> Iterator[None]:
    """Build the test database's mirrors, and remove their keys afterwards. Also a decorator.

    It needs Redis, and a test that commits: `TransactionTestCase` or `django_db(transaction=True)`.
    """
    with ExitStack() as stack:
        for declaration, database in mirrors.select(map(label_of, models), using):
            mirror = prepare(declaration, database)
            stack.callback(_take_down, mirror)
            reindex(mirror)
        yield


def _take_down(mirror: Mirror) -> None:
    feeds.empty(mirror.database, mirror.log.feed)  # or the next read would build it again
    with suppress(NotServed):
        housekeeping.erase(mirror.store.base)


@contextmanager
def redis_away() -> Iterator[None]:
    """Within the block, this process behaves as in an outage of Redis. Also a decorator."""
    with ExitStack() as stack:
        with suppress(NotServed):  # no Redis is configured, so it is away already
            current = transport()
            stack.callback(setattr, current, "_away_until", current._away_until)
            current._away_until = float("inf")
        yield
