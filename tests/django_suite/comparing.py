"""Makes each read of a plain queryset twice more, unseen by the test: through us, and as plain SQL."""

import warnings
from collections import Counter, deque
from contextlib import contextmanager
from copy import copy
from functools import wraps
from traceback import extract_stack

from django.core.exceptions import FieldError
from django.db import connections
from django.db.models import QuerySet

from django_redis_index import NotServed, read_scope
from django_redis_index.query import local_cache
from django_redis_index.query.queryset import _with_redis
from django_redis_index.schema import registry
from tests.support.judge import facts, with_promised_ties
from tests.support.press import listening

answers, in_scopes, differences = Counter(), Counter(), []
_comparing = []


def _copy(queryset):
    twin = queryset._clone()
    for query in (twin.query, *twin.query.combined_queries):
        query.selected = copy(query.selected)  # clones share it, and compiling a union changes it
    return twin


def _rows(queryset):
    return list(queryset.prefetch_related(None) if queryset._prefetch_related_lookups else queryset)


def _outcome(read, queryset):
    try:
        return facts(read(queryset))
    except NotServed:
        raise
    except Exception as error:
        return type(error), str(error)


def _through_us(queryset, mode):
    ours = _with_redis(_copy(queryset))
    ours._redis = mode  # redis_filter() would refuse a union
    return ours


def _compare(read, queryset):
    try:
        found, source = _outcome(read, _through_us(queryset, "required")), "redis"
    except NotServed as refusal:
        found, source = _outcome(read, _through_us(queryset, "try")), refusal.code
    ties = source == "redis" and read is _rows and found != ("list", [])
    expected, again = (
        _outcome(read, with_promised_ties(_copy(queryset)) if ties else _copy(queryset)) for _ in range(2)
    )
    if expected != again or "?" in queryset.query.order_by:  # by chance or by the clock
        return
    _compare_in_scope(read, queryset)
    if source != "redis" and read is _rows and found[0] == expected[0] == "list":  # SQL leaves ties open
        sliced = queryset.query.is_sliced
        found, expected = (len(rows) if sliced else sorted(map(repr, rows)) for _, rows in (found, expected))
    answers[source] += 1
    _note(source, found, expected)


def _compare_in_scope(read, queryset):
    """Three times, so that each source has its turn."""
    plain = _outcome(read, _copy(queryset))
    # Tests of invalid queries forbid the database, which the first look at a table needs.
    for forgetting in () if plain[0] is FieldError else (False, False, True):
        if forgetting:
            local_cache.cache().clear()
        with listening() as sources, read_scope():
            found, expected = _outcome(read, _copy(queryset)), plain
        if found != plain and read is _rows and found[0] == plain[0] == "list":  # SQL leaves ties open
            expected = _outcome(read, with_promised_ties(_copy(queryset)))
        in_scopes.update(sources[:1])
        _note(f"in a scope {sources}", found, expected)


def _note(source, found, expected):
    if found != expected:
        test = next(each for each in reversed(extract_stack()) if each.name.startswith(("test", "setUp")))
        differences.append(
            f"{test.name}, line {test.lineno}\n  {source}: {found!r:.600}\n  SQL: {expected!r:.600}"
        )


@contextmanager
def _unseen():
    logs = {connection: connection.queries_log for connection in connections.all()}
    _comparing.append(True)
    try:
        for connection in logs:
            connection.queries_log = deque(maxlen=1)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        _comparing.pop()
        for connection, log in logs.items():
            connection.queries_log = log


def _watch(name):
    usual = getattr(QuerySet, name)

    @wraps(usual)
    def method(self, *args, **kwargs):
        fresh = self._result_cache is None or name == "aggregate"
        if fresh and not _comparing and self.model and registry.find(self.model):
            with _unseen():
                _compare(
                    _rows if name == "_fetch_all" else lambda rows: getattr(rows, name)(*args, **kwargs), self
                )
        return usual(self, *args, **kwargs)

    setattr(QuerySet, name, method)


def install():
    for name in ("_fetch_all", "count", "exists", "aggregate"):
        _watch(name)
