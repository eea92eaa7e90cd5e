"""`REDIS_INDEX["PATHS"]`: which pattern speaks of which request."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from fnmatch import translate
from functools import cache
from typing import Any, NamedTuple

from django.core.exceptions import ImproperlyConfigured

from django_redis_index import conf
from django_redis_index._process import owned

_SAFE = ("GET", "HEAD", "OPTIONS")


class Options(NamedTuple):
    scoped_methods: tuple[str, ...] = _SAFE
    cache: float = 0  # seconds


_USUAL = Options()


def given() -> Mapping[str, dict[str, Any] | None]:
    with suppress(ImproperlyConfigured):  # a system check reports it
        return conf.settings().paths
    return {}


def options_for(path_info: str) -> Options:
    for matches, options in _best_first():
        if matches(path_info):
            return options
    return _USUAL


@owned
@cache
def _best_first() -> list[tuple[Callable[[str], object], Options]]:
    patterns = reversed(sorted(given(), key=conf.specificity))  # noqa: C413  # of equals, the last comes first
    return [(re.compile(translate(each)).match, _options(given()[each])) for each in patterns]


def _options(options: dict[str, Any] | None) -> Options:
    if options is None:
        return Options(())
    return Options((*_SAFE, "POST") if options.get("post") else _SAFE, options.get("cache", 0))
