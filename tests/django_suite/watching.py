"""Hands each read of a plain queryset to a judge first, who may repeat it unseen by the test."""

import threading
import warnings
from asyncio import _get_running_loop
from collections import deque
from contextlib import contextmanager, suppress
from copy import copy
from functools import wraps
from typing import NamedTuple

from django.db import Error, connections, transaction
from django.db.models import Model, QuerySet
from django.db.models.sql.where import WhereNode

_judging, _statements = [], []


class Answer(NamedTuple):
    value: object  # or the exception
    statements: list  # what Django sent to the database for it


def rows(queryset):
    return list(queryset)


def iterated(queryset):
    return list(queryset.iterator(chunk_size=2))


def _unshared(condition):
    own = copy(condition)
    if isinstance(own, WhereNode):
        own.children = list(map(_unshared, own.children))
    return own


def twin(queryset):
    """Without its prefetches, since each of those is a read of its own."""
    other = queryset._clone()
    other._prefetch_related_lookups = ()
    for query in (other.query, *other.query.combined_queries):
        # Clones share these. Compiling a union changes the first, and some lookups change themselves.
        query.selected, query.where = copy(query.selected), _unshared(query.where)
    return other


def answer(read, queryset):
    _statements.clear()
    try:
        value = read(queryset)
    except Exception as error:
        value = error
    return Answer(value, list(_statements))


def first_answer(read, queryset):
    """None if the database refuses the read in a transaction, which a repeat would break for the test."""
    if not connections[queryset.db].in_atomic_block:
        return answer(read, twin(queryset))
    with suppress(Error), transaction.atomic(queryset.db):
        found = answer(read, twin(queryset))
        if isinstance(found.value, Error):
            raise found.value
        return found
    return None


def facts(value, withheld=lambda model: (), above=()):
    """A result in a form that compares types too, and every attribute of an instance but the `withheld`."""

    def of(each):
        return facts(each, withheld, (*above, id(value)))

    if id(value) in above:
        return "what led here"
    if isinstance(value, Model):
        state, hidden = value._state, {"_state", *withheld(type(value))}
        own = {name: each for name, each in vars(value).items() if name not in hidden}
        mode, peers = type(getattr(state, "fetch_mode", None)), len(getattr(state, "peers", ()))
        others = sorted(vars(state).keys() - {"db", "adding", "fields_cache", "fetch_mode", "peers"})
        attributes = [{name: of(each[name]) for name in sorted(each)} for each in (own, state.fields_cache)]
        return type(value), *attributes, state.db, state.adding, mode.__name__, peers, others
    if isinstance(value, dict):
        return type(value), [(key, of(each)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, *getattr(value, "_fields", ()), [of(each) for each in value]
    if isinstance(value, memoryview):
        return memoryview, bytes(value)
    if type(value).__repr__ is object.__repr__ and hasattr(value, "__dict__"):
        return type(value), of(vars(value))
    return type(value), str(value) if isinstance(value, Exception) else repr(value)


def _note_statement(execute, sql, params, many, context):
    if _judging:
        _statements.append(str(sql))
    return execute(sql, params, many, context)


@contextmanager
def _unseen():
    logs = {connection: connection.queries_log for connection in connections.all()}
    _judging.append(True)
    try:
        for connection in logs:
            connection.queries_log = deque(maxlen=1)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        _judging.pop()
        for connection, log in logs.items():
            connection.queries_log = log


def install(judge):
    """`judge` takes a function that makes the read, and the queryset to call that with."""

    def show(read, queryset):
        # The signals that name a read's source do not name its thread. On a loop, Django refuses to read.
        alone = threading.current_thread() is threading.main_thread() and not _get_running_loop()
        if alone and not _judging and queryset.model:
            with _unseen():
                judge(read, queryset)

    def watch(name):
        usual = getattr(QuerySet, name)

        @wraps(usual)
        def method(self, *args, **kwargs):
            if self._result_cache is None or name == "aggregate":
                show(rows if name == "_fetch_all" else lambda it: getattr(it, name)(*args, **kwargs), self)
            return usual(self, *args, **kwargs)

        setattr(QuerySet, name, method)

    usual_iterator = QuerySet._iterator

    def iterator(self, *args):
        show(iterated, self)
        yield from usual_iterator(self, *args)

    QuerySet._iterator = iterator
    for name in ("_fetch_all", "count", "exists", "aggregate"):
        watch(name)
    for connection in connections.all():
        connection.execute_wrappers.append(_note_statement)
