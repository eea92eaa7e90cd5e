"""An error while advice on one model or subject is worked out costs only that advice."""

from collections.abc import Iterator
from contextlib import contextmanager

from django_redis_index._boundary import contain


@contextmanager
def advice_on(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        contain(error, f"The advice on {subject} is incomplete.", any_class=True)
