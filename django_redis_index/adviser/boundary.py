"""An error while advice on one model is worked out costs only that advice."""

from collections.abc import Iterator
from contextlib import contextmanager

from django_redis_index._boundary import contain


@contextmanager
def about_one_model(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        contain(error, f"The advice on {label} is incomplete.", any_class=True)
