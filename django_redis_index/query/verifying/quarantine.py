"""Keeps the shapes that have differed to SQL. Each process learns of a change within MAX_LAG."""

from collections.abc import Iterable
from hashlib import blake2b
from math import inf
from time import monotonic
from typing import TypeVar

from django_redis_index import conf
from django_redis_index._process import owned
from django_redis_index.exceptions import AboutTheQuery, Differed, NoLease, NotBuilt
from django_redis_index.query.execution.steps import Steps, drive, together
from django_redis_index.query.reads import Read
from django_redis_index.query.verifying.naming import shape_name
from django_redis_index.store import differences
from django_redis_index.store.differences import MAX_SHAPES, Difference, Listing

T = TypeVar("T")

HOW_TO_RELEASE = "`manage.py redis_index_advise` says what differed, and how to release it."


class Known:
    """What this process knows. The listing is replaced and never changed."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.listing, self.asked = Listing(b"", {}), -inf
        self.unsent: dict[str, Difference] = {}


known = owned(Known())


def is_outdated() -> bool:
    return monotonic() - known.asked >= conf.settings().max_lag


def refresh() -> Steps[None]:
    asked, listing, unsent = monotonic(), known.listing, known.unsent.copy()
    (reply,) = yield [differences.exchange_call(listing, unsent.values())]
    found = differences.listing_in(reply, listing)
    if not found.stamp and listing.by_shape:  # Redis has lost the list. A release would have left its stamp.
        known.unsent |= listing.by_shape
        return (yield from refresh())
    for shape in unsent:
        known.unsent.pop(shape, None)
    if known.listing is listing:  # or another thread has newer knowledge
        known.listing, known.asked = found, asked
    return None


def add(difference: Difference) -> None:
    """This process keeps to it at once. If Redis is away, the others learn of it once it is back."""
    known.unsent[difference.shape], known.asked = difference, -inf
    known.listing = Listing(known.listing.stamp, {difference.shape: difference} | known.listing.by_shape)
    drive(refresh())


def unless_listed(read: Read, source: Steps[T]) -> Steps[T]:
    """The source's steps, unless the read's shape has differed. A refresh shares their round trip."""
    if not (is_outdated() and (read.mirrors or read.plain)):
        check(read)
        return source
    return _while_refreshing(read, source)


def _while_refreshing(read: Read, source: Steps[T]) -> Steps[T]:
    found: T
    try:
        _, found = yield from together([refresh(), source])
    except (AboutTheQuery, NoLease, NotBuilt):  # a page must learn the reason that counts
        yield from refresh() if is_outdated() else ()
        check(read)
        raise
    check(read)
    return found


def check(read: Read) -> None:
    """Raises NotServed if its shape has differed."""
    if (shapes := known.listing.by_shape) and (read.request or read.scope):
        if len(shapes) >= MAX_SHAPES:
            raise Differed(
                f"{MAX_SHAPES} shapes have differed from SQL, so no other is served.", HOW_TO_RELEASE
            )
        if (name := shape_name(read)) in shapes:
            raise refusal(name)


def refusal(name: str) -> Differed:
    return Differed(f"An answer of this shape ({name}) has differed from SQL's.", HOW_TO_RELEASE)


def stamp_for(labels: Iterable[str], listing: Listing) -> bytes:
    """It changes when a shape that reads one of these models differs, or is released."""
    if not listing.by_shape:
        return b""
    read = set(labels)
    names = sorted(name for name, each in listing.by_shape.items() if not read.isdisjoint(each.tables))
    return blake2b(" ".join(names).encode(), digest_size=8).digest() if names else b""
