"""Makes a read as plain SQL, through `redis_filter()` and in a scope, and holds each to its promise.

CONTRIBUTING.md has the table of those promises.
"""

import re
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from itertools import count, groupby, takewhile
from traceback import extract_stack
from unittest import mock

from django.db import router
from django.db.models import F, Model, OrderBy

from django_redis_index import NotServed, conf, read_scope, signals
from django_redis_index.query import reporting
from django_redis_index.query.local_cache import LocalCache
from django_redis_index.query.queryset import _with_redis
from django_redis_index.schema import registry
from django_redis_index.sync.mirror import database_for, locate
from tests.django_suite.watching import answer, facts, first_answer, iterated, rows, twin

#: By the way of asking and the source. The ways are "redis_filter", "scope", "again" and "elsewhere".
answers, kinds, differences = Counter(), Counter(), []
_SOURCES = ("memory", "indexes", "remembered", "none")
_VOLATILE = re.compile(
    r"\b(RAND|RANDOM|NOW|STATEMENT_TIMESTAMP|GEN_RANDOM_UUID|UUIDV\d)\(|\bCURRENT_(DATE|TIME)|'now'",
    re.IGNORECASE,
)
#: Django's tests seldom call `iterator()`, so one in so many of their other reads is made with it too.
_ITERATED_EVERY, _lists = 5, count()


@contextmanager
def _listening():
    """Yields a list that gets, per read, its source or else the code of the reason for SQL."""
    found = []

    def note(source=None, code=None, **details):
        found.append(source or code)

    for signal in (signals.read_served, signals.read_fell_back):
        signal.connect(note)
    try:
        yield found
    finally:
        for signal in (signals.read_served, signals.read_fell_back):
            signal.disconnect(note)


def _not_in_redis(alias, model):
    """The columns that `redis_filter()` leaves deferred."""
    if not (declaration := registry.find(model)):
        return []
    copied = {each.name for each in locate(declaration, database_for(model, alias)).layout.own}
    return [each.attname for each in model._meta.concrete_fields if each.attname not in copied]


def _order_of(query):
    inherits = query.default_ordering and not query.group_by
    return query.order_by or (inherits and query.get_meta().ordering) or ()


def _with_promised_ties(queryset, reverse=False):
    """Rows follow the pk in the direction of the last ordered field, and groups their value."""
    queryset = twin(queryset)
    query, order = queryset.query, _order_of(queryset.query)
    if query.combinator or query.extra_order_by or query.distinct_fields:
        return queryset
    if query.group_by is None and (query.default_cols or not query.distinct):
        last = order[-1] if order else ""
        descending = last.startswith("-") if isinstance(last, str) else getattr(last, "descending", False)
        ties = [OrderBy(F(each.attname), descending != reverse) for each in query.get_meta().pk_fields]
        query.order_by = (*order, *ties)
    elif isinstance(query.group_by, tuple) and len(query.values_select) == 1 and not query.distinct:
        tie = F(query.values_select[0]).asc(nulls_first=True)
        query.order_by = (*order, tie if query.standard_ordering != reverse else tie.reverse_ordering())
    return queryset


def _in_any_order(value):
    return sorted(repr(facts(each)) for each in value) if isinstance(value, list) else facts(value)


def _repeats_in_any_order(value, *withheld):
    """A join may repeat a row with different annotations. The pk does not tell those apart."""
    if not (isinstance(value, list) and all(isinstance(each, Model) for each in value)):
        return facts(value, *withheld)
    repeats = groupby(value, lambda each: each.pk)
    return [sorted((facts(each, *withheld) for each in own), key=repr) for _, own in repeats]


def _place_in_the_test():
    for frame in reversed(extract_stack()):
        if frame.name.startswith(("test", "setUp")):
            return f"{frame.filename.rpartition('/tests/')[2]}:{frame.lineno} {frame.name}"
    return "in an async test"  # its frames are in another thread


def _from_the_difference(found, expected):
    texts = [re.sub(r"<class '(?:\w+\.)*(\w+)'>", r"\1", repr(each)) for each in (found, expected)]
    alike = takewhile(lambda pair: pair[0] == pair[1], zip(*texts, strict=False))
    start = max(0, len(list(alike)) - 150)
    return [each[start : start + 400] for each in texts]


class _Comparison:
    def __init__(self, read, queryset, plain):
        self.read, self.queryset, self.plain = read, queryset, plain
        self.lists = read in (rows, iterated) and isinstance(plain.value, list)
        self.volatile = any(map(_VOLATILE.search, plain.statements))
        self.differs = False

    @cached_property
    def promised(self):
        matters = self.lists and (self.queryset.query.is_sliced or len(self.plain.value) > 1)
        return (answer(self.read, _with_promised_ties(self.queryset)) if matters else self.plain).value

    @cached_property
    def possible(self):
        """The rows that SQL gave. For a slice, also those that it would with its ties the other way."""
        values = [self.plain.value]
        if self.lists and self.queryset.query.is_sliced:
            values.append(answer(self.read, _with_promised_ties(self.queryset, reverse=True)).value)
        return list(map(_in_any_order, values))

    def ask(self, queryset):
        with _listening() as sources:
            found = answer(self.read, queryset)
        sources.append("raised" if isinstance(found.value, Exception) else "not offered")
        return found, sources[0]

    def through_redis_filter(self):
        for mode in ("required", "try"):  # the first waits for the mirror to catch up
            ours = _with_redis(twin(self.queryset))
            ours._redis = mode  # redis_filter() would refuse a union
            found, source = self.ask(ours)
            if not isinstance(found.value, NotServed):
                break
        if self.has_one_answer("redis_filter", source, found):
            as_written = source in ("unsupported", "no-index") and not _order_of(self.queryset.query)
            expected = self.plain.value if as_written else self.promised
            if as_written and conf.in_shadow() and facts(found.value) != facts(expected):
                expected = self.promised  # shadow does not go by the plan
            withheld = [partial(_not_in_redis, self.queryset.db)] * (source == "indexes")
            both = (_repeats_in_any_order(each, *withheld) for each in (found.value, expected))
            self.require("redis_filter", source, *both)

    def in_scopes(self):
        """As it comes, once more, and as a process would that has nothing in its memory."""
        given = {}
        for way in ("scope", "again", "elsewhere"):
            # Not by emptying it: a key that two queries share shows only if the first answer is still there.
            forgetful = mock.patch.object(LocalCache, "get", lambda *args: None)
            with forgetful if way == "elsewhere" else nullcontext(), read_scope():
                given[way] = self.ask(twin(self.queryset))
        for way, (found, source) in given.items():
            if source not in _SOURCES:
                self.require(way, f"the statement of {source}", found.statements, self.plain.statements)
            if not self.has_one_answer(way, source, found):
                continue
            if (given["elsewhere"][1] if source == "memory" else source) == "indexes":
                for possible in self.possible:
                    self.require(way, source, _in_any_order(found.value), possible)
                self.require(way, source, *map(_repeats_in_any_order, (found.value, self.promised)))
            else:
                self.require(way, source, facts(found.value), facts(self.plain.value))

    def has_one_answer(self, way, source, found):
        answers[way, source] += 1
        if self.volatile:
            self.require(way, source, f"SQL was asked: {bool(found.statements)}", "SQL was asked: True")
            self.require(way, source, type(found.value), type(self.plain.value))
        return not self.volatile

    def require(self, way, source, found, expected):
        if found != expected and not self.differs:
            self.differs = True
            found, expected = _from_the_difference(found, expected)
            differences.append(
                f"{_place_in_the_test()}: {way}, {source}\n"
                f"  {' '.join(self.plain.statements):.700}\n  got:      {found}\n  expected: {expected}"
            )


def count_comparisons():
    """Those that the package makes by itself, in shadow. It logs a difference as an error."""
    usual = reporting.compared

    def compared(read, found, outcome, *times):
        answers["compared", outcome] += 1
        usual(read, found, outcome, *times)

    reporting.compared = compared


def compare(read, queryset):
    if not registry.find(queryset.model) or (plain := first_answer(read, queryset)) is None:
        return
    comparison = _Comparison(read, queryset, plain)
    kinds.update(["reads"], volatile=comparison.volatile, iterated=read is iterated)
    # Where a router parts the two, redis_filter() promises the rows of the database that is written.
    if (queryset._db or router.db_for_write(queryset.model, **queryset._hints)) == queryset.db:
        comparison.through_redis_filter()
    comparison.in_scopes()
    if read is rows and not next(_lists) % _ITERATED_EVERY:
        compare(iterated, queryset)
